"""A night's facts, as deriving takes them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Namer
from pstn.runtime.io.folders import natural_order
from pstn.runtime.store.decisions import Claim, Paired
from pstn.runtime.store.rows import Row
from pstn.runtime.tracking.likeness import Glimpse
from pstn.runtime.tracking.state import TrackerState

DetectionId: TypeAlias = tuple[int, int]
"""Identifies a detection within one database: its frame's id, and its number in that frame."""


def order_in_night(turn: float, source: str, position: int) -> tuple[float, list[str | int], int]:
    """Return the key that sorts a night's frames: by turn, then by file name, then by position in a video."""
    return turn, natural_order(source), position


@dataclass(frozen=True)
class StoredReading:
    """A row of `readings`, without its embedding."""

    detection: DetectionId
    sequence: int
    model: int
    angle: float
    label: str | None
    evidence: bytes | None
    name: str | None
    """A `Prediction` as JSON, where a name is given in place of evidence."""


@dataclass(frozen=True)
class StandingMark:
    """A mark of a decision that has not been undone."""

    detection: DetectionId
    claim: Claim
    decision: str
    index: int
    """Among its decision's marks."""
    sequence: int
    person: str
    time: str | None

    @property
    def order(self) -> tuple[int, str, int]:
        """The key that sorts marks, the latest last."""
        return self.sequence, self.decision, self.index

    @property
    def is_split(self) -> bool:
        """True if the mark says that its detection and another are two insects."""
        return isinstance(self.claim, Paired) and not self.claim.is_same


class LastFrame(NamedTuple):
    """The frame that was linked last, by the columns that order a night."""

    turn: float
    source: str
    position: int

    @classmethod
    def of(cls, frame: Row | Mapping[str, Any]) -> LastFrame:
        return cls(turn=frame["turn"], source=frame["source"], position=frame["position"])


@dataclass(frozen=True)
class Linking:
    """Where a night's linking stands after its last frame."""

    state: TrackerState = field(default_factory=TrackerState)
    next_track: int = 1
    frames: int = 0
    last: LastFrame | None = None


@dataclass(frozen=True)
class Tracks:
    """A night's tracks and its frames' health. They depend on the frames alone, and hold while those are the same."""

    track_of: dict[DetectionId, int]
    """Each detection's track, in the night's order."""
    health: dict[int, str]
    """By frame."""
    linking: Linking


@dataclass(frozen=True)
class NightFacts:
    """All that one trap's night is derived from."""

    date: str
    frames: Sequence[Row]
    """Of the view `placed_frames`, in the night's order."""
    no_models: Collection[int]
    """The keys under which `--model none` is stored."""
    detections: Mapping[int, Sequence[Row]]
    """By frame."""
    readings: Sequence[StoredReading]
    glimpses: Mapping[DetectionId, Glimpse]
    crops: Sequence[KeptCrop]
    """Without their JPEGs."""
    marks: Sequence[StandingMark]
    namers: Mapping[int, Namer]
