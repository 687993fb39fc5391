"""The traps, models and settings that a database's frames were taken with."""

from __future__ import annotations

import logging
import sqlite3
import uuid
from dataclasses import dataclass, fields

import msgspec

from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.detection.base import Box
from pstn.runtime.store import rows

logger = logging.getLogger(__name__)

CAMERA_TRAP = "camera"
"""The trap of a camera that nobody named."""
_VISIT_IDS = uuid.UUID("5d0c1f0e-6f0b-4c55-9a51-7073746e0002")


@dataclass(frozen=True)
class Trap:
    id: int
    name: str
    timezone: str
    is_named: bool
    latitude: float | None = None
    longitude: float | None = None


@dataclass(frozen=True)
class Model:
    digest: str
    """Names the weights and the noise, whatever the bundle's path or precision."""
    name: str
    """For people: the bundle's folder, method and backbone."""
    classes: tuple[str, ...]
    species: tuple[str, ...] | None
    """The classes that the species list allowed."""
    taxonomy: tuple[Lineage, ...] = ()
    """For each class, if the bundle has one."""

    @property
    def lineages(self) -> dict[str, Lineage]:
        """By class."""
        return dict(zip(self.classes, self.taxonomy or map(Lineage.from_name, self.classes), strict=True))


@dataclass(frozen=True)
class Settings:
    """What decides a frame's time, what is found in it, and how that is named."""

    model: Model
    timezone: str
    region: Box
    min_size: float
    time_from: str
    video_clock: str
    sheet_width_mm: float | None = None
    detector: str | None = None
    """The digest of a learned one. None for the sheet detector."""

    def changes_from(self, before: Settings) -> list[str]:
        """In words."""
        changes = []
        if self.model.digest != before.model.digest:
            changes.append(f"another model, {self.model.name}")
        if self.model.species != before.model.species:
            changes.append(f"a list of {len(self.model.species)} species" if self.model.species else "no species list")
        if self.detector != before.detector:
            changes.append(f"the learned detector {self.detector}" if self.detector else "the sheet detector")
        if self.region != before.region:
            changes.append("--region " + ",".join(f"{side:g}" for side in self.region))
        if self.sheet_width_mm != before.sheet_width_mm:
            changes.append(f"--sheet-width-mm {self.sheet_width_mm:g}" if self.sheet_width_mm else "no sheet width")
        flags = ("timezone", "min_size", "time_from", "video_clock")
        return changes + [
            f"--{f.replace('_', '-')} {getattr(self, f)}" for f in flags if getattr(self, f) != getattr(before, f)
        ]


def visit_uid(trap: str, frame: str, box: Box) -> str:
    """Derive a visit's id from where and when it was first seen, so that reading a card again gives the same."""
    return str(uuid.uuid5(_VISIT_IDS, f"{trap}|{frame}|{box.x:.2f},{box.y:.2f},{box.width:.2f},{box.height:.2f}"))


def read_traps(db: sqlite3.Connection) -> dict[str, Trap]:
    """Those that have frames."""
    found = rows.select(db, "traps", "EXISTS (SELECT 1 FROM trap_frames WHERE trap = traps.id) ORDER BY name")
    return {row["name"]: Trap(*(row[field.name] for field in fields(Trap))) for row in found}


def trap_id(db: sqlite3.Connection, name: str, timezone: str, *, is_named: bool) -> int:
    for row in list(rows.select(db, "traps", "name = ?", name)):
        if row["timezone"] != timezone or is_named > row["is_named"]:
            rows.update(db, "traps", row, timezone=timezone, is_named=max(is_named, row["is_named"]))
        return int(row["id"])
    return rows.append(db, "traps", {"name": name, "timezone": timezone, "is_named": is_named})


def place_trap(db: sqlite3.Connection, trap: int, latitude: float | None, longitude: float | None) -> None:
    if latitude is not None:
        [row] = rows.select(db, "traps", "id = ?", trap)
        rows.update(db, "traps", row, latitude=latitude, longitude=longitude)


def rename_trap(db: sqlite3.Connection, trap: Trap, name: str) -> None:
    [row] = rows.select(db, "traps", "id = ?", trap.id)
    rows.update(db, "traps", row, name=name, is_named=True)
    logger.info("The trap %s is now called %s.", trap.name, name)


def read_models(db: sqlite3.Connection) -> dict[int, Model]:
    def names(text: str) -> tuple[str, ...]:
        return msgspec.json.decode(text, type=tuple[str, ...])

    return {
        row["id"]: Model(
            *(row["digest"], row["name"], names(row["classes"]), row["species"] and names(row["species"])),
            msgspec.json.decode(row["taxonomy"] or "[]", type=tuple[Lineage, ...]),
        )
        for row in rows.select(db, "models")
    }


def model_id(db: sqlite3.Connection, model: Model) -> int:
    for number, stored in read_models(db).items():
        if (stored.digest, stored.classes, stored.species) == (model.digest, model.classes, model.species):
            return number
    lists = {
        name: msgspec.json.encode(value).decode() for name, value in vars(model).items() if isinstance(value, tuple)
    }
    return rows.append(db, "models", vars(model) | lists)


def read_settings(db: sqlite3.Connection) -> dict[int, Settings]:
    models = read_models(db)
    return {
        row["id"]: Settings(
            models[row["model"]],
            row["timezone"],
            Box(*(row[f"region_{side}"] for side in Box._fields)),
            *(row["min_size"], row["time_from"], row["video_clock"], row["sheet_width_mm"], row["detector"]),
        )
        for row in rows.select(db, "settings")
    }


def settings_id(db: sqlite3.Connection, settings: Settings) -> int:
    for number, stored in read_settings(db).items():
        if not settings.changes_from(stored):
            return number
    row = {f"region_{side}": value for side, value in settings.region._asdict().items()}
    flags = {name: value for name, value in vars(settings).items() if name not in ("model", "region")}
    return rows.append(db, "settings", {"model": model_id(db, settings.model), **row, **flags})
