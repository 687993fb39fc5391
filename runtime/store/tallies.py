"""Counting each trap's night by name: its visits, and the most that one frame shows."""

from __future__ import annotations

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.store.traps import OF_NIGHT, Night

_FRAMES = f"""SELECT time, (SELECT group_concat(visit) FROM links WHERE frame = n.frame AND NOT is_twin)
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
"""A visit in 48 bytes, so that those of a whole season fit in memory."""
Stays = NDArray[np.void]


class Counted(NamedTuple):
    """A visit's name in a report."""

    heading: str
    confidence: float
    person: str | None


class Count(NamedTuple):
    visits: int = 0
    most_at_once: int = 0


@dataclass(slots=True)
class Tally:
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
    on_clock: int


def count_night(db: sqlite3.Connection, night: Night, names: Mapping[int, Counted], left_out: int) -> Tally:
    """`names` has the night's visits that count, by their numbers."""
    headings = {visit: name.heading for visit, name in names.items()}
    most = Counter[str]()
    most_of_all = 0
    arrivals: dict[int, _Moment] = {}
    departures: dict[int, _Moment] = {}
    for present, first, last in _scenes(db, night):
        counted = present & headings.keys()
        most |= Counter(map(headings.__getitem__, counted))
        most_of_all = max(most_of_all, len(counted))
        arrivals |= dict.fromkeys(counted - arrivals.keys(), _moment(first))
        departures |= dict.fromkeys(counted, _moment(last))
    visits = Counter(map(headings.__getitem__, arrivals))
    stays = [(visit, *names[visit], *arrival, departures[visit].on_clock) for visit, arrival in arrivals.items()]
    return Tally(
        by_heading={heading: Count(visits[heading], count) for heading, count in most.items()},
        total=Count(visits.total(), most_of_all),
        left_out=left_out,
        verified=frozenset(name.heading for name in names.values() if name.person is not None),
        stays=np.array(stays, STAY),
    )


def joined_stays(tallies: Iterable[Tally]) -> Stays:
    """Give the stays of several nights, in the order of their numbers."""
    stays = np.concatenate([np.empty(0, STAY), *(tally.stays for tally in tallies)])
    return stays[np.argsort(stays["visit"])]


def by_heading(stays: Stays) -> dict[str, Stays]:
    places = defaultdict(list)
    for place, heading in enumerate(stays["heading"].tolist()):
        places[heading].append(place)
    return {heading: stays[own] for heading, own in places.items()}


def is_verified(stays: Stays) -> NDArray[np.bool_]:
    return np.array([person is not None for person in stays["person"].tolist()], bool)


def _scenes(db: sqlite3.Connection, night: Night) -> Sequence[tuple[set[int], str | None, str | None]]:
    """List the runs of frames that show the same visits, each with its first and its last time."""
    scenes = []
    for listed, run in groupby(db.execute(_FRAMES, night), itemgetter(1)):
        if listed:
            times = [time for time, _ in run]
            # A set, since a visit that a person has joined may have two boxes in one frame.
            scenes.append((set(map(int, listed.split(","))), times[0], times[-1]))
    return scenes


def _moment(text: str | None) -> _Moment:
    if text is None:
        return _Moment(math.nan, 0)
    time = datetime.fromisoformat(text)
    return _Moment(time.timestamp(), 3600 * time.hour + 60 * time.minute + time.second)
