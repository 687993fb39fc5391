"""Lets a model read stored visits' crops again. Earlier readings are kept."""

from __future__ import annotations

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import ReadCrop, with_reading
from pstn.runtime.io.batching import batched
from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.mixtures import NamersByNight
from pstn.runtime.store.deriving.nights import catch_up
from pstn.runtime.store.deriving.visits import (
    IS_UNREAD,
    decode_model_name,
    model_name_of,
    pool_again,
    read_crops,
    visit_at,
)
from pstn.runtime.store.frames import key_of_frame
from pstn.runtime.store.models import Model, add_model, read_models
from pstn.runtime.store.readings import add_crop, add_reading
from pstn.runtime.store.recounting import recount_nights
from pstn.runtime.store.recutting import cut_again
from pstn.runtime.store.traps import OF_NIGHT, Night

logger = logging.getLogger(__name__)

_VISITS_PER_TRANSACTION = 50
_VISITS_PER_LOG_LINE = 1000

_TaxonAndRank = tuple[str | None, str | None]
_SuccessorOf = Callable[[Model], tuple[Classifier, Model]]


@dataclass
class Reidentified:
    """Counts of the visits that `reidentify` has been through."""

    visits: int = 0
    """Those that were named again. One that this model and list had named already is passed over."""
    changed: int = 0
    """Those of them that the last model had named otherwise."""
    unreadable: int = 0
    """Those whose crops are damaged. They keep their names."""


def reidentify(db: sqlite3.Connection, successor_of: _SuccessorOf) -> Reidentified:
    """Name every visit again. `successor_of` gives what is to name those that a stored model has named."""
    earlier: dict[int, _TaxonAndRank] = dict.fromkeys(_recount(db, successor_of), (None, None))
    outcome = Reidentified(visits=len(earlier))
    models = read_models(db)
    by_model = defaultdict(list)
    for row in db.execute("SELECT visit, model, top = '[]' AS is_unread FROM night_visits ORDER BY visit"):
        by_model[row["model"]].append(row)
    for key, visits in by_model.items():
        classifier, model = successor_of(models[key])
        due = [row["visit"] for row in visits if row["is_unread"] or not model.names_as(models[key])]
        for batch in batched(due, _VISITS_PER_TRANSACTION):
            earlier |= _reidentify_batch(db, batch, classifier, model, outcome)
    catch_up(db)  # Each night now learns from the new readings of those before it.
    outcome.changed = sum(_models_taxon(db, visit) != name for visit, name in earlier.items())
    return outcome


def read_visit_again(db: sqlite3.Connection, visit: int, classifier: Classifier, model: int) -> None:
    """Read one visit's crops with a model, and name the visit from them."""
    read = _read_crops(db, visit, classifier)
    with transaction(db):
        _add_readings(db, read, model, NamersByNight(db))


def complete_night(db: sqlite3.Connection, night: Night, classifier: Classifier, model: int) -> None:
    """Give a crop and a name to each visit that lacks one, as a part that late frames have split off may."""
    for row in db.execute(f"SELECT visit, by_model FROM night_visits WHERE {OF_NIGHT}", night).fetchall():
        name = decode_model_name(row["by_model"])
        if not (name.crops and name.prediction.top):
            read_visit_again(db, row["visit"], classifier, model)
    catch_up(db)


def complete_trap(db: sqlite3.Connection, trap: int, classifier: Classifier, model: int) -> None:
    """Name the visits that no model has read, as a correction or a run that was killed may leave them."""
    for visit in rows.column_of(db, f"SELECT visit FROM night_visits WHERE trap = ? AND {IS_UNREAD}", trap):
        read_visit_again(db, visit, classifier, model)
    catch_up(db)


def _recount(db: sqlite3.Connection, successor_of: _SuccessorOf) -> set[int]:
    """Count the nights again that were recorded without a model. Return the visits that are thereby named."""
    named = set()
    for key, stored in read_models(db).items():
        if stored.is_none:
            named |= recount_nights(db, key, *successor_of(stored))
    return named


def _reidentify_batch(
    db: sqlite3.Connection, visits: Sequence[int], classifier: Classifier, model: Model, outcome: Reidentified
) -> dict[int, _TaxonAndRank]:
    """Name some visits again in one transaction. Return what the last model had stated of each that was named."""
    earlier = {}
    read = {}
    for visit in visits:  # Outside the transaction, which would hold up a reviewer.
        try:
            read[visit] = _read_crops(db, visit, classifier)
        except (OSError, rows.DamagedError) as error:
            logger.warning("Visit %d keeps its name, since its crop is damaged: %s.", visit, error)
            outcome.unreadable += 1
    with transaction(db):
        key = add_model(db, model)
        namers = NamersByNight(db)
        for visit, crops in read.items():
            before = _models_taxon(db, visit)
            _add_readings(db, crops, key, namers)
            if not (crops and before):
                continue
            earlier[visit] = before
            outcome.visits += 1
            if outcome.visits % _VISITS_PER_LOG_LINE == 0:
                logger.info("Named %d visits.", outcome.visits)
    return earlier


def _models_taxon(db: sqlite3.Connection, visit: int) -> _TaxonAndRank | None:
    name = model_name_of(db, visit)
    return (name.prediction.taxon, name.prediction.rank) if name else None


def _read_crops(db: sqlite3.Connection, visit: int, classifier: Classifier) -> list[ReadCrop]:
    crops = [crop for crop in read_crops(db, visit) if crop.worth]
    if not crops:
        return _read_from_file(db, visit, classifier)
    readings = classifier.read((crop.pixels() for crop in crops), (crop.side for crop in crops))
    return [with_reading(crop, reading, classifier) for crop, reading in zip(crops, readings, strict=True)]


def _read_from_file(db: sqlite3.Connection, visit: int, classifier: Classifier) -> list[ReadCrop]:
    """Read a visit that has no crop from its frame's own pixels, so that it gets the name that a run would give."""
    cut = cut_again(db, visit, classifier.input_size)
    if cut is None:
        logger.warning("Visit %d has no picture to be named by, since its file is gone.", visit)
        return []
    reading = next(classifier.read([cut.pixels]))
    crop = replace(cut.crop, length_mm=cut.length_mm(reading.angle))
    return [with_reading(crop, reading, classifier)]


def _add_readings(db: sqlite3.Connection, read: Sequence[ReadCrop], model: int, namers: NamersByNight) -> None:
    """Add readings, and name the visits that their detections are now in. A person may have just split the visit."""
    visits = set()
    latest_sequence = 0
    for crop, _ in read:
        if visit := visit_at(db, (crop.frame, crop.number)):
            visits.add(visit)
    for visit in visits:
        if name := model_name_of(db, visit):
            latest_sequence = max(latest_sequence, name.sequence)
    sequence = rows.next_sequence(latest_sequence)
    for crop, view in read:
        key = key_of_frame(db, crop.frame)
        add_crop(db, key, crop)
        add_reading(db, key, crop, view, model, sequence)
    for visit in visits:
        pool_again(db, visit, namers)
