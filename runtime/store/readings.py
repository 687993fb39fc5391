"""Stores what a model made of a detection, and the crops that are kept."""

from __future__ import annotations

import sqlite3

import msgspec
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Reading
from pstn.runtime.classification.visits import View
from pstn.runtime.store import progress, rows

# Of a model with thousands of classes, only the likelier are stored. The others share what is left.
_LEAST_STORED_PROBABILITY = 1e-4
_FEWEST_STORED_CLASSES = 16
_SMALLEST_PROBABILITY = 1e-30
"""For a class that was not stored, since pooling takes logarithms."""
_LATEST = "frame = ? AND number = ? ORDER BY sequence DESC, model DESC"
_FORGET_SAMPLES = f"""DELETE FROM progress
WHERE part = '{progress.SAMPLES}' AND (trap, night) = (SELECT trap, night FROM placed_frames WHERE key = ?)"""


class _Evidence(msgspec.Struct, frozen=True, array_like=True):
    """The column `readings.evidence`. It is stored as an array, so fields may only be added at the end."""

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
    """Pack a reading and the quality of its picture for the column `evidence`."""
    reading = view.reading
    likely_classes = int((reading.probabilities >= _LEAST_STORED_PROBABILITY).sum())
    likeliest_first = np.argsort(-reading.probabilities, kind="stable")
    indices = np.sort(likeliest_first[: max(_FEWEST_STORED_CLASSES, likely_classes)])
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
        length_mm=None if reading.length_mm is None else float(reading.length_mm),
        worth=view.worth,
        sharpness=view.sharpness,
    )
    return msgspec.msgpack.encode(evidence)


def decode_view(stored: bytes, angle: float) -> View:
    """Unpack the column `evidence`. The angle has a column of its own."""
    evidence = msgspec.msgpack.decode(stored, type=_Evidence)
    reading = Reading(
        probabilities=_all_probabilities(evidence),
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
    return View(reading=reading, worth=evidence.worth, sharpness=evidence.sharpness)


def _all_probabilities(evidence: _Evidence) -> NDArray[np.float32]:
    """Return every class's probability. Those that were not stored share what the others leave."""
    stored = np.frombuffer(evidence.probabilities, "<f4")
    other_classes = evidence.classes - len(stored)
    if not other_classes:
        return stored
    share = (1 - float(stored.sum())) / other_classes
    probabilities = np.full(evidence.classes, max(_SMALLEST_PROBABILITY, share), np.float32)
    probabilities[np.frombuffer(evidence.indices, "<u4")] = stored
    return probabilities


def add_reading(db: sqlite3.Connection, frame: bytes, crop: KeptCrop, view: View, model: int, sequence: int) -> None:
    """Add a model's view of the detection that `crop` shows. Its night's samples are then out of date."""
    rows.add(
        db,
        "readings",
        frame=frame,
        number=crop.number,
        sequence=sequence,
        model=model,
        angle=view.reading.angle,
        label=crop.label,
        evidence=encode_view(view),
        embedding=crop.embedding,
    )
    db.execute(_FORGET_SAMPLES, [frame])


def add_crop(db: sqlite3.Connection, frame: bytes, crop: KeptCrop) -> None:
    columns = dict(vars(crop), frame=frame)  # The crop has its frame's id, and a fact has the key.
    rows.add(db, "crops", **columns)


def read_crop(db: sqlite3.Connection, frame: int, number: int) -> KeptCrop | None:
    """Return a detection's crop, with what the latest model made of it."""
    key = rows.value_of(db, "SELECT key FROM frame_facts WHERE id = ?", frame)
    crop = rows.first(db, "crops", "frame = ? AND number = ?", key, number)
    if crop is None:
        return None
    reading = rows.first(db, "readings", _LATEST, key, number)
    return KeptCrop(
        frame=frame,
        number=number,
        jpeg=crop["jpeg"],
        picture=crop["picture"],
        angle=reading["angle"] if reading else crop["angle"],
        label=reading["label"] if reading else None,
        worth=crop["worth"],
        sharpness=crop["sharpness"],
        side=crop["side"],
        length_mm=crop["length_mm"],
        embedding=reading["embedding"] if reading else None,
    )
