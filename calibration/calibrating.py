"""Calibration from start to end: the temperature, the threshold for "unknown", the backoff, and the diagram."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pstn.calibration.backoff import fit_backoff, trap_cases
from pstn.calibration.centres import fit_centres
from pstn.calibration.temperature import HIGHEST, LOWEST, at_temperature, fit_temperature
from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.bundle.bundle import Calibration
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import walk_files
from pstn.runtime.io.images import IMAGE_SUFFIXES
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.layouts import Photo
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.taxonomy import find_taxonomy, read_table
from pstn.train.device import best_device
from pstn.train.evaluation.pictures import draw_reliability
from pstn.train.evaluation.scoring import Answer, Answers, answer_test_set, answer_validation, with_novelty
from pstn.train.fitting.probe import view_features
from pstn.train.model.network import Model

logger = logging.getLogger(__name__)

_PHOTOS_PER_CENTRE = 32


def calibrate(
    path: Path,
    data: Path,
    keep: float,
    diagram: Path,
    *,
    table: Path | None = None,
    wanted_precision: float | None = None,
    not_moths: Path | None = None,
) -> Calibration:
    """Fit on validation photos, and store the result in the checkpoint."""
    checkpoint = Checkpoint.load(path)
    checkpoint.model.to(best_device())
    collection, eager = Collection.read(data), replace(checkpoint.held_out_eager(), temperature=1.0)
    if table:
        checkpoint = replace(checkpoint, taxonomy=find_taxonomy(checkpoint.classes, collection, read_table(table)))
    others = _not_moths(not_moths, checkpoint.model.recipe.input_size) if not_moths else None
    held_out = held_out_photos(collection, checkpoint.split, "validation")
    photos = load_photos(held_out, checkpoint.classes, checkpoint.model.recipe.input_size)
    # They depend on the training photos alone, so those of an earlier calibration still hold.
    centres = (checkpoint.centres or _centres(eager.model, checkpoint, collection)) if keep < 1 else None
    answer = _Remembering(with_novelty(eager, centres))
    answers = answer_validation(answer, photos)
    temperature, threshold = fit_temperature(answers), None
    tempered = at_temperature(answers, temperature)
    logger.info(
        "Log loss on %d validation photos: %.3f, then %.3f.", len(photos), answers.log_loss(), tempered.log_loss()
    )
    if not LOWEST < temperature < HIGHEST:
        logger.warning("The temperature is at the end of its range. More validation photos would fit it better.")
    views, backoff = answers, None
    if centres or wanted_precision:
        # Crops from a trap are poorer than photos, and what is fitted should hold for them too.
        views = Answers.join([answers, answer_test_set(answer, photos, "degraded", 1)])
    if centres:
        threshold = float(np.quantile(views.novelty, keep, method="higher"))
    if wanted_precision:
        of_moths = answer.outputs(views, temperature)
        of_others = answer.outputs(answer_validation(answer, others), temperature) if others else None
        cases = trap_cases(of_moths, views.labels, of_others, checkpoint.taxonomy, centres)
        backoff = fit_backoff(cases, checkpoint.taxonomy, threshold, wanted_precision)
    calibration = Calibration(temperature, threshold, keep, backoff)
    replace(checkpoint, calibration=calibration, centres=centres).save(path)
    draw_reliability({"before": answers, "after": tempered}, diagram)
    return calibration


class _Remembering:
    """Answers, and keeps the features, which `Answers` leaves out."""

    def __init__(self, answer: Answer) -> None:
        self._answer, self._features = answer, list[Outputs]()

    def __call__(self, images: Pixels) -> Outputs:
        outputs = self._answer(images)
        self._features.append({"features": outputs["features"]})
        return outputs

    def outputs(self, answers: Answers, temperature: float) -> Outputs:
        """Join the answers given since the last call to their features, at a temperature."""
        features, self._features = join_outputs(self._features), []
        return features | {"probabilities": at_temperature(answers, temperature).probabilities}


def _not_moths(folder: Path, size: int) -> Photos:
    files = walk_files(folder, lambda error: logger.warning("Left out: %s", error)) if folder.is_dir() else ()
    if not (crops := [Photo(path, "") for path in files if path.suffix.lower() in IMAGE_SUFFIXES]):
        raise PstnError(f"{folder} holds no images. Give --not-moths a folder of crops that show no moth.")
    return load_photos(crops, [""], size)


def _centres(model: Model, checkpoint: Checkpoint, collection: Collection) -> Centres:
    chosen, counts = [], Counter[str]()
    for photo in collection.select(checkpoint.split.train):
        counts[photo.label] += 1
        if counts[photo.label] <= _PHOTOS_PER_CENTRE:
            chosen.append(photo)
    if lacking := [name for name in checkpoint.classes if not counts[name]]:
        raise PstnError(
            f'{collection.root} lacks the training photos of {lacking[0]}, from which "unknown" is measured. '
            "Calibrate once on the data that the model was trained on, or pass --keep 1 for the temperature alone."
        )
    torch.manual_seed(model.recipe.seed)
    photos = load_photos(chosen, checkpoint.classes, model.recipe.input_size)
    return fit_centres(model.head, view_features(model, photos, 1, "Centres"))
