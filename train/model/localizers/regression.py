"""Spatial transformers that regress a pose: a reader, a form, and perhaps a posterior.

With tokens, components and a Gaussian, this is the localizer of Schmidt and Stober (2025), arXiv 2509.11218.
docs/method.md gives our reading of it and of its baselines.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pstn.train.geometry import Pose, chain, rotation, sample, square_grid
from pstn.train.model.backbone import Backbone
from pstn.train.model.localizers.base import Estimate, Localizer
from pstn.train.model.localizers.coarse import CoarseAngle, coarse_loss, likeliest_angle
from pstn.train.model.localizers.forms import FORMS, Matrix, matrix_distance, residual_distance, residuals
from pstn.train.model.localizers.posteriors import POSTERIORS
from pstn.train.model.localizers.readers import create_reader
from pstn.train.recipe import Recipe

LOG_VARIANCE_SPREAD = 4.0
LOG_VARIANCE_CENTRE = -6.0
_SATURATED = 1.5
"""Beyond this, tanh passes little gradient."""
_SATURATION_WEIGHT = 0.1
_GLIMPSE_SIZE = 0.6
_GLIMPSE_OFFSET = 0.3


@dataclass(frozen=True)
class Regressed:
    """What one stage has regressed."""

    numbers: Tensor
    """N×K×P in the stage's form: the mean, and then the S samples if there is a posterior."""
    log_variance: Tensor | None
    """N×P"""
    saturation: Tensor | None = None
    """N×P: how far the variance head is beyond where its bound still passes a gradient."""


@dataclass(frozen=True)
class RegressedEstimate(Estimate):
    """An estimate with the parts that a regression's loss needs."""

    stages: list[Regressed]
    coarse_logits: Tensor | None
    """N×angles, where a coarse angle comes first."""


class Stage(nn.Module):
    """One transformer's localization network."""

    def __init__(self, reader: nn.Module, form: Matrix, width: int, *, is_random: bool) -> None:
        super().__init__()
        self.reader = reader
        self.form = form
        self.mean_head = _head(width, form.start)
        # Near the widest variance, but short of where its gradient vanishes.
        variance_start = (math.atanh(0.95),) * len(form.start)
        self.variance_head = _head(width, variance_start) if is_random else None

    def forward(self, images: Tensor, noise: Tensor) -> Regressed:
        """Regress the poses of images N×3×H×W, and draw their samples with noise S×P or N×S×P."""
        encoded = self.reader(images)
        mean = self.form.bounded(self.mean_head(encoded))[:, None]
        if self.variance_head is None:
            return Regressed(numbers=mean, log_variance=None)
        raw = self.variance_head(encoded)
        log_variance = LOG_VARIANCE_SPREAD * raw.tanh() + LOG_VARIANCE_CENTRE
        drawn = mean + (log_variance[:, None] / 2).exp() * noise
        saturation = (raw.abs() - _SATURATED).relu()
        return Regressed(numbers=torch.cat([mean, drawn], 1), log_variance=log_variance, saturation=saturation)


class Regression(Localizer):
    """A localizer of `glimpses` stacks of `stages` transformers each, perhaps behind a coarse angle."""

    grid: Tensor
    windows: Tensor

    def __init__(self, recipe: Recipe, backbone: Backbone) -> None:
        super().__init__()
        self.recipe = recipe
        self.form = FORMS[recipe.parts.form](recipe)
        self.posterior = POSTERIORS.get(recipe.parts.posterior)
        width = recipe.localizer_width
        self.stages = nn.ModuleList()
        self.reduction = 1
        for _ in range(recipe.glimpses * recipe.stages):
            reader = create_reader(recipe, backbone)
            self.stages.append(Stage(reader, self.form, width, is_random=self.posterior is not None))
            self.reduction = reader.reduction
        self.coarse = CoarseAngle(create_reader(recipe, backbone), width) if recipe.has_coarse_angle else None
        self.learns_alone = recipe.alignment > 0
        self.warm_up_size = recipe.input_size // self.reduction
        self.register_buffer("grid", square_grid(self.warm_up_size), persistent=False)
        self.register_buffer("windows", _windows(recipe.glimpses - 1), persistent=False)

    def draw_noise(self, *shape: int) -> Tensor:
        if self.posterior is None:
            return super().draw_noise(*shape)
        return self.posterior.draw(torch.Size([*shape, len(self.stages) * len(self.form.start)]))

    def forward(self, images: Tensor, noise: Tensor, ranking: Tensor | None = None) -> RegressedEstimate:
        if images.shape[-1] != self.warm_up_size:
            images = F.avg_pool2d(images, self.reduction)
        coarse_logits = None
        coarse_turn = None
        if self.coarse is not None:
            coarse_logits = self.coarse(images, self.grid)
            coarse_turn = rotation(likeliest_angle(coarse_logits.detach()))[:, None]
        stacks: list[Tensor] = []
        stages: list[Regressed] = []
        size = len(self.form.start)
        for index, stage in enumerate(self.stages):
            begins_stack = index % self.recipe.stages == 0
            before = coarse_turn if begins_stack else stacks.pop()
            # A stage sees the image itself under the matrices so far, and never a view of a view.
            seen = images if before is None else sample(images, before[:, :1], self.grid)
            regressed = stage(seen, noise[..., index * size : (index + 1) * size])
            stages.append(regressed)
            matrices = self.form.matrices(regressed.numbers)
            stacks.append(matrices if before is None else chain(before, matrices))
        glimpses = [stacks[0]]
        for index, stack in enumerate(stacks[1:]):
            glimpses.append(chain(stack, self.windows[index]))
        poses = torch.stack(glimpses, 2).flatten(1, 2)
        # With a posterior, each glimpse's mean comes first, and the backbone sees only the samples.
        sampled = poses[:, len(glimpses) :] if self.posterior else poses
        return RegressedEstimate(poses=poses, sampled=sampled, stages=stages, coarse_logits=coarse_logits)

    def loss(self, estimate: Estimate, applied: Pose, progress: float = 1.0) -> Tensor:
        unmirrored = torch.zeros_like(applied.angle, dtype=torch.bool)
        with torch.autocast(unmirrored.device.type, enabled=False):
            return self._loss(estimate, applied, unmirrored, views=1, progress=progress)

    def warm_up_loss(self, estimate: Estimate, applied: Pose, mirrored: Tensor) -> Tensor:
        return self._loss(estimate, applied, mirrored, views=2, progress=0.0)

    def _loss(self, estimate: Estimate, applied: Pose, mirrored: Tensor, views: int, progress: float) -> Tensor:
        """Add up the coarse angle's loss, the alignment loss and KL. Each photo has `views` successive rows."""
        assert isinstance(estimate, RegressedEstimate)
        recipe = self.recipe
        target = applied.matrix()
        loss = target.new_zeros(())
        if estimate.coarse_logits is not None:
            loss, own_angle = coarse_loss(estimate.coarse_logits, target, mirrored, views)
            target = chain(target, rotation(own_angle))
        loss = recipe.alignment * (loss + self._misalignment(estimate, applied, target))
        for stage in estimate.stages:
            if self.posterior and stage.log_variance is not None:
                divergence = self.posterior.divergence(stage.numbers[:, 0], stage.log_variance).sum(-1).mean()
                loss = loss + recipe.kl_weight * _annealed(progress, recipe.kl_cycles) * divergence
        return loss

    def _misalignment(self, estimate: RegressedEstimate, applied: Pose, target: Tensor) -> Tensor:
        """Measure the first glimpse against the applied poses. The others are free to find what helps the classifier.

        `target`, N×2×3, is `applied` with the specimen's own angle in its photo, as far as that is known.
        """
        assert estimate.sampled is not None
        drawn = estimate.sampled[:, :: self.recipe.glimpses]
        if self.recipe.align == "residual":
            return self._residual_misalignment(estimate, drawn, target)
        if self.recipe.stages > 1:
            return matrix_distance(drawn, applied)
        numbers = estimate.stages[0].numbers
        return self.form.misalignment(numbers[:, 1:] if self.posterior else numbers, applied)

    def _residual_misalignment(self, estimate: RegressedEstimate, drawn: Tensor, target: Tensor) -> Tensor:
        """Measure what is left of the N×2×3 `target` once the N×S×2×3 `drawn` poses have undone it."""
        after_mean = residuals(estimate.poses[:, :1], target)
        after_target = residuals(target[:, None], target)
        after_drawn = residuals(drawn, target)
        distance = residual_distance(after_drawn, after_target)
        if not (self.recipe.fit_spread and self.posterior):
            return distance
        # This is least where the samples are spread as the errors are.
        energy_score = distance - residual_distance(after_drawn, after_mean) / math.sqrt(2)
        # Early errors are large, and would drive the variance into its bound for good.
        saturation = sum(stage.saturation.square().mean() for stage in estimate.stages if stage.saturation is not None)
        return (energy_score + residual_distance(after_mean, after_target)) / 2 + _SATURATION_WEIGHT * saturation


def _head(width: int, start: tuple[float, ...]) -> nn.Linear:
    """Create a linear layer that gives `start` until it is trained."""
    head = nn.Linear(width, len(start))
    with torch.no_grad():
        head.weight.zero_()
        head.bias.copy_(torch.tensor(start))
    return head


def _windows(count: int) -> Tensor:
    """Return count×2×3 that show parts of the image, in a ring. Glimpses that began alike would learn the same."""
    direction = 2 * math.pi * torch.arange(count) / max(1, count)
    centres = _GLIMPSE_OFFSET * torch.stack([direction.sin(), -direction.cos()], -1)
    return Pose.similarity(torch.zeros(count), torch.full((count,), _GLIMPSE_SIZE), centres).matrix()


def _annealed(progress: float, cycles: int) -> float:
    """Return a weight that rises from 0 to 1 over the first half of each cycle, and is 1 for the rest."""
    if not cycles:
        return 1.0
    within_cycle = progress * cycles % 1
    return min(1.0, 2 * within_cycle)
