"""Stores the models and the settings that frames were read with."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.stored_calibration import with_present_calibration
from pstn.runtime.classification.naming import Namer
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.traits import Traits
from pstn.runtime.settings import NO_MODEL, TrapSettings
from pstn.runtime.store import rows


class Model(msgspec.Struct, frozen=True):
    """A bundle with a species list: all that is needed to name a visit from its readings."""

    digest: str
    """Names the weights and the noise, whatever the bundle's path or precision."""
    name: str
    """For people: the bundle's folder, method and backbone."""
    classes: tuple[str, ...]
    species: tuple[str, ...] | None
    """The classes that the species list allowed."""
    taxonomy: tuple[Lineage, ...] = ()
    """For each class, if the bundle has one."""
    species_list: str | None = None
    """The list's text, so that it can be applied to another model."""
    traits: dict[str, Traits] = {}
    """The lengths and the flight months that the list gives, by class."""
    calibration: Calibration | None = None
    """None for a model that is known only by the names that it gave."""

    @property
    def is_none(self) -> bool:
        """True for what stands for `--model none`."""
        return self.digest == NO_MODEL

    @property
    def lineages(self) -> dict[str, Lineage]:
        """The lineage of each class, from the taxonomy or else from the class's name."""
        taxonomy = self.taxonomy or [Lineage.from_name(label) for label in self.classes]
        return dict(zip(self.classes, taxonomy, strict=True))

    def names_as(self, other: Model) -> bool:
        """Say whether two models have the same weights and species list, so that naming again would change nothing."""
        return (self.digest, self.classes, self.species) == (other.digest, other.classes, other.species)


@dataclass(frozen=True)
class RunSettings:
    """What decides a frame's time, what is found in it, and how that is named."""

    model: Model
    trap: TrapSettings
    detector: str | None = None
    """The digest of a learned one. None for the sheet detector."""

    def changes_from(self, before: RunSettings) -> list[str]:
        """List how these settings differ from earlier ones, in words."""
        changes = []
        if self.model.digest != before.model.digest:
            changes.append(f"another model, {self.model.name}")
        if self.model.species != before.model.species:
            changes.append(f"a list of {len(self.model.species)} species" if self.model.species else "no species list")
        if self.detector != before.detector:
            changes.append(f"the learned detector {self.detector}" if self.detector else "the sheet detector")
        if self.trap.region != before.trap.region:
            changes.append("--region " + ",".join(f"{side:g}" for side in self.trap.region))
        width = self.trap.sheet_width_mm
        if width != before.trap.sheet_width_mm:
            changes.append(f"--sheet-width-mm {width:g}" if width else "no sheet width")
        for name in ("timezone", "min_size", "time_from", "video_clock"):
            value = getattr(self.trap, name)
            if value != getattr(before.trap, name):
                changes.append(f"--{name.replace('_', '-')} {value}")
        return changes


def add_model(db: sqlite3.Connection, model: Model) -> int:
    """Add a model unless it is there. Return its key, which does not depend on what its bundle's folder is called."""
    nameless = msgspec.structs.replace(model, name="")
    for key, stored in read_models(db).items():  # An older format's calibration was written otherwise.
        if msgspec.structs.replace(stored, name="") == nameless:
            return key
    key = rows.key_of(nameless)
    rows.add(db, "models", key=key, json=rows.as_json(model))
    return key


def add_settings(db: sqlite3.Connection, settings: RunSettings) -> int:
    """Add a run's settings and its model unless they are there, and return the settings' key."""
    model = add_model(db, settings.model)
    # The model has the species list, the detector has a column, and --exclude changes no frame.
    flags = msgspec.structs.replace(settings.trap, species=None, exclude=(), detector="auto")
    key = rows.key_of(model, flags, settings.detector)
    rows.add(db, "settings", key=key, model=model, json=rows.as_json(flags), detector=settings.detector)
    return key


def read_models(db: sqlite3.Connection) -> dict[int, Model]:
    """Return the stored models by key, the latest last."""
    return {row["key"]: _decode_model(row["json"]) for row in rows.select(db, "models", "1 ORDER BY id")}


def read_settings(db: sqlite3.Connection) -> dict[int, RunSettings]:
    """Return each set of settings that a run has used, by key."""
    models = read_models(db)
    return {
        row["key"]: RunSettings(
            model=models[row["model"]],
            trap=msgspec.json.decode(row["json"], type=TrapSettings),
            detector=row["detector"],
        )
        for row in rows.select(db, "settings")
    }


def add_checklist(db: sqlite3.Connection, text: str) -> None:
    """Store a checklist as the latest that people reviewed with, unless it is that already."""
    latest = rows.first(db, "checklists", "1 ORDER BY sequence DESC, key DESC")
    if latest is None or latest["text"] != text:
        sequence = rows.next_sequence(latest["sequence"] if latest else None)
        rows.add(db, "checklists", key=rows.key_of(text, sequence), sequence=sequence, text=text)


def read_checklists(db: sqlite3.Connection) -> list[str]:
    """Return the text of each species list that a model ran with, and then of each that people reviewed with."""
    of_models = [model.species_list for model in read_models(db).values() if model.species_list]
    of_reviews = [row["text"] for row in rows.select(db, "checklists", "1 ORDER BY sequence, key")]
    latest_first = dict.fromkeys(reversed(of_models + of_reviews))  # A list that was used twice counts as the later.
    return list(reversed(latest_first))


def namer_of(db: sqlite3.Connection, key: int) -> Namer:
    """Return a model's namer, for the mixture that calibration assumes."""
    row = rows.one(db, "models", "key = ?", key)
    return _build_namer(row["json"])


@lru_cache(16)
def _decode_model(stored: str) -> Model:
    return msgspec.convert(with_present_calibration(msgspec.json.decode(stored)), Model)


@lru_cache(16)
def _build_namer(stored: str) -> Namer:
    model = _decode_model(stored)
    allowed = {name: model.traits.get(name, Traits()) for name in model.species or ()}
    return Namer(model.classes, list(model.lineages.values()), model.calibration or Calibration(), allowed)
