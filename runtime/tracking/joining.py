"""Joins the tracks that are one insect, which has hopped, fluttered, or left the frame and come back.

A track is joined in its first frame or never, and a join is withdrawn when two of its tracks are seen together.
Each step needs only the frames so far, so a running camera and a later derivation take the same steps.
"""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import NamedTuple

from pstn.runtime.tracking.likeness import Gallery, Glimpse, Portrait, Yardstick

LONGEST_ABSENCE_SECONDS = 30.0
LONGEST_STEP_SECONDS = 150.0
"""An insect of the frame before may have moved if that frame is no older, however sparse the frames are."""
_RESTLESS_SECONDS = 5.0
"""An insect that kept its last place for no longer is likelier to come back."""
_USUAL_COMPANY = 32
"""A newcomer and those that it is compared with are this many, if the night has had so many."""
_LEAST_COMPANY = 4


class Join(NamedTuple):
    earlier: int
    """The track in which the insect was last seen."""
    distance: float


@dataclass(slots=True)
class _Track:
    visit: int
    """Its visit's first track, which stands for that visit here."""
    began: float
    seen_at: float
    frame: int
    """The last that showed it, counted within the night."""


class _Departure(NamedTuple):
    """How an insect left, which bears on whether it returns."""

    was_restless: bool
    was_in_last_frame: bool


class _Proposal(NamedTuple):
    distance: float
    newcomer: int
    visit: int
    departure: _Departure
    is_coarse: bool


class Joiner:
    """Follows one trap's tracks through one night."""

    def __init__(self) -> None:
        self.joins: dict[int, Join] = {}
        """Those that stand, by the later track."""
        self._frame = 0
        self._seconds = 0.0
        self._tracks: dict[int, _Track] = {}
        self._members: dict[int, list[int]] = {}
        """Each visit's tracks, the oldest first."""
        self._last_tracks: OrderedDict[int, int] = OrderedDict()
        """By visit, the one that was seen last at the end."""
        self._model: Hashable = None
        self._track_portraits: dict[int, Portrait] = {}
        self._portraits: dict[int, Portrait] = {}
        self._yardstick = Yardstick()

    def first_track_of(self, track: int) -> int:
        """Return the track with which this one's visit began."""
        return self._tracks[track].visit if track in self._tracks else track

    def advance(self, seconds: float | None, tracks: Sequence[int], glimpses: Mapping[int, Glimpse]) -> list[list[int]]:
        """Take a frame's tracks, with a glimpse of some. Return the groups of tracks that are parted from a visit."""
        self._frame += 1
        if seconds is None or seconds < self._seconds:  # Nothing says how long anything has been away.
            self._last_tracks.clear()
        self._seconds = seconds or 0.0
        newcomers = [track for track in tracks if track not in self._tracks]
        for track in newcomers:
            self._tracks[track] = _Track(visit=track, began=self._seconds, seen_at=self._seconds, frame=self._frame)
            self._members[track] = [track]
        parted = []
        while rivals := self._two_of_one_visit(tracks):
            parted.append(self._part(*rivals))
        if seconds is None:
            return parted
        for track in tracks:
            state = self._tracks[track]
            state.seen_at = seconds
            state.frame = self._frame
            self._last_tracks[state.visit] = track
            self._last_tracks.move_to_end(state.visit)
        if glimpses:
            for track in tracks:
                if track in glimpses:
                    self._add_glimpse(track, glimpses[track])
            self._join([track for track in newcomers if track in self._portraits])
        return parted

    def _add_glimpse(self, track: int, glimpse: Glimpse) -> None:
        if glimpse.model != self._model:
            self._model = glimpse.model
            self._track_portraits = {}
            self._portraits = {}
            self._yardstick = Yardstick()
        new = Portrait.of(glimpse)
        for portraits, key in ((self._track_portraits, track), (self._portraits, self._tracks[track].visit)):
            portraits[key] = portraits[key] + new if key in portraits else new

    def _join(self, newcomers: Sequence[int]) -> None:
        """Give newcomers the visits of insects that have left, the likest pair first."""
        if not newcomers:
            return
        taken = set()
        for distance, newcomer, visit, departure, is_coarse in sorted(self._propose(newcomers)):
            if newcomer in self.joins or visit in taken:
                continue
            if not self._yardstick.is_beyond_chance(departure, distance, is_coarse=is_coarse):
                continue
            taken.add(visit)
            self.joins[newcomer] = Join(earlier=self._last_tracks[visit], distance=distance)
            self._tracks[newcomer].visit = visit
            self._members[visit] += self._members.pop(newcomer)
            self._portraits[visit] += self._portraits.pop(newcomer)
            del self._last_tracks[newcomer]
            self._last_tracks[visit] = newcomer
            self._last_tracks.move_to_end(visit)

    def _propose(self, newcomers: Sequence[int]) -> list[_Proposal]:
        """Pair each newcomer with the insects that have just left, and are liker to it than any on the sheet."""
        present, departed, gone = self._company()
        company = [*present, *departed, *gone]
        if len(company) < _LEAST_COMPANY:
            return []
        gallery = Gallery([self._portraits[visit] for visit in company])
        rows_by_departure = defaultdict(list)
        for row, departure in enumerate(departed.values(), len(present)):
            rows_by_departure[departure].append(row)
        uncompared = list(range(len(present)))
        proposals = []
        for newcomer in newcomers:
            own = present.index(newcomer)
            distances, has_its_size = gallery.compare(own)
            uncompared.remove(own)
            self._yardstick.add_strangers(distances[uncompared])
            is_likely = has_its_size & (distances <= distances[: len(present)].min())
            for departure, rows in rows_by_departure.items():
                self._yardstick.add_candidates(departure, distances[rows])
                for row in compress(rows, is_likely[rows]):
                    proposal = _Proposal(
                        distance=distances.item(row),
                        newcomer=newcomer,
                        visit=company[row],
                        departure=departure,
                        is_coarse=gallery.is_coarse,
                    )
                    proposals.append(proposal)
        return proposals

    def _company(self) -> tuple[list[int], dict[int, _Departure], list[int]]:
        """List the visits with a portrait: those on the sheet, those that have just left, and some earlier ones."""
        present: list[int] = []
        departed: dict[int, _Departure] = {}
        gone: list[int] = []
        for passed, visit in enumerate(reversed(self._last_tracks)):
            last = self._tracks[self._last_tracks[visit]]
            was_in_last_frame = last.frame == self._frame - 1
            patience = LONGEST_STEP_SECONDS if was_in_last_frame else LONGEST_ABSENCE_SECONDS
            is_gone = self._seconds - last.seen_at > patience
            if is_gone and passed >= _USUAL_COMPANY:
                break
            if visit not in self._portraits:
                continue
            if is_gone:
                gone.append(visit)
            elif last.frame == self._frame:
                present.append(visit)
            else:
                was_restless = last.seen_at - last.began <= _RESTLESS_SECONDS
                departed[visit] = _Departure(was_restless=was_restless, was_in_last_frame=was_in_last_frame)
        return present, departed, gone

    def _two_of_one_visit(self, tracks: Sequence[int]) -> tuple[int, int] | None:
        seen: dict[int, int] = {}
        for track in tracks:
            other = seen.setdefault(self._tracks[track].visit, track)
            if other != track:
                return other, track
        return None

    def _part(self, first: int, second: int) -> list[int]:
        """Withdraw the weakest join between two tracks of a visit. Return the tracks that hung on it, oldest first."""
        between = self._lineage(first) ^ self._lineage(second)
        weakest = max(between, key=lambda track: (self.joins[track].distance, track))
        del self.joins[weakest]
        visit = self._tracks[weakest].visit
        members = self._members[visit]
        for track in members:
            earlier = self.joins[track].earlier if track in self.joins else None
            self._tracks[track].visit = track if earlier is None else self._tracks[earlier].visit
        for part in (visit, weakest):
            own = [track for track in members if self._tracks[track].visit == part]
            self._members[part] = own
            self._portraits.pop(part, None)
            portraits = [self._track_portraits[track] for track in own if track in self._track_portraits]
            if portraits:
                self._portraits[part] = reduce(operator.add, portraits)
        return list(self._members[weakest])

    def _lineage(self, track: int) -> set[int]:
        """Collect a track and those through which it is joined to its visit's first, without that first."""
        lineage = set()
        while track in self.joins:
            lineage.add(track)
            track = self.joins[track].earlier
        return lineage
