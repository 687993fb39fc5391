"""Counts each trap's night by name: its visits, and the most that one frame shows."""

from __future__ import annotations

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.store.traps import OF_NIGHT, Night

_FRAMES = f"""SELECT time, (SELECT group_concat(visit) FROM links WHERE frame = n.frame AND NOT is_twin) AS visits
FROM night_frames AS n WHERE {OF_NIGHT} ORDER BY seconds, turn"""

STAY = np.dtype(
    [
        ("visit", "i8"),
        ("heading", "O"),
        ("confidence", "f8"),
        ("person", "O"),  # None for a model's name.
        ("arrival", "f8"),  # In seconds since 1970, or NaN.
        ("arrival_on_clock", "i4"),  # These two are in seconds since midnight on the trap's clock.
        ("departure_on_clock", "i4"),
    ]
)
"""One visit's name and times in 48 bytes, so that the visits of a whole season fit in memory."""
Stays = NDArray[np.void]
"""An array of `STAY`, with an element for each visit."""


class Counted(msgspec.Struct, frozen=True, gc=False):
    """A visit's name in a report."""

    heading: str
    confidence: float
    person: str | None


class Count(NamedTuple):
    """A number of visits, and the most of them that one frame shows."""

    visits: int = 0
    most_at_once: int = 0


@dataclass(slots=True)
class Tally:
    """The counts of one trap's night."""

    by_heading: dict[str, Count] = field(default_factory=dict)
    total: Count = field(default_factory=Count)
    left_out: int = 0
    """The visits that the report's filters have taken out."""
    verified: frozenset[str] = frozenset()
    """The headings that a person has given to a visit."""
    stays: Stays = field(default_factory=lambda: np.empty(0, STAY))


Tallies = dict[tuple[str, date | None], Tally]
"""By trap and night."""


class _Moment(NamedTuple):
    seconds: float
    """Since 1970, or NaN for a frame without a time."""
    on_clock: int
    """Seconds since midnight on the trap's clock."""


class _Scene(NamedTuple):
    """A run of frames that show the same visits."""

    visits: set[int]
    first_time: str | None
    last_time: str | None


def count_night(db: sqlite3.Connection, night: Night, names: Mapping[int, Counted], left_out: int) -> Tally:
    """Count a night's visits. `names` has those that count, by their numbers."""
    most_at_once = Counter[str]()
    most_of_all = 0
    arrivals: dict[int, _Moment] = {}
    departures: dict[int, _Moment] = {}
    for scene in _scenes(db, night):
        present = scene.visits & names.keys()
        most_at_once |= Counter([names[visit].heading for visit in present])
        most_of_all = max(most_of_all, len(present))
        arrivals |= dict.fromkeys(present - arrivals.keys(), _moment(scene.first_time))
        departures |= dict.fromkeys(present, _moment(scene.last_time))
    stays = _stays(names, arrivals, departures)
    visits = Counter(stays["heading"].tolist())
    return Tally(
        by_heading={heading: Count(visits[heading], most) for heading, most in most_at_once.items()},
        total=Count(visits=len(stays), most_at_once=most_of_all),
        left_out=left_out,
        verified=frozenset(name.heading for name in names.values() if name.person is not None),
        stays=stays,
    )


def joined_stays(tallies: Iterable[Tally]) -> Stays:
    """Put the stays of several nights into one array, in the order of their visits' numbers."""
    stays = np.concatenate([np.empty(0, STAY), *(tally.stays for tally in tallies)])
    return stays[np.argsort(stays["visit"])]


def by_heading(stays: Stays) -> dict[str, Stays]:
    """Group stays by the heading of their names."""
    indices = defaultdict(list)
    for index, heading in enumerate(stays["heading"].tolist()):
        indices[heading].append(index)
    return {heading: stays[of_heading] for heading, of_heading in indices.items()}


def is_verified(stays: Stays) -> NDArray[np.bool_]:
    """Say for each stay whether a person named it."""
    return np.array([person is not None for person in stays["person"].tolist()], bool)


def _stays(names: Mapping[int, Counted], arrivals: Mapping[int, _Moment], departures: Mapping[int, _Moment]) -> Stays:
    visits = list(arrivals)
    counted = [names[visit] for visit in visits]
    stays = np.zeros(len(visits), STAY)
    stays["visit"] = visits
    stays["heading"] = [name.heading for name in counted]
    stays["confidence"] = [name.confidence for name in counted]
    stays["person"] = [name.person for name in counted]
    stays["arrival"] = [arrival.seconds for arrival in arrivals.values()]
    stays["arrival_on_clock"] = [arrival.on_clock for arrival in arrivals.values()]
    stays["departure_on_clock"] = [departures[visit].on_clock for visit in visits]
    return stays


def _scenes(db: sqlite3.Connection, night: Night) -> list[_Scene]:
    """List a night's scenes that show any visit, in the order of time."""
    scenes = []
    for listed, frames in groupby(db.execute(_FRAMES, night), itemgetter("visits")):
        if listed:
            times = [frame["time"] for frame in frames]
            # A set, since a visit that a person has joined may have two boxes in one frame.
            visits = set(map(int, listed.split(",")))
            scenes.append(_Scene(visits=visits, first_time=times[0], last_time=times[-1]))
    return scenes


def _moment(text: str | None) -> _Moment:
    if text is None:
        return _Moment(seconds=math.nan, on_clock=0)
    time = datetime.fromisoformat(text)
    return _Moment(seconds=time.timestamp(), on_clock=3600 * time.hour + 60 * time.minute + time.second)
