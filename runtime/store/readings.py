"""Stores what a model made of a detection, and the crops that are kept."""

from __future__ import annotations

import sqlite3

import msgspec
import numpy as np

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Reading
from pstn.runtime.classification.visits import View
from pstn.runtime.store import progress, rows

_LEAST_PROBABILITY, _FEWEST_CLASSES = 1e-4, 16
"""Of a model with thousands of classes, only the likelier are stored. The others share what is left."""
_LATEST = "frame = ? AND number = ? ORDER BY sequence DESC, model DESC"
_FORGET_SAMPLES = f"""DELETE FROM progress
WHERE part = '{progress.SAMPLES}' AND (trap, night) = (SELECT trap, night FROM placed_frames WHERE key = ?)"""


class _Evidence(msgspec.Struct, frozen=True, array_like=True):
    classes: int
    indices: bytes
    probabilities: bytes
    novelty: float
    otherness: float
    resolution: float
    length_mm: float | None
    worth: float
    sharpness: float
    strangeness: float = 0.0
    remoteness: float = 0.0
    masked_genera: float = 0.0
    masked_families: float = 0.0


def encode_view(view: View) -> bytes:
    reading = view.reading
    count = max(_FEWEST_CLASSES, int((reading.probabilities >= _LEAST_PROBABILITY).sum()))
    indices = np.sort(np.argsort(-reading.probabilities, kind="stable")[:count])
    evidence = _Evidence(
        classes=len(reading.probabilities),
        indices=indices.astype("<u4").tobytes(),
        probabilities=reading.probabilities[indices].astype("<f4").tobytes(),
        novelty=reading.novelty,
        otherness=reading.otherness,
        strangeness=reading.strangeness,
        remoteness=reading.remoteness,
        masked_genera=reading.masked_genera,
        masked_families=reading.masked_families,
        resolution=reading.resolution,
        length_mm=reading.length_mm and float(reading.length_mm),
        worth=view.worth,
        sharpness=view.sharpness,
    )
    return msgspec.msgpack.encode(evidence)


def decode_view(stored: bytes, angle: float) -> View:
    evidence = msgspec.msgpack.decode(stored, type=_Evidence)
    probabilities = kept = np.frombuffer(evidence.probabilities, "<f4")
    if others := evidence.classes - len(kept):
        probabilities = np.full(evidence.classes, max(1e-30, (1 - float(kept.sum())) / others), np.float32)
        probabilities[np.frombuffer(evidence.indices, "<u4")] = kept
    reading = Reading(
        probabilities=probabilities,
        angle=angle,
        novelty=evidence.novelty,
        otherness=evidence.otherness,
        strangeness=evidence.strangeness,
        remoteness=evidence.remoteness,
        masked_genera=evidence.masked_genera,
        masked_families=evidence.masked_families,
        resolution=evidence.resolution,
        length_mm=evidence.length_mm,
    )
    return View(reading, evidence.worth, evidence.sharpness)


def add_reading(db: sqlite3.Connection, frame: bytes, crop: KeptCrop, view: View, model: int, sequence: int) -> bytes:
    """Add a model's view of a detection, of which `crop` is the picture. Return the evidence as it is stored."""
    evidence = encode_view(view)
    columns = {"number": crop.number, "angle": view.reading.angle, "label": crop.label, "embedding": crop.embedding}
    rows.add(db, "readings", frame=frame, model=model, sequence=sequence, evidence=evidence, **columns)
    db.execute(_FORGET_SAMPLES, [frame])
    return evidence


def add_crop(db: sqlite3.Connection, frame: bytes, crop: KeptCrop) -> None:
    rows.add(db, "crops", **vars(crop) | {"frame": frame})


def read_crop(db: sqlite3.Connection, frame: int, number: int) -> KeptCrop | None:
    """Return a detection's crop, with what the latest model made of it."""
    key = rows.value_of(db, "SELECT key FROM frame_facts WHERE id = ?", frame)
    if (crop := rows.first(db, "crops", "frame = ? AND number = ?", key, number)) is None:
        return None
    reading = rows.first(db, "readings", _LATEST, key, number)
    return KeptCrop(
        frame=frame,
        number=number,
        jpeg=crop["jpeg"],
        picture=crop["picture"],
        angle=(reading or crop)["angle"],
        label=reading["label"] if reading else None,
        worth=crop["worth"],
        sharpness=crop["sharpness"],
        side=crop["side"],
        length_mm=crop["length_mm"],
        embedding=reading["embedding"] if reading else None,
    )
