"""Rounding a linear layer's weights so that its outputs change least, as in GPTQ (Frantar et al., 2023).

With 7 bits, rounding each weight to the nearest step is most of INT8's error, and it is alike in every token. A layer's
input channels are correlated, so the weights of later channels can make up for much of an earlier one's error.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pstn.runtime.arrays import Floats

_DAMPING = 0.05
"""Added to the inputs' second moments, as a share of their mean. A few images do not show every direction."""
_ROWS_AT_ONCE = 64


def round_weights(weights: Floats, steps: Floats, moments: Floats, largest: int) -> NDArray[np.int8]:
    """Round weights, inputs×outputs, to at most ±`largest` of each output's step.

    `moments`, inputs×inputs, is the sum of x·xᵀ over some of the layer's inputs x.
    """
    wanted = torch.tensor(weights) / torch.tensor(steps)
    feedback = _feedback(torch.tensor(moments))
    rounded = torch.zeros_like(wanted)
    errors = torch.zeros_like(wanted)
    for start in range(0, len(wanted), _ROWS_AT_ONCE):
        end = min(start + _ROWS_AT_ONCE, len(wanted))
        # The errors of all earlier blocks are taken in with one product, which is far quicker than row by row.
        wanted[start:end] -= feedback[:start, start:end].T @ errors[:start]
        for row in range(start, end):
            corrected = wanted[row] - feedback[start:row, row] @ errors[start:row]
            rounded[row] = corrected.round().clamp(-largest, largest)
            errors[row] = corrected - rounded[row]
    return rounded.numpy().astype(np.int8)


def _feedback(moments: Tensor) -> Tensor:
    """Return the upper triangle that says how much of each row's error a later row should take in."""
    damped = moments.double()
    damped.diagonal().add_(_DAMPING * damped.diagonal().mean() + 1e-12)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(damped))
    root: Tensor = torch.linalg.cholesky(inverse, upper=True)
    return (root / root.diagonal()[:, None]).float()
