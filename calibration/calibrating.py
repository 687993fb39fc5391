"""Calibration from start to end: the temperature, the threshold for "unknown", the backoff, and the diagram."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from pstn.calibration.backoff import OutOfReachError, fit_backoff, trap_cases
from pstn.calibration.centres import fit_centres
from pstn.calibration.moths import DEEPEST_FEATURES, fit_moths, with_boundary
from pstn.calibration.temperature import HIGHEST, LOWEST, at_temperature, fit_softening, fit_temperature
from pstn.calibration.views import CLEAR_SIDE, SIDES, Views, trap_trials
from pstn.runtime.bundle.bundle import Calibration
from pstn.runtime.classification.quality import is_speck, resolution_of
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import KEEP, KEEP_WITH_RANKS, WANTED_PRECISION
from pstn.train.data.not_moths import load_not_moths
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.taxonomy import find_taxonomy, read_table
from pstn.train.data.test_views import trials
from pstn.train.device import best_device
from pstn.train.evaluation.pictures import draw_reliability
from pstn.train.fitting.probe import seed_stage, view_features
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
) -> Calibration:
    """Fit on validation photos, and store the result in the checkpoint. `keep` alone asks for no ranks."""
    checkpoint, collection = Checkpoint.load(path), Collection.read(data)
    size = checkpoint.model.to(best_device()).recipe.input_size
    eager, has_ranks = replace(checkpoint.held_out_eager(), temperature=1.0), keep is None or bool(wanted_precision)
    if table:
        checkpoint = replace(checkpoint, taxonomy=find_taxonomy(checkpoint.classes, collection, read_table(table)))
    others = load_not_moths(not_moths, size) if not_moths else None
    photos = load_photos(held_out_photos(collection, checkpoint.split, "validation"), checkpoint.classes, size)
    knows_traps = _knows_traps(checkpoint)
    # To a model that has seen photos alone, any crop from a trap looks odd.
    tells_moths = has_ranks and (knows_traps or others is not None)
    checkpoint = checkpoint if tells_moths else replace(checkpoint, moths=None)
    if keep == 1:
        checkpoint = replace(checkpoint, centres=None, moths=None)
    elif checkpoint.centres is None or (tells_moths and checkpoint.moths is None):
        checkpoint = _with_centres(checkpoint, eager.model, collection, tells_moths)

    def answered(*names: str) -> Views:
        shown = (view for name in names for view in trials(photos.pixels, name, 1))
        return Views.of(eager, checkpoint.centres, photos, shown)

    views = answered("plain", "roto_scaled")
    temperature = fit_temperature(clear := views.answers)
    tempered = at_temperature(clear, temperature)
    logger.info(
        "Log loss on %d validation photos: %.3f, then %.3f.", len(photos), clear.log_loss(), tempered.log_loss()
    )
    if not LOWEST < temperature < HIGHEST:
        logger.warning("The temperature is at the end of its range. More validation photos would fit it better.")
    # Crops from a trap are poorer than photos, and what is fitted should hold for them too.
    views = views + answered("degraded") if checkpoint.centres or has_ranks else views
    fitted = None
    if has_ranks:
        moths = views
        if knows_traps:
            at_trap = tqdm(trap_trials(photos.pixels), "Trap views", len(SIDES) * len(photos), disable=None)
            moths += Views.of(eager, checkpoint.centres, photos, at_trap)
        else:
            logger.info(
                "The precision is fitted for photos. For a trap's crops, train with `trap_views`, as `fast` does."
            )
        no_moths = Views.of(eager, checkpoint.centres, others, trials(others.pixels, "plain")) if others else None
        try:
            ranks = (
                keep or (KEEP_WITH_RANKS if knows_traps else KEEP),
                wanted_precision or WANTED_PRECISION,
                temperature,
            )
            fitted = _with_ranks(checkpoint, moths, no_moths, *ranks)
        except OutOfReachError as error:
            if wanted_precision:
                raise PstnError(f"{error} The checkpoint is unchanged.") from None
            logger.warning(
                "%s Until then it states species alone, as with --keep %g, and some will be false.", error, KEEP
            )
    if fitted is None:
        calibration = Calibration(temperature, _threshold(checkpoint, views, keep or KEEP), keep or KEEP)
        fitted = replace(checkpoint, calibration=calibration, moths=None)
    fitted.save(path)
    draw_reliability({"before": clear, "after": tempered}, diagram)
    return fitted.calibration


def _with_ranks(
    checkpoint: Checkpoint, views: Views, others: Views | None, keep: float, wanted: float, temperature: float
) -> Checkpoint:
    """Fit what tells moths from other things, then the softening, and then the backoff."""
    size, moths = checkpoint.model.recipe.input_size, checkpoint.moths
    threshold = _threshold(checkpoint, views, keep)
    if moths:
        is_clear = views.answers.resolution >= resolution_of(min(CLEAR_SIDE, size), size)
        moths = with_boundary(
            moths, views.features[is_clear], others.features if others else None, knows_traps=_knows_traps(checkpoint)
        )
    softening = fit_softening(at_temperature(views.answers, temperature))

    def judged(some: Views) -> dict[str, NDArray[Any]]:
        answers = at_temperature(some.answers, temperature)
        is_refused = is_speck(answers.resolution) | (moths.oddness(some.features) > 1 if moths else False)
        probabilities = softening.applied(answers.probabilities, answers.resolution, answers.focus)
        return {"probabilities": probabilities, "features": some.features, "is_refused": is_refused}

    cases = trap_cases(
        judged(views), views.answers.labels, judged(others) if others else None, checkpoint.taxonomy, checkpoint.centres
    )
    backoff = fit_backoff(cases, checkpoint.taxonomy, threshold, wanted)
    return replace(checkpoint, calibration=Calibration(temperature, threshold, keep, backoff, softening), moths=moths)


def _knows_traps(checkpoint: Checkpoint) -> bool:
    recipe = checkpoint.model.recipe
    return bool(recipe.trap_views) and recipe.parts.random_poses


def _threshold(checkpoint: Checkpoint, views: Views, keep: float) -> float | None:
    return float(np.quantile(views.answers.novelty, keep, method="higher")) if checkpoint.centres else None


def _with_centres(checkpoint: Checkpoint, model: Model, collection: Collection, tells_moths: bool) -> Checkpoint:
    """Measure where each class and all moths lie. That depends on the training photos alone, and so is done once."""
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
