"""Naming stored visits again from their crops. Their earlier names are kept."""

from __future__ import annotations

import logging
import sqlite3
from dataclasses import dataclass, replace

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import KeptCrop, choose_crops, evidence_from
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.io.batching import batched
from pstn.runtime.store.database import transaction
from pstn.runtime.store.rows import DamagedError
from pstn.runtime.store.schema import LATEST_OF_A_MODEL
from pstn.runtime.store.visits import identify, read_crops, replace_crops, stated

logger = logging.getLogger(__name__)

_VISITS_PER_TRANSACTION, _VISITS_PER_LINE = 50, 1000
_NAMED_BY_ANOTHER_MODEL = f"""
SELECT v.id, i.label, i.taxon, i.rank FROM trap_visits AS v
JOIN identifications AS i ON i.id = {LATEST_OF_A_MODEL.format(visit="v.id")}
WHERE v.joined_to IS NULL AND (i.model != ? OR i.decision NOT NULL) ORDER BY v.id
"""


@dataclass(frozen=True)
class Reidentified:
    visits: int
    """Those that were named again. One that this model and list had named already is passed over."""
    changed: int
    """Those of them that the last model had named otherwise."""
    unreadable: int
    """Those whose crops are damaged. They keep their names."""


def reidentify(db: sqlite3.Connection, classifier: Classifier, model: int) -> Reidentified:
    due = db.execute(_NAMED_BY_ANOTHER_MODEL, [model]).fetchall()
    done = changed = unreadable = 0
    for batch in batched(due, _VISITS_PER_TRANSACTION):
        named = []
        for visit, *before in batch:  # Outside the transaction, which would hold up a reviewer.
            try:
                named.append((visit, before, crops := read_crops(db, visit), *_classified(crops, classifier)))
            except (OSError, DamagedError) as error:
                logger.warning("Visit %d keeps its name, since its crop is damaged: %s.", visit, error)
                unreadable += 1
        with transaction(db):
            for visit, before, crops, name, kept in named:
                if (latest := read_crops(db, visit)) != crops:  # A person has just split it.
                    name, kept = _classified(latest, classifier)
                identify(db, visit, name, model)
                replace_crops(db, visit, kept)
                done, changed = done + 1, changed + ((name.taxon, name.rank) != stated(*before))
                if done % _VISITS_PER_LINE == 0:
                    logger.info("Named %d of %d visits.", done, len(due))
    with transaction(db):
        # Open visits take their evidence from their crops when the night goes on.
        db.execute("DELETE FROM progress WHERE part = 'looks' AND ?", [done])
    return Reidentified(done, changed, unreadable)


def name_from_crops(
    db: sqlite3.Connection, visit: int, crops: list[KeptCrop], classifier: Classifier, model: int
) -> None:
    """Identify a visit by these crops, and keep the best of them as its own."""
    name, kept = _classified(crops, classifier)
    identify(db, visit, name, model)
    replace_crops(db, visit, kept)


def _classified(crops: list[KeptCrop], classifier: Classifier) -> tuple[Prediction, list[KeptCrop]]:
    evidence, read = evidence_from(crops, classifier)
    name = classifier.name(evidence.reading())
    if not any(crop.worth for crop in crops):
        name = replace(name, label=None, taxon=None, rank=None, is_moth=None)
    return name, choose_crops(read, name.top[0].label)
