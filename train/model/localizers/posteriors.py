"""How poses are spread about their mean: `mean + σ·noise`, where only the noise's distribution differs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

GAMMA_SHAPE = 2.0
"""The precision is Gamma(α, α·σ²), which makes the noise Student's t with 2α degrees of freedom."""


@dataclass(frozen=True)
class Posterior:
    """A distribution of the noise, with its KL term."""

    draw: Callable[[torch.Size], Tensor]
    """Draws standard noise from torch's global generator."""
    divergence: Callable[[Tensor, Tensor], Tensor]
    """The KL divergence from the prior, for each mean and log σ²."""


def _from_unit_gaussian(mean: Tensor, log_variance: Tensor) -> Tensor:
    return (mean**2 + log_variance.exp() - log_variance - 1) / 2


def _from_unit_gamma(_: Tensor, log_variance: Tensor) -> Tensor:
    """Return the precision's divergence from Gamma(α, α). That between two Student's t has no closed form."""
    return GAMMA_SHAPE * (log_variance + (-log_variance).exp() - 1)


POSTERIORS = {
    "gauss": Posterior(torch.randn, _from_unit_gaussian),
    "gamma": Posterior(torch.distributions.StudentT(2 * GAMMA_SHAPE).sample, _from_unit_gamma),
}
