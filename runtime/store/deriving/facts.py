"""A night's facts, as deriving takes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Namer
from pstn.runtime.io.folders import natural_order
from pstn.runtime.store.decisions import Claim
from pstn.runtime.store.rows import Row
from pstn.runtime.tracking.likeness import Glimpse
from pstn.runtime.tracking.state import TrackerState

Place: TypeAlias = tuple[int, int]
"""A detection: its frame's id, and its number there."""


def order_in_night(turn: float, source: str, position: int) -> tuple[float, list[str | int], int]:
    return turn, natural_order(source), position


@dataclass(frozen=True)
class StoredReading:
    place: Place
    sequence: int
    model: int
    angle: float
    label: str | None
    evidence: bytes | None
    name: str | None


@dataclass(frozen=True)
class StandingMark:
    """A mark of a decision that has not been undone."""

    place: Place
    claim: Claim
    decision: str
    index: int
    """Among its decision's marks."""
    sequence: int
    person: str
    time: str | None

    @property
    def order(self) -> tuple[int, str, int]:
        return self.sequence, self.decision, self.index


@dataclass(frozen=True)
class Linking:
    """Where a night's linking stands after its last frame."""

    state: TrackerState = field(default_factory=TrackerState)
    next_track: int = 1
    frames: int = 0
    last: tuple[float, str, int] | None = None
    """That frame's turn, source and position."""


@dataclass(frozen=True)
class Tracks:
    """What linking gives. It depends on the frames alone, so it serves again while those are the same."""

    track_of: dict[Place, int]
    """In the night's order."""
    health: dict[int, str]
    """By frame."""
    linking: Linking


@dataclass(frozen=True)
class NightFacts:
    date: str
    frames: Sequence[Row]
    """Of the view `placed_frames`, in the night's order."""
    detections: Mapping[int, Sequence[Row]]
    """By frame."""
    readings: Sequence[StoredReading]
    glimpses: Mapping[Place, Glimpse]
    crops: Sequence[KeptCrop]
    """Without their JPEGs."""
    marks: Sequence[StandingMark]
    namers: Mapping[int, Namer]
