"""Trains the localizer alone, which costs no pass through the backbone."""

from __future__ import annotations

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR
from tqdm import tqdm

from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.loading import view_batches
from pstn.train.data.photos import Photos
from pstn.train.fitting.muon import Muon
from pstn.train.geometry import Pose
from pstn.train.model.localizers.base import Localizer
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe

_BATCH = 32
_POSES = 8
"""How many are drawn for each view, whatever S is: without the backbone they cost next to nothing."""
_PHOTOS_TO_FINISH = 128
_LEAST_LOOSE_BOXES = 0.25
_LEAST_TRAP_VIEWS = 0.3
_LEAST_FIELD_VIEWS = 0.4
_LEAST_SHEARED = 0.8
_SHARE_REPAINTED = 0.5
_RISING_STEPS = 0.05
_FALLING_STEPS = 0.7
"""The shares of the steps over which the learning rate rises at the start, and falls at the end."""
_MUON_RATE = 3.0
"""Muon's learning rate, as a multiple of AdamW's."""


def warm_up_localizer(model: Model, photos: Photos) -> None:
    """Train the localizer to find the known poses of random views of the photos."""
    recipe = model.recipe
    localizer = model.localizer
    device = model.grid.device
    if not localizer.learns_alone or not recipe.warm_up_steps:
        return
    optimizers = _optimizers(localizer, recipe)
    schedules = [_schedule(optimizer, recipe) for optimizer in optimizers]
    # Each photo is shown twice in a row, so that a loss can compare two views of it.
    chosen = torch.randint(len(photos), (recipe.warm_up_steps * _BATCH // 2,))
    pairs = chosen.repeat_interleave(2)
    views = TrainingViews(photos, _with_harder_views(recipe), localizer.warm_up_size, recipe.narrowed)
    batches = view_batches(views, pairs.tolist(), _BATCH, device)
    localizer.train()
    for batch in tqdm(batches, "Localizer", mininterval=1):
        pixels = batch.pixels.to(device)
        if recipe.localizer_augmentation:
            pixels = _in_random_light(pixels) if recipe.parts.localizer == "regression" else _repainted(pixels)
        estimate = model.localize(model.normalize(pixels), localizer.draw_noise(len(pixels), _POSES))
        loss = localizer.warm_up_loss(estimate, Pose.unpack(batch.pose.to(device)), batch.mirrored.to(device))
        localizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(localizer.parameters(), recipe.gradient_norm)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
    model.eval()
    some = photos.pixels[chosen[:_PHOTOS_TO_FINISH].numpy()]
    localizer.finish_warm_up(model.normalize(torch.tensor(some, device=device)))


def _with_harder_views(recipe: Recipe) -> Recipe:
    """Raise the shares of the views that a localizer finds hard, and would otherwise meet too seldom to learn."""
    if not recipe.localizer_augmentation:
        return recipe
    loose_boxes = recipe.loose_boxes
    trap_views = recipe.trap_views
    field_views = recipe.field_views
    if recipe.parts.localizer == "regression":
        # Where specimens are always centred, a localizer takes the heavier side of the image for the tail.
        loose_boxes = max(loose_boxes, _LEAST_LOOSE_BOXES)
        # Where the background always turns with them, it reads the background.
        trap_views = max(trap_views, _LEAST_TRAP_VIEWS)
    if field_views:
        field_views = min(max(field_views, _LEAST_FIELD_VIEWS), 1 - trap_views)
    # With few sheared views, a straightener settles on doing nothing.
    sheared = max(recipe.sheared, _LEAST_SHEARED) if recipe.straighten else recipe.sheared
    return msgspec.structs.replace(
        recipe, loose_boxes=loose_boxes, trap_views=trap_views, field_views=field_views, sheared=sheared
    )


def _repainted(pixels: Tensor) -> Tensor:
    """Give half of N×H×W×3 other colours, another contrast and patches of shade, so that shape counts most."""
    count, side = pixels.shape[:2]
    gamma = (0.4 * torch.randn(count, 1, 1, 1)).exp()
    levels = (pixels / 255) ** gamma.to(pixels.device)
    shade = F.interpolate((0.15 * torch.randn(count, 1, 6, 6)).exp(), side, mode="bilinear")
    mixing = torch.eye(3) + 0.25 * torch.randn(count, 3, 3)
    mixing += (1 - mixing.sum(1, keepdim=True)) / 3  # Grey stays grey.
    painted = (levels.flatten(1, 2) @ mixing.to(pixels.device)).view_as(levels)
    painted = (255 * painted * shade.permute(0, 2, 3, 1).to(pixels.device)).clamp_(0, 255)
    is_painted = torch.rand(count, 1, 1, 1) < _SHARE_REPAINTED
    return torch.where(is_painted.to(pixels.device), painted, pixels)


def _in_random_light(pixels: Tensor) -> Tensor:
    """Change the exposure, black level and colour of each of N×H×W×3. Some sheets burn out, as they do at a trap."""
    count = len(pixels)
    exposure = torch.empty(count, 1, 1, 1).uniform_(-0.35, 0.65)
    tint = 0.04 * torch.randn(count, 1, 1, 3)
    gain = (exposure + tint).exp()
    black = 12 * torch.randn(count, 1, 1, 1)
    return (pixels * gain.to(pixels.device)).add_(black.to(pixels.device)).clamp_(0, 255)


def _optimizers(localizer: Localizer, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Return AdamW, and perhaps Muon, which takes the hidden layers' weights."""
    rate = recipe.localizer_learning_rate
    decay = recipe.weight_decay
    trainable = {name: weight for name, weight in localizer.named_parameters() if weight.requires_grad}
    if recipe.localizer_optimizer == "adamw":
        return [torch.optim.AdamW(trainable.values(), rate, weight_decay=decay)]
    hidden = localizer.hidden_weights(trainable)
    muon = Muon([trainable.pop(name) for name in hidden], _MUON_RATE * rate, decay)
    return [torch.optim.AdamW(trainable.values(), rate, weight_decay=decay, foreach=True), muon]


def _schedule(optimizer: torch.optim.Optimizer, recipe: Recipe) -> LRScheduler:
    """Return the learning rate's schedule: one cycle for AdamW alone, and a trapezoid with Muon."""
    if recipe.localizer_optimizer == "adamw":
        return OneCycleLR(optimizer, optimizer.defaults["lr"], recipe.warm_up_steps + 1)

    def trapezoid(step: int) -> float:
        progress = step / recipe.warm_up_steps
        return min(0.02 + progress / _RISING_STEPS, 1, (1 - progress) / _FALLING_STEPS)

    return LambdaLR(optimizer, trapezoid)
