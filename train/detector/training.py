"""Training a detector from start to end, with its state saved after each epoch."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.output.records import csv_text
from pstn.train.archive import load_tensors, save_tensors
from pstn.train.data.loading import worker_count
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.detector.material import Material
from pstn.train.detector.network import DetectorNetwork
from pstn.train.detector.pictures import save_picture
from pstn.train.detector.recipe import DetectorRecipe
from pstn.train.detector.targets import Example, detection_loss
from pstn.train.detector.validation import Validation
from pstn.train.device import best_device
from pstn.train.fitting.precision import mixed_precision, training_precision
from pstn.train.fitting.run_folder import keep_beside, last_epoch_path, refuse_changed_run

logger = logging.getLogger(__name__)

_WEIGHT_DECAY, _GRADIENT_NORM = 0.02, 5.0
_COLUMNS = ("epoch", "training_loss", "recall", "precision", "f1", "seconds")
_WEAK_F1 = 0.6


@dataclass(frozen=True)
class Outcome:
    rates: dict[str, Any]
    scored_on: str
    sheet: Path


def train_detector(recipe: DetectorRecipe, material: Material, out: Path, *, resume: bool) -> Outcome:
    """The caller holds `locked_run`. A resumed run ends with the weights of an unbroken one."""
    torch.manual_seed(recipe.seed)
    state, begun = last_epoch_path(out).with_name("detector.pt"), _what_must_stay(recipe, material)
    stored = _earlier_state(state, begun, resume=resume)
    network = (DetectorNetwork(recipe) if stored else _first_network(recipe)).to(best_device())
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), recipe.learning_rate, weight_decay=_WEIGHT_DECAY, fused=True)
    validation, rows = Validation.of(material), []
    if stored:
        network.load_state_dict(stored["network"])
        optimizer.load_state_dict(stored["optimizer"])
        rows = stored["rows"]
    for epoch in range(len(rows), recipe.epochs):
        began, loss = time.monotonic(), _run_epoch(network, optimizer, material, epoch)
        rates = validation.rates(network.eval(), validation.threshold(network, choose=False))
        rows.append([epoch + 1, loss, rates["recall"], rates["precision"], rates["f1"], time.monotonic() - began])
        logger.info(
            "Epoch %d of %d: loss %.3f, F1 %.1f%% on %s.",
            *(epoch + 1, recipe.epochs, loss, 100 * rates["f1"], validation.description),
        )
        tensors = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
        save_tensors({"begun": begun, "rows": rows, **tensors}, state)
        _write_metrics(rows, state.with_name("metrics.csv"))
    threshold = validation.threshold(network.eval(), choose=True)
    if out.exists():
        keep_beside(out, out)
    DetectorCheckpoint(network, threshold, validation.gate_tiles()).save(out)
    state.unlink()
    save_picture(validation.contact_sheet(network, threshold), sheet := out.with_name(f"{out.stem}.results.jpg"))
    if (rates := validation.rates(network, threshold))["f1"] < _WEAK_F1:
        logger.warning("This detector has learned little, and its counts would be wrong. Train for more --epochs.")
    return Outcome(rates, validation.description, sheet)


def _first_network(recipe: DetectorRecipe) -> DetectorNetwork:
    if recipe.start_from is None:
        return DetectorNetwork(recipe, load_weights=True)
    earlier = DetectorCheckpoint.load(Path(recipe.start_from)).network
    for name in ("backbone", "backbone_options", "width"):
        if (value := getattr(earlier.recipe, name)) != getattr(recipe, name):
            raise PstnError(
                f"{recipe.start_from} has {name} = {value!r}. To start from it, set that in the recipe too."
            )
    earlier.recipe = recipe
    return earlier


def _run_epoch(network: DetectorNetwork, optimizer: torch.optim.Optimizer, material: Material, epoch: int) -> float:
    recipe, device = network.recipe, network.pixel_mean.device
    steps, total = recipe.steps_per_epoch, 0.0
    seeds = np.random.default_rng([recipe.seed, epoch]).integers(2**32, 2**62, steps * recipe.batch).tolist()
    torch.manual_seed(seeds[0])
    batches = DataLoader(
        material.scenes, recipe.batch, sampler=seeds, num_workers=worker_count(recipe.shared(), device)
    )
    scaler = torch.amp.GradScaler(device.type, enabled=training_precision(device) == "16-mixed")
    network.train()
    for step, batch in enumerate(tqdm(batches, f"Epoch {epoch + 1}", leave=False, disable=None)):
        progress = (epoch * steps + step + 0.5) / (recipe.epochs * steps)
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate * min(progress / 0.03, 1, (1 - progress) / 0.7)
        batch = Example(*(tensor.to(device) for tensor in batch))
        with mixed_precision(device):
            maps = network(batch.pixels)
        loss = detection_loss(maps, batch)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(network.parameters(), _GRADIENT_NORM, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        if not math.isfinite(total := total + loss.item()):
            raise PstnError("The loss is no longer finite. Lower learning_rate in the recipe, and train again.")
    return total / steps


def _what_must_stay(recipe: DetectorRecipe, material: Material) -> dict[str, Any]:
    settings: dict[str, Any] = msgspec.to_builtins(recipe)
    return {name: value for name, value in settings.items() if name != "workers"} | {"data": material.digest()}


def _earlier_state(path: Path, begun: dict[str, Any], *, resume: bool) -> dict[str, Any] | None:
    if not path.exists():
        if resume:
            logger.info("There is no run in %s to resume, so this one starts afresh.", path.parent)
        return None
    if not resume:
        raise PstnError(f"{path.parent} holds an unfinished run. Pass --resume, or delete it to start again.")
    stored: dict[str, Any] = load_tensors(path, f"Delete {path.parent}, and train again.")
    changed = {name: value for name, value in stored["begun"].items() if begun.get(name) != value}
    refuse_changed_run(["other data" if name == "data" else f"{name} = {value!r}" for name, value in changed.items()])
    return stored


def _write_metrics(rows: list[list[float]], path: Path) -> None:
    with replacing_file(path) as draft:
        draft.write_bytes(csv_text([_COLUMNS, *rows]).encode())
