"""Gives a night the mixture that its trap had in the nights before it.

A night's samples are tracks and not visits, so that no decision in review changes the names of another night. They are
kept in `progress`. A new reading deletes them, and `update_samples` makes them again.
"""

from __future__ import annotations

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from functools import lru_cache

import msgspec

from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.mixture import NIGHTS_REMEMBERED, Mixture, Sample, learn_mixture
from pstn.runtime.classification.naming import Namer, sample_of
from pstn.runtime.sources.health import month_of
from pstn.runtime.store import progress
from pstn.runtime.store.frames import mark_due
from pstn.runtime.store.models import namer_of, read_models
from pstn.runtime.store.readings import decode_view
from pstn.runtime.store.traps import OF_NIGHT, Night

_MOST_TRACKS = 200
"""Of one night and one model. They are spread evenly over it."""
_READINGS = f"""SELECT readings.model, track, f.key, readings.number, evidence FROM placed_frames AS f
CROSS JOIN readings ON readings.frame = f.key AND evidence NOT NULL
CROSS JOIN links ON links.frame = f.id AND links.number = readings.number AND track NOT NULL
WHERE {OF_NIGHT} ORDER BY turn, f.key, readings.number, sequence"""
_WITHOUT_SAMPLES = f"""SELECT trap, night FROM night_visits WHERE night != '' GROUP BY trap, night
EXCEPT SELECT trap, night FROM progress WHERE part = '{progress.SAMPLES}'"""
_LATER = "SELECT DISTINCT trap, night FROM night_visits WHERE trap = ? AND night > ? AND night <= ?"

_Samples = dict[int, tuple[Sample, ...]]
"""By model."""


class Namers(dict[int, Namer]):
    """Each model's namer for one trap's night, by the model's key. It is made when it is first wanted."""

    def __init__(self, db: sqlite3.Connection, night: Night) -> None:
        self._db = db
        self._night = night

    def __missing__(self, key: int) -> Namer:
        namer = namer_of(self._db, key)
        if namer.learns_mixture and self._night.date:
            namer = namer.in_mixture(self._mixture(key))
        self[key] = namer
        return namer

    def _mixture(self, model: int) -> Mixture:
        samples: list[Sample] = []
        for days in range(-NIGHTS_REMEMBERED, 0):
            earlier = Night(self._night.trap, _shifted(self._night, days))
            stored = progress.load(self._db, earlier, progress.SAMPLES, _Samples)
            if stored is None and progress.checksum_of(self._db, earlier, progress.SAMPLES) is not None:  # Damaged.
                stored = _take_samples(self._db, earlier)
            samples += (stored or {}).get(model, ())
        return _learned(tuple(samples))


def learns_mixtures(db: sqlite3.Connection) -> bool:
    return any(namer_of(db, key).learns_mixture for key in read_models(db))


def nights_without_samples(db: sqlite3.Connection) -> list[Night]:
    return [Night(*row) for row in db.execute(_WITHOUT_SAMPLES)] if learns_mixtures(db) else []


def update_samples(db: sqlite3.Connection, night: Night) -> None:
    """Take a derived night's samples. If they have changed, the nights that learn from it become due."""
    if not (night.date and learns_mixtures(db)):
        return
    samples = _take_samples(db, night)
    if samples == progress.load(db, night, progress.SAMPLES, _Samples):
        return
    progress.save(db, night, progress.SAMPLES, samples)
    mark_due(db, _later_nights(db, night))


def has_later_nights(db: sqlite3.Connection, night: Night) -> bool:
    """Say whether any night learns from this one."""
    return bool(night.date and _later_nights(db, night))


def _later_nights(db: sqlite3.Connection, night: Night) -> list[Night]:
    return [Night(*row) for row in db.execute(_LATER, (*night, _shifted(night, NIGHTS_REMEMBERED)))]


def _take_samples(db: sqlite3.Connection, night: Night) -> _Samples:
    tracks: dict[int, dict[int, dict[tuple[bytes, int], bytes]]] = defaultdict(lambda: defaultdict(dict))
    for model, track, frame, number, evidence in db.execute(_READINGS, night):
        tracks[model][track][frame, number] = evidence  # Of one detection's, the latest counts.
    month = month_of(date.fromisoformat(night.date))
    samples = {}
    for model, own in sorted(tracks.items()):
        if not (namer := namer_of(db, model)).learns_mixture:
            continue
        chosen = [views for place, views in enumerate(own.values()) if place * _MOST_TRACKS % len(own) < _MOST_TRACKS]
        sampled = (_sample(namer, views.values(), month) for views in chosen)
        samples[model] = tuple(sample for sample in sampled if sample)
    return samples


def _sample(namer: Namer, stored: Iterable[bytes], month: int | None) -> Sample | None:
    """Pool a track's readings. Give None if one is damaged, which a report will name, and must not stop a run."""
    evidence = Evidence()
    try:
        for one in stored:
            view = decode_view(one, angle=0.0)
            evidence = evidence.with_view(view.reading, view.worth, view.sharpness)
        sample = sample_of(namer.name(evidence.reading(month)))
    except (msgspec.DecodeError, ValueError, LookupError, ArithmeticError, TypeError):
        return None
    return sample if math.isfinite(sample.not_moth + sample.listed) else None


@lru_cache(16)
def _learned(samples: tuple[Sample, ...]) -> Mixture:
    return learn_mixture(samples)


def _shifted(night: Night, days: int) -> str:
    return (date.fromisoformat(night.date) + timedelta(days=days)).isoformat()
