"""What every localizer does: look at images, and say in which poses to view them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from pstn.train.geometry import Pose


@dataclass(frozen=True)
class Estimate:
    """The poses that a localizer has found for N images."""

    poses: Tensor
    """N×K×2×3, the mean or best one first."""
    sampled: Tensor | None
    """N×(S·glimpses)×2×3, the poses that the backbone sees. None where it sees the image itself."""
    weights: Tensor | None = field(default=None, kw_only=True)
    """N×S, summing to 1. None where the samples count equally."""
    posterior: Tensor | None = field(default=None, kw_only=True)
    """N×A over evenly spaced angles, counter-clockwise from 0, where the poses are picked from one."""

    def select_samples(self, indices: Tensor, glimpses: int) -> Estimate:
        """Keep only the samples at these indices for the backbone. `poses` stays whole."""
        assert self.sampled is not None
        by_sample = self.sampled.unflatten(1, (-1, glimpses))
        sampled = by_sample.index_select(1, indices).flatten(1, 2)
        if self.weights is None:
            return replace(self, sampled=sampled)
        weights = self.weights.index_select(1, indices)
        return replace(self, sampled=sampled, weights=weights / weights.sum(1, keepdim=True))


class Localizer(nn.Module):
    """The localizer that leaves an image as it is, which is the baseline. Others override what they need."""

    learns_alone = False
    """Whether it has a loss that needs no classifier, and so can be warmed up."""
    warm_up_size: int | None = None
    """The image size that suffices for its warm-up, if that is less than the model's."""

    def forward(self, images: Tensor, noise: Tensor, ranking: Tensor | None = None) -> Estimate:
        """Estimate the poses of normalized images N×3×H×W, under noise S×P or N×S×P.

        A localizer that picks its poses from a posterior picks them from `ranking`, N×A, if that is given.
        """
        identity = torch.eye(2, 3, device=images.device).expand(images.shape[0], 1, 2, 3)
        return Estimate(poses=identity, sampled=None)

    def loss(self, estimate: Estimate, applied: Pose, progress: float = 1.0) -> Tensor:
        """Return its part of the training loss, given the N applied poses and the share of training done."""
        return estimate.poses.new_zeros(())

    def warm_up_loss(self, estimate: Estimate, applied: Pose, mirrored: Tensor) -> Tensor:
        """Return the loss without a classifier. Rows 2i and 2i + 1 are views of one photo. `mirrored` is N booleans."""
        return self.loss(estimate, applied, progress=0.0)

    def hidden_weights(self, parameters: Mapping[str, Tensor]) -> list[str]:
        """Name those of its parameters that are the matrices or kernels of hidden layers."""
        matrices = [name for name, weight in parameters.items() if name.endswith("weight") and weight.ndim > 1]
        return [name for name in matrices if ".reader." in name]

    def finish_warm_up(self, images: Tensor) -> None:
        """Make any last adjustment, from some training photos as they are: N×3×H×W, normalized."""

    def draw_noise(self, *shape: int) -> Tensor:
        """Draw noise of shape×P from torch's global generator."""
        return torch.zeros(*shape, 0)
