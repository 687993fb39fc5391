"""Teaching from start to end. A trial head is judged on held-out lessons, and the one that is written learns all."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pstn.calibration.centres import centres_from
from pstn.calibration.cross_validation import closed_form_head, cross_validate
from pstn.calibration.fitting import Calibrated, fit_calibration
from pstn.calibration.scores import Scores
from pstn.calibration.support import Support
from pstn.calibration.teaching.features import Learned, as_calibration_views, read_features
from pstn.calibration.teaching.heads import fine_tuned_head
from pstn.calibration.teaching.judging import Check, check_held_out, check_own_photos
from pstn.calibration.teaching.lessons import Classes, photo_lessons, visit_lessons, with_some_held_out
from pstn.calibration.views import Views, read_drawn, taught_not_moths, validation_views
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.replacing import replacing_file
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import WANTED_PRECISION
from pstn.train.data.taxonomy import read_taxonomy
from pstn.train.device import best_device
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.fitting.run_folder import keep_beside, refuse_as_checkpoint
from pstn.train.memory import NOT_A_MOTH, Memory
from pstn.train.model.network import Head

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Taught:
    checkpoint: Checkpoint
    new_classes: tuple[str, ...]
    checks: list[Check]
    support: Support | None
    """None for a model that was never calibrated."""
    loses_its_names: bool
    """True if the old model stated names, and the held-out views do not support any of the new one's."""
    unreadable: list[str]


@dataclass(frozen=True)
class _Fit:
    """A head for some lessons, and its answers to views of insects that it has not learned."""

    head: Head
    statistics: ClassStatistics
    scores: Scores
    scale: float


def teach(
    source: Path,
    databases: Sequence[Path],
    folders: Sequence[Path],
    table: Path | None,
    wanted_precision: float | None,
    insisted: Sequence[str] = (),
) -> Taught:
    """`insisted` are names from review that become classes though they are on no checklist."""
    old = Checkpoint.load(source)
    if old.memory is None:
        raise PstnError(
            f"{source} does not hold what teaching needs. Add it once, with the photos that it was trained on: "
            f"pstn-calibrate --checkpoint {source} --data PHOTOS --teachable"
        )
    classes, unreadable = Classes(old, read_taxonomy(table) if table else None), list[str]()
    learned, memory = _read_lessons(old, old.memory, classes, databases, folders, unreadable, insisted)
    held = [one for one in learned if one.lesson.is_held_out]
    held_ids = {one.lesson.id for one in held}
    trial_memory = replace(memory, taught={key: one for key, one in memory.taught.items() if key not in held_ids})

    kept = Views(**old.calibration_views) if old.calibration_views else validation_views(memory, old.model.recipe)
    if old.calibration_views and not kept.is_kind("drawn").any():
        kept = Views.join([kept, read_drawn(old.eager(), len(kept))])
    own = kept.select(~kept.is_not_moth())
    held_moths = [as_calibration_views([one]) for one in held if one.lesson.label != NOT_A_MOTH]
    views = Views.join([kept, *taught_not_moths(memory), *held_moths])
    trial = _fit_trial(old, trial_memory, len(classes.names), views)

    new = on_trial = replace(old, classes=tuple(classes.names), taxonomy=tuple(classes.taxonomy))
    support = None
    if old.calibration_views:
        new = replace(new, calibration_views=vars(kept))
        naming = old.calibration.naming
        wanted = wanted_precision or (naming and naming.wanted_precision) or WANTED_PRECISION
        # The checks score the held-out lessons, so these may not fit the thresholds that are checked.
        on_trial = _calibrated(new, trial_memory, trial, ~views.shows(held_ids), wanted).checkpoint
        calibrated = _calibrated(new, memory, trial, np.ones(len(views), bool), wanted)
        calibrated.log_temperature()
        new, support = calibrated.checkpoint, calibrated.support
    else:
        logger.warning("This model keeps no views from a calibration, so it gets no new one. Run pstn-calibrate.")

    is_own = views.shows(set(own.insects)) & ~views.is_not_moth()
    checks = [
        *check_held_out(old, on_trial, trial.head, held),
        check_own_photos(_old_scores(old, old.memory, own), trial.scores.select(is_own)),
    ]
    new = _with_all_lessons(new, memory, trial, held_ids)
    return Taught(
        checkpoint=_with_split(new, learned),
        new_classes=new.classes[len(old.classes) :],
        checks=checks,
        support=support,
        loses_its_names=old.calibration.states_names and not new.calibration.states_names,
        unreadable=unreadable,
    )


def check_out(source: Path, out: Path) -> None:
    refuse_as_checkpoint(out)
    if real_path(out) == real_path(source):
        raise PstnError(f"--out is {source} itself, and you may want to go back to it. Choose another name.")


def write(checkpoint: Checkpoint, out: Path) -> None:
    """Move an earlier `out` aside only once the new one is whole on the disk."""
    with replacing_file(out) as draft:
        checkpoint.save(draft)
        if out.exists():
            keep_beside(out, out)


def _read_lessons(
    old: Checkpoint,
    memory: Memory,
    classes: Classes,
    databases: Sequence[Path],
    folders: Sequence[Path],
    unreadable: list[str],
    insisted: Sequence[str],
) -> tuple[list[Learned], Memory]:
    """Give the new lessons with their features, and the memory as it is with them."""
    old.model.to(best_device())
    lessons = [lesson for root in folders for lesson in photo_lessons(root, classes, old, unreadable)]
    withdrawn = set[str]()
    lessons += [lesson for db in databases for lesson in visit_lessons(db, classes, old, withdrawn, insisted)]
    taught = {key: one for key, one in memory.taught.items() if key not in withdrawn}
    fresh = {one.id: one for one in lessons if taught.get(one.id, {}).get("label") != one.label}
    if not (fresh or withdrawn):
        raise PstnError("There is nothing new to learn. Name visits with pstn-review, or give --data other photos.")
    learned = read_features(old, with_some_held_out(list(fresh.values()))) if fresh else []
    old.model.cpu()
    taught |= {one.lesson.id: _as_taught(one) for one in learned}
    return learned, replace(memory, taught=taught)


def _as_taught(one: Learned) -> dict[str, Any]:
    return {"label": one.lesson.label, "features": one.features.half()}


def _fit_trial(old: Checkpoint, memory: Memory, classes: int, views: Views) -> _Fit:
    recipe, statistics = old.model.recipe, memory.statistics_with_lessons(classes)
    if recipe.has_closed_form_head:
        scores, scale = cross_validate(views, statistics, memory, recipe)
        head = closed_form_head(statistics, recipe, scale)
        return _Fit(head, statistics, scores, scale)
    head = fine_tuned_head(old.model.head, statistics, recipe)
    return _Fit(head, statistics, Scores.of(views, head, centres_from(head, statistics)), scale=1.0)


def _old_scores(old: Checkpoint, memory: Memory, views: Views) -> Scores:
    """Answer views of the model's own photos as it was before."""
    recipe, statistics = old.model.recipe, memory.statistics_with_lessons(len(old.classes))
    if recipe.has_closed_form_head:
        return cross_validate(views, statistics, memory, recipe).scores
    return Scores.of(views, old.model.head, centres_from(old.model.head, statistics))


def _calibrated(
    checkpoint: Checkpoint, memory: Memory, trial: _Fit, rows: NDArray[np.bool_], wanted_precision: float
) -> Calibrated:
    """Calibrate the trial head on those rows of its views. What counts as a moth is widened by `memory`'s lessons."""
    naming = checkpoint.calibration.naming
    by_strangers = naming.by_strangers if naming else 0.0
    checkpoint = replace(checkpoint, centres=centres_from(trial.head, trial.statistics), memory=memory)
    return fit_calibration(checkpoint, trial.scores.select(rows), wanted_precision, by_strangers)


def _with_all_lessons(checkpoint: Checkpoint, memory: Memory, trial: _Fit, held_ids: set[str]) -> Checkpoint:
    """Give the model a head that has learned the held-out lessons too. This adds them to the trial's statistics."""
    model, recipe, statistics = checkpoint.model, checkpoint.model.recipe, trial.statistics
    memory.add_taught(statistics, [memory.taught[key] for key in sorted(held_ids)])
    if recipe.refits:
        statistics.add(*memory.validation_rows())
        model.held_out_head = trial.head
    if recipe.has_closed_form_head:
        model.head = closed_form_head(statistics, recipe, trial.scale)
    else:
        model.head = fine_tuned_head(model.head, statistics, recipe)
    centres = centres_from(model.head, statistics) if checkpoint.centres else None
    return replace(checkpoint, centres=centres, memory=memory)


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
