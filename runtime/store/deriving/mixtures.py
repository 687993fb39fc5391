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
from pstn.runtime.store.traps import OF_NIGHT, Night, select_nights

_MOST_TRACKS = 200
"""The most tracks that are sampled for one night and one model. They are spread evenly over the night."""
_READINGS = f"""SELECT readings.model, track, f.key, readings.number, evidence FROM placed_frames AS f
CROSS JOIN readings ON readings.frame = f.key AND evidence NOT NULL
CROSS JOIN links ON links.frame = f.id AND links.number = readings.number AND track NOT NULL
WHERE {OF_NIGHT} ORDER BY turn, f.key, readings.number, sequence"""
_WITHOUT_SAMPLES = f"""SELECT trap, night FROM night_visits WHERE night != '' GROUP BY trap, night
EXCEPT SELECT trap, night FROM progress WHERE part = '{progress.SAMPLES}'"""
_LATER = "SELECT DISTINCT trap, night FROM night_visits WHERE trap = ? AND night > ? AND night <= ?"

_Samples = dict[int, tuple[Sample, ...]]
"""By model."""
_TrackEvidence = dict[tuple[bytes, int], bytes]
"""The column `evidence` of one track's readings, by their frame's key and their number."""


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
            earlier = Night(self._night.trap, _date_after(self._night, days))
            samples += _load_samples(self._db, earlier).get(model, ())
        return _cached_mixture(tuple(samples))


class NamersByNight(dict[Night, Namers]):
    """Each night's namers, so that the visits of one transaction share the loading of a week's samples."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def __missing__(self, night: Night) -> Namers:
        self[night] = Namers(self._db, night)
        return self[night]


def learns_mixtures(db: sqlite3.Connection) -> bool:
    """Say whether any stored model's names depend on the nights before."""
    return any(namer_of(db, key).learns_mixture for key in read_models(db))


def nights_without_samples(db: sqlite3.Connection) -> list[Night]:
    return select_nights(db, _WITHOUT_SAMPLES) if learns_mixtures(db) else []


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
    return select_nights(db, _LATER, night.trap, night.date, _date_after(night, NIGHTS_REMEMBERED))


def _load_samples(db: sqlite3.Connection, night: Night) -> _Samples:
    """Return a night's stored samples. Damaged ones are taken again."""
    stored = progress.load(db, night, progress.SAMPLES, _Samples)
    if stored is not None:
        return stored
    is_damaged = progress.checksum_of(db, night, progress.SAMPLES) is not None
    return _take_samples(db, night) if is_damaged else {}


def _take_samples(db: sqlite3.Connection, night: Night) -> _Samples:
    month = month_of(date.fromisoformat(night.date))
    samples = {}
    for model, tracks in sorted(_read_evidence(db, night).items()):
        namer = namer_of(db, model)
        if not namer.learns_mixture:
            continue
        chosen = _spread_evenly(list(tracks.values()), _MOST_TRACKS)
        sampled = (_sample(namer, evidence.values(), month) for evidence in chosen)
        samples[model] = tuple(sample for sample in sampled if sample)
    return samples


def _read_evidence(db: sqlite3.Connection, night: Night) -> dict[int, dict[int, _TrackEvidence]]:
    """Return a night's evidence by model and track. Of one detection's readings, the latest counts."""
    by_model: dict[int, dict[int, _TrackEvidence]] = defaultdict(lambda: defaultdict(dict))
    for row in db.execute(_READINGS, night):
        of_track = by_model[row["model"]][row["track"]]
        of_track[row["key"], row["number"]] = row["evidence"]
    return by_model


def _spread_evenly(tracks: list[_TrackEvidence], most: int) -> list[_TrackEvidence]:
    """Choose up to `most` tracks, at even distances."""
    return [track for index, track in enumerate(tracks) if index * most % len(tracks) < most]


def _sample(namer: Namer, stored: Iterable[bytes], month: int | None) -> Sample | None:
    """Pool a track's readings into a sample. Return None if one is damaged, since that must not stop a run."""
    evidence = Evidence()
    try:
        for packed in stored:
            view = decode_view(packed, angle=0.0)
            evidence = evidence.with_view(view.reading, view.worth, view.sharpness)
        prediction = namer.name(evidence.reading(month))
        sample = sample_of(prediction)
    except (msgspec.DecodeError, ValueError, LookupError, ArithmeticError, TypeError):
        return None
    return sample if math.isfinite(sample.not_moth + sample.listed) else None


@lru_cache(16)
def _cached_mixture(samples: tuple[Sample, ...]) -> Mixture:
    return learn_mixture(samples)


def _date_after(night: Night, days: int) -> str:
    return (date.fromisoformat(night.date) + timedelta(days=days)).isoformat()
