"""Trains a detector from start to end, and saves its state after each epoch."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.output.tables import csv_text
from pstn.train.archive import load_tensors, save_tensors
from pstn.train.data.loading import worker_count
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.detector.network import DetectorNetwork
from pstn.train.detector.pictures import save_picture
from pstn.train.detector.recipe import DetectorRecipe
from pstn.train.detector.targets import detection_loss
from pstn.train.detector.training_data import TrainingData
from pstn.train.detector.validation import DEFAULT_THRESHOLD, ValidationSet
from pstn.train.device import best_device
from pstn.train.fitting.precision import mixed_precision, training_precision
from pstn.train.fitting.run_folder import keep_beside, last_epoch_path, refuse_changed_run

logger = logging.getLogger(__name__)

_WEIGHT_DECAY = 0.02
_MAX_GRADIENT_NORM = 5.0
_WARM_UP_SHARE = 0.03
_DECAY_SHARE = 0.7
_MIN_TRAINING_SEED = 2**32
"""Validation and the gate take their scenes from the seeds below."""
_MAX_TRAINING_SEED = 2**62
_WEAK_F1 = 0.6


@dataclass(frozen=True)
class TrainingResult:
    """What the user is told of a trained detector."""

    rates: dict[str, Any]
    scored_on: str
    """What the rates were measured on, in words."""
    sheet: Path
    """The contact sheet of its detections."""


class _EpochMetrics(NamedTuple):
    """One row of metrics.csv."""

    epoch: int
    training_loss: float
    recall: float | None
    precision: float | None
    f1: float
    seconds: float


def train_detector(recipe: DetectorRecipe, data: TrainingData, out: Path, *, resume: bool) -> TrainingResult:
    """Train a detector, and save it as `out`. A resumed run ends with the weights of an unbroken one.

    The caller holds `locked_run`.
    """
    state_path = last_epoch_path(out).with_name("detector.pt")
    validation = ValidationSet.of(data)
    network = _fit(recipe, data, validation, state_path, resume=resume)
    threshold = recipe.threshold or validation.best_threshold(network)
    if out.exists():
        keep_beside(out, out)
    DetectorCheckpoint(network=network, threshold=threshold, images=validation.gate_tiles()).save(out)
    state_path.unlink()
    sheet_path = out.with_name(f"{out.stem}.results.jpg")
    save_picture(validation.contact_sheet(network, threshold), sheet_path)
    rates = validation.rates(network, threshold)
    if rates["f1"] < _WEAK_F1:
        logger.warning("This detector has learned little, and its counts would be wrong. Train for more --epochs.")
    return TrainingResult(rates=rates, scored_on=validation.description, sheet=sheet_path)


def _fit(
    recipe: DetectorRecipe, data: TrainingData, validation: ValidationSet, state_path: Path, *, resume: bool
) -> DetectorNetwork:
    """Run the epochs that are left, and return the network in eval mode."""
    torch.manual_seed(recipe.seed)
    settings = _settings_of_run(recipe, data)
    state = _load_state(state_path, settings, resume=resume)
    network = DetectorNetwork(recipe) if state else _initial_network(recipe)
    network.to(best_device())
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), recipe.learning_rate, weight_decay=_WEIGHT_DECAY, fused=True)
    rows = []
    if state:
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        rows = state["rows"]
    for epoch in range(len(rows), recipe.epochs):
        began = time.monotonic()
        loss = _run_epoch(network, optimizer, data, epoch)
        rates = validation.rates(network.eval(), recipe.threshold or DEFAULT_THRESHOLD)
        metrics = _EpochMetrics(
            epoch=epoch + 1,
            training_loss=loss,
            recall=rates["recall"],
            precision=rates["precision"],
            f1=rates["f1"],
            seconds=time.monotonic() - began,
        )
        logger.info(
            "Epoch %d of %d: loss %.3f, F1 %.1f%% on %s.",
            metrics.epoch,
            recipe.epochs,
            loss,
            100 * metrics.f1,
            validation.description,
        )
        rows.append(list(metrics))  # A state file holds only plain types.
        state = {"begun": settings, "rows": rows, "network": network.state_dict(), "optimizer": optimizer.state_dict()}
        save_tensors(state, state_path)
        _write_metrics(rows, state_path.with_name("metrics.csv"))
    return network.eval()


def _initial_network(recipe: DetectorRecipe) -> DetectorNetwork:
    """Return a network with a pretrained backbone, or the earlier detector that the recipe starts from."""
    if recipe.start_from is None:
        return DetectorNetwork(recipe, load_weights=True)
    earlier = DetectorCheckpoint.load(Path(recipe.start_from)).network
    for name in ("backbone", "backbone_options", "width"):
        value = getattr(earlier.recipe, name)
        if value != getattr(recipe, name):
            raise PstnError(
                f"{recipe.start_from} has {name} = {value!r}. To start from it, set that in the recipe too."
            )
    earlier.recipe = recipe
    return earlier


def _run_epoch(network: DetectorNetwork, optimizer: torch.optim.Optimizer, data: TrainingData, epoch: int) -> float:
    """Train on one epoch's scenes, which depend only on the seed and the epoch. Return the mean loss."""
    recipe = network.recipe
    device = network.pixel_mean.device
    steps = recipe.steps_per_epoch
    random = np.random.default_rng([recipe.seed, epoch])
    seeds = random.integers(_MIN_TRAINING_SEED, _MAX_TRAINING_SEED, steps * recipe.batch).tolist()
    torch.manual_seed(seeds[0])
    workers = worker_count(recipe.as_classifier_recipe(), device)
    batches = DataLoader(data.scenes, recipe.batch, sampler=seeds, num_workers=workers)
    scaler = torch.amp.GradScaler(device.type, enabled=training_precision(device) == "16-mixed")
    network.train()
    total_loss = 0.0
    for step, batch in enumerate(tqdm(batches, f"Epoch {epoch + 1}", leave=False, disable=None)):
        progress = (epoch * steps + step + 0.5) / (recipe.epochs * steps)
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate * _learning_rate_factor(progress)
        batch = batch.to(device)
        with mixed_precision(device):
            maps = network(batch.pixels)
        loss = detection_loss(maps, batch)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        total_loss += loss.item()
        if not math.isfinite(total_loss):
            raise PstnError("The loss is no longer finite. Lower learning_rate in the recipe, and train again.")
    return total_loss / steps


def _learning_rate_factor(progress: float) -> float:
    """Return the schedule at a share of all steps: a linear warm-up, a plateau, and a linear decay to 0."""
    return min(progress / _WARM_UP_SHARE, 1, (1 - progress) / _DECAY_SHARE)


def _settings_of_run(recipe: DetectorRecipe, data: TrainingData) -> dict[str, Any]:
    """Return all that must be the same when a run is resumed."""
    settings: dict[str, Any] = msgspec.to_builtins(recipe)
    del settings["workers"]
    settings["data"] = data.digest()
    return settings


def _load_state(path: Path, settings: dict[str, Any], *, resume: bool) -> dict[str, Any] | None:
    """Return the state of an unfinished run, or None if there is none. One with other settings is refused."""
    if not path.exists():
        if resume:
            logger.info("There is no run in %s to resume, so this one starts afresh.", path.parent)
        return None
    if not resume:
        raise PstnError(f"{path.parent} holds an unfinished run. Pass --resume, or delete it to start again.")
    state: dict[str, Any] = load_tensors(path, f"Delete {path.parent}, and train again.")
    changes = []
    for name, value in state["begun"].items():
        if settings.get(name) != value:
            changes.append("other data" if name == "data" else f"{name} = {value!r}")
    refuse_changed_run(changes)
    return state


def _write_metrics(rows: list[list[float]], path: Path) -> None:
    with replacing_file(path) as draft:
        draft.write_bytes(csv_text([_EpochMetrics._fields, *rows]).encode())
