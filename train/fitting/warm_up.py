"""Training the localizer alone, which costs no pass through the backbone."""

from __future__ import annotations

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.photos import Photos
from pstn.train.geometry import Pose
from pstn.train.model.network import Model

_BATCH = 32
_PHOTOS_TO_FINISH = 128


def warm_up_localizer(model: Model, photos: Photos) -> None:
    recipe, localizer, device = model.recipe, model.localizer, model.grid.device
    parameters = [parameter for parameter in localizer.parameters() if parameter.requires_grad]
    if not localizer.learns_alone or not recipe.warm_up_steps:
        return
    optimizer = torch.optim.AdamW(parameters, weight_decay=recipe.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, recipe.localizer_learning_rate, total_steps=recipe.warm_up_steps + 1
    )
    pairs = torch.randint(len(photos), (recipe.warm_up_steps * _BATCH // 2,)).repeat_interleave(2)
    batches = DataLoader(TrainingViews(photos, recipe, localizer.warm_up_size), _BATCH, sampler=pairs.tolist())
    model.train()
    for batch in tqdm(batches, "Localizer", mininterval=1):
        noise = localizer.draw_noise(len(batch.pixels), recipe.draws)
        estimate = model.localize(model.normalize(batch.pixels.to(device)), noise)
        loss = localizer.warm_up_loss(estimate, Pose.unpack(batch.pose.to(device)), batch.mirrored.to(device))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, recipe.gradient_norm)
        optimizer.step()
        schedule.step()
    model.eval()
    some = photos.pixels[pairs[: 2 * _PHOTOS_TO_FINISH : 2].numpy()]
    localizer.finish_warm_up(model.normalize(torch.tensor(some, device=device)))
