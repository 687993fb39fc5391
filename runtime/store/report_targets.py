"""Finds which taxa could be named in each night, so that a report states a zero only for those."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from functools import reduce
from operator import and_, or_

from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import RANKS, SPECIES_LEVEL, Taxon
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.store.models import Model
from pstn.runtime.store.traps import parse_night

TrapNight = tuple[str, date | None]
"""A trap's name and a night's date."""

_MODELS_OF_VISITS = """SELECT DISTINCT name AS trap, night, model FROM night_visits JOIN traps ON id = trap
WHERE person IS NULL"""
_MODELS_OF_FRAMES = """SELECT DISTINCT name AS trap, night, model FROM placed_frames AS f
JOIN traps ON traps.id = f.trap JOIN settings ON settings.key = f.settings"""


def target_taxa(
    db: sqlite3.Connection, models: Mapping[int, Model], authority: NameResolver
) -> dict[TrapNight, frozenset[Taxon]]:
    """Return the classes that were looked for in each night, under their accepted names.

    They are those that every model has which named a visit then, or else every model which saw a frame.
    """
    targets_of = {key: _targets_of(model, authority) for key, model in models.items()}
    models_of_night = _models_by_night(db, _MODELS_OF_FRAMES) | _models_by_night(db, _MODELS_OF_VISITS)
    targets = {}
    for night, keys in models_of_night.items():
        # A night of one model shares that model's set, since a copy for each night would fill the memory.
        targets[night] = reduce(and_, (targets_of[key] for key in keys))
    return targets


def unnameable_taxa(
    db: sqlite3.Connection, models: Mapping[int, Model], authority: NameResolver, reported: Mapping[str, Taxon]
) -> dict[TrapNight, frozenset[str]]:
    """Return for each night the reported species, aggregates and orders that a model which named a visit lacked.

    `reported` is by heading, and the result has headings.
    """
    judged = {heading: taxon for heading, taxon in reported.items() if taxon.rank in (*SPECIES_LEVEL, "order")}
    lacking = {}
    for key, model in models.items():
        nameable = _nameable_by(model, authority)
        lacking[key] = frozenset(heading for heading, taxon in judged.items() if taxon not in nameable)
    if not any(lacking.values()):
        return {}
    unnameable = {}
    for night, keys in _models_by_night(db, _MODELS_OF_VISITS).items():
        unnameable[night] = reduce(or_, (lacking[key] for key in keys))
    return unnameable


def _models_by_night(db: sqlite3.Connection, query: str) -> dict[TrapNight, list[int]]:
    found = defaultdict(list)
    for row in db.execute(query):
        found[row["trap"], parse_night(row["night"])].append(row["model"])
    return found


def _allowed_lineages(model: Model, authority: NameResolver) -> list[Lineage]:
    """List the lineages of the classes that a model's species list allowed."""
    lineages = authority.corrected(model.lineages)
    return [lineages[label] for label in model.species or model.classes]


def _targets_of(model: Model, authority: NameResolver) -> frozenset[Taxon]:
    if model.calibration and model.calibration.is_missing:  # Such a model states no name at a trap.
        return frozenset()
    return frozenset(authority.accepted(lineage.finest) for lineage in _allowed_lineages(model, authority))


def _nameable_by(model: Model, authority: NameResolver) -> set[Taxon]:
    """Return the accepted name of each allowed class, and of each taxon that holds one."""
    nameable = set()
    for lineage in _allowed_lineages(model, authority):
        for rank in RANKS:
            if name := lineage.at(rank):
                nameable.add(authority.accepted(Taxon(name, rank)))
    return nameable
