"""Spatial transformers that regress a pose: a reader, a form, and perhaps a posterior.

With tokens, components and a Gaussian, this is the localizer of Schmidt and Stober (2025), arXiv 2509.11218.
docs/method.md gives our reading of it and of its baselines.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pstn.train.geometry import Pose, chain, sample, square_grid
from pstn.train.model.backbone import Backbone
from pstn.train.model.localizers.base import Estimate, Localizer
from pstn.train.model.localizers.forms import FORMS, Matrix, matrix_distance
from pstn.train.model.localizers.posteriors import POSTERIORS
from pstn.train.model.localizers.readers import create_reader
from pstn.train.recipe import Recipe

LOG_VARIANCE_SPREAD, LOG_VARIANCE_CENTRE = 4.0, -6.0
_GLIMPSE_SIZE, _GLIMPSE_OFFSET = 0.6, 0.3


@dataclass(frozen=True)
class Regressed:
    numbers: Tensor
    """N×K×P in the stage's form: the mean, and then the S samples if there is a posterior."""
    log_variance: Tensor | None
    """N×P"""


@dataclass(frozen=True)
class RegressedEstimate(Estimate):
    stages: list[Regressed]


class Stage(nn.Module):
    """One transformer's localization network."""

    def __init__(self, reader: nn.Module, form: Matrix, width: int, *, is_random: bool) -> None:
        super().__init__()
        self.reader, self.form = reader, form
        self.mean_head = _head(width, form.start)
        # Near the widest variance, but short of where its gradient vanishes.
        self.variance_head = _head(width, (math.atanh(0.95),) * len(form.start)) if is_random else None

    def forward(self, images: Tensor, noise: Tensor) -> Regressed:
        """N×3×H×W, and S×P or N×S×P."""
        encoded = self.reader(images)
        mean = self.form.bounded(self.mean_head(encoded))[:, None]
        if self.variance_head is None:
            return Regressed(mean, None)
        log_variance = LOG_VARIANCE_SPREAD * self.variance_head(encoded).tanh() + LOG_VARIANCE_CENTRE
        return Regressed(torch.cat([mean, mean + (log_variance[:, None] / 2).exp() * noise], 1), log_variance)


class Regression(Localizer):
    """`glimpses` stacks of `stages` transformers each."""

    grid: Tensor
    windows: Tensor

    def __init__(self, recipe: Recipe, backbone: Backbone) -> None:
        super().__init__()
        self.recipe, self.form = recipe, FORMS[recipe.parts.form](recipe)
        self.posterior = POSTERIORS.get(recipe.parts.posterior)
        self.stages = nn.ModuleList(
            Stage(create_reader(recipe, backbone), self.form, recipe.localizer_width, is_random=bool(self.posterior))
            for _ in range(recipe.glimpses * recipe.stages)
        )
        self.learns_alone = recipe.alignment > 0
        self.register_buffer("grid", square_grid(recipe.input_size), persistent=False)
        self.register_buffer("windows", _windows(recipe.glimpses - 1), persistent=False)

    def draw_noise(self, *shape: int) -> Tensor:
        if self.posterior is None:
            return super().draw_noise(*shape)
        return self.posterior.draw(torch.Size([*shape, len(self.stages) * len(self.form.start)]))

    def forward(self, images: Tensor, noise: Tensor, ranking: Tensor | None = None) -> RegressedEstimate:
        stacks: list[Tensor] = []
        stages: list[Regressed] = []
        size = len(self.form.start)
        for index, stage in enumerate(self.stages):
            is_first = index % self.recipe.stages == 0
            # A later stage sees the image itself under the matrices so far, and never a view of a view.
            seen = images if is_first else sample(images, stacks[-1][:, :1], self.grid)
            stages.append(stage(seen, noise[..., index * size : (index + 1) * size]))
            matrices = self.form.matrices(stages[-1].numbers)
            stacks.append(matrices if is_first else chain(stacks.pop(), matrices))
        glimpses = [stacks[0], *(chain(stack, self.windows[index]) for index, stack in enumerate(stacks[1:]))]
        poses = torch.stack(glimpses, 2).flatten(1, 2)
        return RegressedEstimate(poses, poses[:, len(glimpses) :] if self.posterior else poses, stages)

    def loss(self, estimate: Estimate, applied: Pose, progress: float = 1.0) -> Tensor:
        """Only the first glimpse is aligned. The others are free to find what helps the classifier."""
        assert isinstance(estimate, RegressedEstimate)
        assert estimate.sampled is not None
        recipe = self.recipe
        if recipe.stages == 1:
            distance = self.form.misalignment(estimate.stages[0].numbers[:, bool(self.posterior) :], applied)
        else:
            distance = matrix_distance(estimate.sampled[:, :: recipe.glimpses], applied)
        loss = recipe.alignment * distance
        for stage in estimate.stages:
            if self.posterior and stage.log_variance is not None:
                divergence = self.posterior.divergence(stage.numbers[:, 0], stage.log_variance).sum(-1).mean()
                loss = loss + recipe.kl_weight * _annealed(progress, recipe.kl_cycles) * divergence
        return loss


def _head(width: int, start: tuple[float, ...]) -> nn.Linear:
    head = nn.Linear(width, len(start))
    with torch.no_grad():
        head.weight.zero_()
        head.bias.copy_(torch.tensor(start))
    return head


def _windows(count: int) -> Tensor:
    """count×2×3: parts of the image, in a ring. Glimpses that began alike would learn the same."""
    direction = 2 * math.pi * torch.arange(count) / max(1, count)
    centres = _GLIMPSE_OFFSET * torch.stack([direction.sin(), -direction.cos()], -1)
    return Pose.similarity(torch.zeros(count), torch.full((count,), _GLIMPSE_SIZE), centres).matrix()


def _annealed(progress: float, cycles: int) -> float:
    """From 0 to 1 over the first half of each cycle, and 1 for the rest."""
    return min(1.0, 2 * (progress * cycles % 1)) if cycles else 1.0
