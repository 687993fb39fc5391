"""Teaching from start to end.

A trial head learns all examples but the held-out ones, and is checked on those. The head that is written learns all.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pstn.calibration.centres import centres_from
from pstn.calibration.cross_validation import closed_form_head, cross_validate
from pstn.calibration.fitting import Calibrated, fit_calibration
from pstn.calibration.scores import Scores
from pstn.calibration.support import Support
from pstn.calibration.teaching.checks import Check, check_held_out, check_own_photos
from pstn.calibration.teaching.classes import Classes
from pstn.calibration.teaching.examples import Example, ExampleCollector, with_some_held_out
from pstn.calibration.teaching.features import ExampleFeatures, as_calibration_views, extract_features
from pstn.calibration.teaching.heads import fine_tuned_head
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
from pstn.train.model.network import Head
from pstn.train.stored_features import NOT_A_MOTH, StoredFeatures

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TeachingResult:
    """A taught model, and the evidence on whether it should be written."""

    checkpoint: Checkpoint
    new_classes: tuple[str, ...]
    checks: list[Check]
    support: Support | None
    """None for a model that was never calibrated."""
    loses_its_names: bool
    """True if the old model stated names, and the held-out views do not support any of the new one's."""
    unreadable: list[Path]


@dataclass(frozen=True)
class _Trial:
    """The head that lacks the held-out examples, and its answers to views of insects that it has not learned."""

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
) -> TeachingResult:
    """Teach the checkpoint at `source` from reviewed visits and folders of photos. Nothing is written.

    `insisted` are names from review that become classes though they are on no checklist.
    """
    old = Checkpoint.load(source)
    if old.stored_features is None:
        raise PstnError(
            f"{source} does not hold what teaching needs. Add it once, with the photos that it was trained on: "
            f"pstn-calibrate --checkpoint {source} --data PHOTOS --teachable"
        )
    classes = Classes(old, read_taxonomy(table) if table else None)
    collector = ExampleCollector(old, classes)
    old.model.to(best_device())
    for root in folders:
        collector.add_photos(root)
    for db in databases:
        collector.add_visits(db, insisted)
    extracted = _extract_new_examples(old, old.stored_features, collector)
    old.model.cpu()

    held_out = [one for one in extracted if one.example.is_held_out]
    held_out_ids = {one.example.id for one in held_out}
    stored = _with_examples(_without_examples(old.stored_features, collector.withdrawn), extracted)
    stored_for_trial = _without_examples(stored, held_out_ids)

    old_views = _calibration_views(old, old.stored_features)
    held_out_moths = [as_calibration_views([one]) for one in held_out if one.example.label != NOT_A_MOTH]
    views = Views.join([old_views, *taught_not_moths(stored), *held_out_moths])
    trial = _fit_trial(old, stored_for_trial, len(classes.names), views)

    new = replace(old, classes=tuple(classes.names), taxonomy=tuple(classes.taxonomy))
    on_trial = new
    support = None
    if old.calibration_views:
        new = replace(new, calibration_views=vars(old_views))
        wanted = wanted_precision or _calibrated_precision(old)
        # The checks score the held-out examples, so these may not fit the thresholds that are checked.
        without_held_out = trial.scores.select(~views.shows(held_out_ids))
        on_trial = _calibrate(new, stored_for_trial, trial, without_held_out, wanted).checkpoint
        calibrated = _calibrate(new, stored, trial, trial.scores, wanted)
        calibrated.log_temperature()
        new = calibrated.checkpoint
        support = calibrated.support
    else:
        logger.warning("This model keeps no views from a calibration, so it gets no new one. Run pstn-calibrate.")

    own_views = old_views.select(~old_views.is_not_moth())
    is_own = views.shows(set(own_views.insects)) & ~views.is_not_moth()
    checks = list(check_held_out(old, on_trial, trial.head, held_out))
    checks.append(check_own_photos(_old_scores(old, old.stored_features, own_views), trial.scores.select(is_own)))

    new = _with_final_head(new, stored, trial, held_out_ids)
    return TeachingResult(
        checkpoint=_with_examples_in_split(new, [one.example for one in extracted]),
        new_classes=new.classes[len(old.classes) :],
        checks=checks,
        support=support,
        loses_its_names=old.calibration.states_names and not new.calibration.states_names,
        unreadable=collector.unreadable,
    )


def check_out_path(source: Path, out: Path) -> None:
    """Refuse an --out that cannot be a checkpoint, or that would replace the model that is taught."""
    refuse_as_checkpoint(out)
    if real_path(out) == real_path(source):
        raise PstnError(f"--out is {source} itself, and you may want to go back to it. Choose another name.")


def write(checkpoint: Checkpoint, out: Path) -> None:
    """Write the checkpoint. An earlier `out` is moved aside, once the new one is whole on the disk."""
    with replacing_file(out) as draft:
        checkpoint.save(draft)
        if out.exists():
            keep_beside(out, out)


def _extract_new_examples(
    old: Checkpoint, stored: StoredFeatures, collector: ExampleCollector
) -> list[ExampleFeatures]:
    """Extract the features of the examples that the model has not yet learned under their present labels."""
    still_taught = _without_examples(stored, collector.withdrawn).taught
    new = {}
    for example in collector.examples:
        if example.id not in still_taught or still_taught[example.id]["label"] != example.label:
            new[example.id] = example
    if new:
        return extract_features(old, with_some_held_out(list(new.values())))
    if not collector.withdrawn:
        raise PstnError("There is nothing new to learn. Name visits with pstn-review, or give --data other photos.")
    return []


def _with_examples(stored: StoredFeatures, extracted: Sequence[ExampleFeatures]) -> StoredFeatures:
    added = {one.example.id: {"label": one.example.label, "features": one.features.half()} for one in extracted}
    return replace(stored, taught=stored.taught | added)


def _without_examples(stored: StoredFeatures, ids: set[str]) -> StoredFeatures:
    return replace(stored, taught={key: one for key, one in stored.taught.items() if key not in ids})


def _calibration_views(old: Checkpoint, stored: StoredFeatures) -> Views:
    """Return the views that calibrated the model, or those of its validation photos if it was never calibrated."""
    if not old.calibration_views:
        return validation_views(stored, old.model.recipe)
    views = Views(**old.calibration_views)
    if views.is_kind("drawn").any():
        return views
    return Views.join([views, read_drawn(old.eager(), len(views))])


def _calibrated_precision(checkpoint: Checkpoint) -> float:
    naming = checkpoint.calibration.naming
    if naming and naming.wanted_precision:
        return naming.wanted_precision
    return WANTED_PRECISION


def _fit_trial(old: Checkpoint, stored: StoredFeatures, classes: int, views: Views) -> _Trial:
    recipe = old.model.recipe
    statistics = stored.statistics_with_taught(classes)
    if recipe.has_closed_form_head:
        scores, scale = cross_validate(views, statistics, stored, recipe)
        head = closed_form_head(statistics, recipe, scale)
    else:
        scale = 1.0
        head = fine_tuned_head(old.model.head, statistics, recipe)
        scores = Scores.of(views, head, centres_from(head, statistics))
    return _Trial(head, statistics, scores, scale)


def _old_scores(old: Checkpoint, stored: StoredFeatures, views: Views) -> Scores:
    """Answer views of the model's own photos as the model did before this teaching."""
    recipe = old.model.recipe
    statistics = stored.statistics_with_taught(len(old.classes))
    if recipe.has_closed_form_head:
        return cross_validate(views, statistics, stored, recipe).scores
    return Scores.of(views, old.model.head, centres_from(old.model.head, statistics))


def _calibrate(
    checkpoint: Checkpoint, stored: StoredFeatures, trial: _Trial, scores: Scores, wanted_precision: float
) -> Calibrated:
    """Calibrate the trial head on some of its scores. The examples in `stored` widen what counts as a moth."""
    naming = checkpoint.calibration.naming
    by_strangers = naming.by_strangers if naming else 0.0
    checkpoint = replace(checkpoint, centres=centres_from(trial.head, trial.statistics), stored_features=stored)
    return fit_calibration(checkpoint, scores, wanted_precision, by_strangers)


def _with_final_head(
    checkpoint: Checkpoint, stored: StoredFeatures, trial: _Trial, held_out_ids: set[str]
) -> Checkpoint:
    """Give the model a head that has learned the held-out examples too. This adds them to the trial's statistics."""
    model = checkpoint.model
    recipe = model.recipe
    statistics = trial.statistics
    stored.add_taught(statistics, [stored.taught[key] for key in sorted(held_out_ids)])
    if recipe.refits:
        statistics.add(*stored.validation_rows())
        model.held_out_head = trial.head
    if recipe.has_closed_form_head:
        model.head = closed_form_head(statistics, recipe, trial.scale)
    else:
        model.head = fine_tuned_head(model.head, statistics, recipe)
    centres = centres_from(model.head, statistics) if checkpoint.centres else None
    return replace(checkpoint, centres=centres, stored_features=stored)


def _with_examples_in_split(checkpoint: Checkpoint, examples: Sequence[Example]) -> Checkpoint:
    """Add the examples to the model's split, so that no score counts them as unseen."""
    split = checkpoint.split
    visits = [example.id for example in examples if example.is_visit]
    photos = [example for example in examples if not example.is_visit]
    labels = {photo.id: checkpoint.classes[photo.label] for photo in photos if photo.label != NOT_A_MOTH}
    extended = msgspec.structs.replace(
        split,
        train=_without_repeats([*split.train, *(photo.id for photo in photos)]),
        labels=split.labels | labels,
        taught_visits=_without_repeats([*split.taught_visits, *visits]),
    )
    return replace(checkpoint, split=extended)


def _without_repeats(ids: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(ids))
