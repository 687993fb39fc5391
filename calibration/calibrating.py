"""Calibration from start to end: showing a model its validation photos, and storing what is fitted on them."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from torch import Tensor
from tqdm import tqdm

from pstn.calibration.centres import centres_from, fit_centres
from pstn.calibration.fitting import Aim, Shown, fit_calibration, knows_traps
from pstn.calibration.moths import DEEPEST_FEATURES, fit_moths, moths_from
from pstn.calibration.temperature import at_temperature
from pstn.calibration.views import SIDES, Views, trap_trials
from pstn.runtime.bundle.manifest import Calibration
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.not_moths import load_not_moths
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.taxonomy import find_taxonomy, read_table
from pstn.train.data.test_views import trials
from pstn.train.device import best_device
from pstn.train.evaluation.pictures import draw_reliability
from pstn.train.fitting.probe import remember, seed_stage, view_features
from pstn.train.model.eager import Eager
from pstn.train.model.network import Model

logger = logging.getLogger(__name__)

_PHOTOS_PER_CENTRE = 32


def calibrate(
    path: Path,
    data: Path,
    keep: float | None,
    diagram: Path,
    *,
    table: Path | None = None,
    wanted_precision: float | None = None,
    not_moths: Path | None = None,
    teachable: bool = False,
) -> Calibration:
    """Fit on validation photos, and store the result in the checkpoint. `keep` alone asks for no ranks."""
    checkpoint, collection, aim = Checkpoint.load(path), Collection.read(data), Aim(keep, wanted_precision)
    size = checkpoint.model.to(best_device()).recipe.input_size
    eager = replace(checkpoint.held_out_eager(), temperature=1.0)
    if table:
        checkpoint = replace(checkpoint, taxonomy=find_taxonomy(checkpoint.classes, collection, read_table(table)))
    others = load_not_moths(not_moths, size) if not_moths else None
    held_out, split = held_out_photos(collection, checkpoint.split, "validation"), checkpoint.split
    photos = load_photos(held_out, checkpoint.classes, size)
    paths = {photo.path for photo in held_out}
    used = {digest for digest, photo in collection.photos.items() if photo.path in paths}.difference(split.validation)
    checkpoint = replace(checkpoint, split=msgspec.structs.replace(split, calibrated=tuple(sorted(used))))
    if teachable and checkpoint.memory is None:
        checkpoint = replace(
            checkpoint, memory=remember(checkpoint.model, _training_photos(checkpoint, collection), photos)
        )
    taught_others = checkpoint.memory.taught_others() if checkpoint.memory else None
    # To a model that has seen photos alone, any crop from a trap looks odd.
    tells_moths = aim.has_ranks and (knows_traps(checkpoint) or others is not None or taught_others is not None)
    checkpoint = checkpoint if tells_moths else replace(checkpoint, moths=None)
    if keep == 1:
        checkpoint = replace(checkpoint, centres=None, moths=None)
    elif checkpoint.centres is None or (tells_moths and checkpoint.moths is None):
        checkpoint = _with_centres(checkpoint, eager.model, collection, tells_moths)
    shown = _show(checkpoint, eager, photos, others, aim)
    kept = {kind: views.kept() for kind, views in shown.items()}
    if taught_others and aim.has_ranks:
        recalled = Views.recalled(taught_others, eager.model.head, checkpoint.centres)
        shown["not_moths"] = shown["not_moths"] + recalled if "not_moths" in shown else recalled
    fitted = fit_calibration(checkpoint, shown, aim)
    if fitted.memory:
        fitted = replace(fitted, memory=replace(fitted.memory, calibration=kept))
    fitted.save(path)
    clear = shown["clear"].answers
    draw_reliability({"before": clear, "after": at_temperature(clear, fitted.calibration.temperature)}, diagram)
    return fitted.calibration


def _show(checkpoint: Checkpoint, eager: Eager, photos: Photos, others: Photos | None, aim: Aim) -> Shown:
    def answered(*names: str, of: Photos = photos) -> Views:
        return Views.of(eager, checkpoint.centres, of, (view for name in names for view in trials(of.pixels, name, 1)))

    shown = {"clear": answered("plain", "roto_scaled")}
    # Crops from a trap are poorer than photos, and what is fitted should hold for them too.
    if checkpoint.centres or aim.has_ranks:
        shown["poor"] = answered("degraded")
    if aim.has_ranks and knows_traps(checkpoint):
        at_trap = tqdm(trap_trials(photos.pixels), "Trap views", len(SIDES) * len(photos), disable=None)
        shown["at_trap"] = Views.of(eager, checkpoint.centres, photos, at_trap)
    elif aim.has_ranks:
        logger.info("The precision is fitted for photos. For a trap's crops, train with `trap_views`, as `fast` does.")
    return shown | ({"not_moths": answered("plain", of=others)} if others and aim.has_ranks else {})


def _training_photos(checkpoint: Checkpoint, collection: Collection) -> Photos:
    photos = collection.select(checkpoint.split.train)
    if lacking := sorted(set(checkpoint.classes) - {photo.label for photo in photos}):
        raise PstnError(
            f"{collection.root} lacks the training photos of {lacking[0]}, which --teachable needs. "
            "Pass the --data that the model was trained on."
        )
    return load_photos(photos, checkpoint.classes, checkpoint.model.recipe.input_size)


def _with_centres(checkpoint: Checkpoint, model: Model, collection: Collection, tells_moths: bool) -> Checkpoint:
    """Measure where each class and all moths lie. That depends on the training photos alone, and so is done once."""
    if (memory := checkpoint.memory) and memory.taught:  # What was taught has no photos.
        memory.add_taught(statistics := memory.statistics(len(checkpoint.classes)), memory.taught.values())
        moths = moths_from(statistics, memory, DEEPEST_FEATURES * model.recipe.head_bands) if tells_moths else None
        return replace(checkpoint, centres=centres_from(model.head, statistics), moths=moths)
    chosen, counts = [], Counter[str]()
    for photo in collection.select(checkpoint.split.train):
        counts[photo.label] += 1
        if counts[photo.label] <= _PHOTOS_PER_CENTRE:
            chosen.append(photo)
    if lacking := [name for name in checkpoint.classes if not counts[name]]:
        cause = f"{collection.root} lacks the training photos of {lacking[0]}"
        if checkpoint.centres:
            logger.warning("%s, so this model will not tell moths from other things.", cause)
            return checkpoint
        raise PstnError(
            f'{cause}, from which "unknown" is measured. '
            "Calibrate once on the data that the model was trained on, or pass --keep 1 for the temperature alone."
        )
    seed_stage(model.recipe.seed, 1)
    photos, deepest = load_photos(chosen, checkpoint.classes, model.recipe.input_size), []

    def views() -> Iterator[tuple[Tensor, Tensor]]:
        for features, labels in view_features(model, photos, 1, "Centres"):
            deepest.append(features[:, -DEEPEST_FEATURES * model.recipe.head_bands :].numpy().copy())
            yield features, labels

    centres = fit_centres(model.head, views())
    return replace(checkpoint, centres=centres, moths=fit_moths(np.concatenate(deepest)) if tells_moths else None)
