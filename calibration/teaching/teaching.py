"""Teaching from start to end. A trial head is judged on held-out lessons, and the one that is written learns all."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from pstn.calibration.centres import centres_from
from pstn.calibration.fitting import Aim, fit_calibration, knows_traps
from pstn.calibration.moths import DEEPEST_FEATURES, moths_from
from pstn.calibration.teaching.features import Learned, as_calibration_views, read_features
from pstn.calibration.teaching.heads import USUAL_ODDS, closed_form_head, fine_tuned_head
from pstn.calibration.teaching.judging import Comparison, compare
from pstn.calibration.teaching.lessons import Classes, photo_lessons, visit_lessons, with_some_held_out
from pstn.calibration.views import Views
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.taxonomy import read_table
from pstn.train.device import best_device
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.fitting.run_folder import keep_beside, refuse_as_checkpoint
from pstn.train.memory import NOT_A_MOTH, Memory
from pstn.train.model.network import Head

logger = logging.getLogger(__name__)

_Kept = dict[str, Tensor]


@dataclass(frozen=True)
class Taught:
    checkpoint: Checkpoint
    new_classes: tuple[str, ...]
    comparisons: list[Comparison]
    unreadable: list[str]


def teach(
    source: Path, databases: Sequence[Path], folders: Sequence[Path], table: Path | None, wanted_precision: float | None
) -> Taught:
    old = Checkpoint.load(source)
    if (memory := old.memory) is None:
        raise PstnError(
            f"{source} does not hold what teaching needs. Add it once, with the photos that it was trained on: "
            f"pstn-calibrate --checkpoint {source} --data PHOTOS --teachable"
        )
    classes, unreadable = Classes(old, read_table(table) if table else None), list[str]()
    lessons = [lesson for root in folders for lesson in photo_lessons(root, classes, old, unreadable)]
    withdrawn = set[str]()
    lessons += [lesson for db in databases for lesson in visit_lessons(db, classes, old, withdrawn)]
    memory = replace(memory, taught={key: one for key, one in memory.taught.items() if key not in withdrawn})
    fresh = {one.id: one for one in lessons if memory.taught.get(one.id, {}).get("label") != one.label}
    if not (fresh or withdrawn):
        raise PstnError("There is nothing new to learn. Name visits with pstn-review, or give --data other photos.")
    old.model.to(best_device())
    learned = read_features(old, with_some_held_out(list(fresh.values()))) if fresh else []
    old.model.cpu()
    held = [one for one in learned if one.lesson.is_held_out]
    taught = memory.taught | {one.lesson.id: _as_taught(one) for one in learned}
    model, recipe, statistics = old.model, old.model.recipe, memory.statistics(len(classes.names))

    usual = set[int]()

    def head_for(more: list[dict[str, Any]], scale: float | None) -> tuple[Head, float | None]:
        memory.add_taught(statistics, more)
        if recipe.has_closed_form_head:
            usual.update(one["label"] for one in more if one.get("is_usual"))
            return closed_form_head(statistics, recipe, memory, scale, usual)
        return fine_tuned_head(model.head, statistics, recipe), None

    held_ids = {one.lesson.id for one in held}
    trial, scale = head_for([one for key, one in taught.items() if key not in held_ids], None)
    new = replace(old, classes=tuple(classes.names), taxonomy=tuple(classes.taxonomy))
    new = _recalibrated(new, replace(memory, taught=taught), trial, statistics, held, wanted_precision)
    comparisons = list(compare(old, new, trial, memory, held))
    if recipe.refits:
        statistics.add(memory.validation_features.float(), memory.validation_labels)
    model.head, _ = head_for([taught[key] for key in sorted(held_ids)], scale)
    if usual:
        logger.info(
            "Most visits are of %d species that people confirmed, so the model gives those %d times the odds.",
            *(len(usual), USUAL_ODDS),
        )
    model.held_out_head = trial if recipe.refits else None
    new = replace(
        new, centres=new.centres and centres_from(model.head, statistics), memory=replace(memory, taught=taught)
    )
    _warn_of_refused(new)
    return Taught(_with_split(new, learned), new.classes[len(old.classes) :], comparisons, unreadable)


def check_out(source: Path, out: Path) -> None:
    refuse_as_checkpoint(out)
    if real_path(out) == real_path(source):
        raise PstnError(f"--out is {source} itself, and you may want to go back to it. Choose another name.")


def write(checkpoint: Checkpoint, out: Path) -> None:
    if out.exists():
        keep_beside(out, out)
    checkpoint.save(out)


def _as_taught(one: Learned) -> dict[str, Any]:
    return {"label": one.lesson.label, "features": one.features.half(), "is_usual": one.lesson.is_usual}


def _recalibrated(
    checkpoint: Checkpoint,
    memory: Memory,
    trial: Head,
    statistics: ClassStatistics,
    held: Sequence[Learned],
    wanted_precision: float | None,
) -> Checkpoint:
    """Fit as before, on the remembered views, the held-out lessons, and all that people called no moth."""
    before, kept = checkpoint.calibration, dict(memory.calibration)
    others = memory.taught_others()
    if not kept:
        logger.warning("This model was never calibrated, so it will give every crop a species. Run pstn-calibrate.")
        return checkpoint
    if others and not checkpoint.centres:
        logger.warning("A model that was calibrated with --keep 1 cannot learn what is no moth. Run pstn-calibrate.")
    elif others and not (before.backoff or wanted_precision):
        logger.warning(
            "A model that was calibrated with --keep alone cannot learn what is no moth. Pass --wanted-precision."
        )
    if others:
        _extend(kept, "not_moths", others)
    if moths_held := [one for one in held if one.lesson.label != NOT_A_MOTH]:
        _extend(kept, "poor", as_calibration_views(moths_held))
    centres = checkpoint.centres and centres_from(trial, statistics)
    tells_moths = centres and ("not_moths" in kept or knows_traps(checkpoint))
    moths = (
        moths_from(statistics, memory, DEEPEST_FEATURES * checkpoint.model.recipe.head_bands) if tells_moths else None
    )
    wanted = wanted_precision or (before.backoff.wanted_precision if before.backoff else None)
    shown = {kind: Views.recalled(own, trial, centres) for kind, own in kept.items()}
    checkpoint = replace(checkpoint, centres=centres, moths=moths)
    return fit_calibration(checkpoint, shown, Aim(before.keep, wanted))


def _warn_of_refused(checkpoint: Checkpoint) -> None:
    lessons = checkpoint.memory.taught_by_class() if checkpoint.memory else {}
    for label, features in lessons.items():
        if label != NOT_A_MOTH and checkpoint.moths and np.median(checkpoint.moths.oddness(features.numpy())) > 1:
            logger.warning(
                "Most of what was taught as %s is still called no moth. Teach more of it.", checkpoint.classes[label]
            )


def _extend(kept: dict[str, _Kept], kind: str, more: _Kept) -> None:
    kept[kind] = (
        {name: torch.cat([kept[kind][name], values]) for name, values in more.items()} if kind in kept else more
    )


def _with_split(checkpoint: Checkpoint, learned: Sequence[Learned]) -> Checkpoint:
    """Note what was taught, so that no score counts it as unseen."""
    split, photos = checkpoint.split, {one.lesson.id: one.lesson.label for one in learned if not one.lesson.night}
    noted = msgspec.structs.replace(
        split,
        train=tuple(dict.fromkeys([*split.train, *photos])),
        labels=split.labels | {key: checkpoint.classes[label] for key, label in photos.items() if label != NOT_A_MOTH},
        taught_visits=tuple(
            dict.fromkeys([*split.taught_visits, *(one.lesson.id for one in learned if one.lesson.night)])
        ),
    )
    return replace(checkpoint, split=noted)
