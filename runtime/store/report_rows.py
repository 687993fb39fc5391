"""A frame, a visit and a detection, as reports see them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime

import msgspec

from pstn.runtime.classification.naming import Candidate
from pstn.runtime.detection.base import Box
from pstn.runtime.names.ranks import SPECIES_LEVEL, Rank
from pstn.runtime.sources.health import is_unset_clock
from pstn.runtime.store.decisions import Name


class StoredFrame(msgspec.Struct, frozen=True, gc=False):
    """A frame that counts. It is a Struct because a report makes millions, and a dataclass is slower to build."""

    id: int
    trap: str
    kind: str
    source: str
    position: int
    frame_rate: float | None
    time: datetime | None
    """With a fixed offset, so that differences are elapsed time even across daylight saving."""
    turn: float
    """Orders a night's frames, also where a camera's clock went back."""
    time_source: str | None
    night: date | None
    health: tuple[str, ...]
    error: str | None
    kept: str | None
    content: str | int
    """Tells this frame from its trap's others of the same time."""
    file: str
    """A path that no other file in the report has. A live frame that was not kept is given one."""


@dataclass(frozen=True, slots=True)
class StoredVisit:
    """A visit, under the name that the report states."""

    id: int
    top: tuple[Candidate, ...]
    label: str | None
    taxon: str | None
    rank: Rank | None
    confidence: float
    taxon_probability: float | None
    """1 for a person's name."""
    is_moth: bool | None
    night: date | None
    first: datetime | None
    last: datetime | None
    time_source: str | None
    frames: int
    uid: str
    trap: str
    named_by: str
    """A model's name, or a person's."""
    by_person: bool
    crop_kind: str
    crop_source: str
    crop_position: int
    crop_angle: float
    crop_worth: float
    """1 if its best crop has the insect whole, alone and from a sound frame. 0 without a crop."""
    length_mm: float | None
    named_at: str | None
    """When a person named it, in ISO 8601."""
    is_insect: bool
    out_of_season: bool
    """True if the checklist says that its taxon does not fly in its night's month."""

    @property
    def species(self) -> str | None:
        return self.taxon if self.rank == "species" else None

    @property
    def species_or_aggregate(self) -> str | None:
        return self.taxon if self.rank in SPECIES_LEVEL else None

    @property
    def has_unset_clock(self) -> bool:
        return bool(self.first and is_unset_clock(self.first))

    @property
    def heading(self) -> str:
        return Name(taxon=self.taxon, rank=self.rank, is_moth=self.is_moth, is_insect=self.is_insect).heading

    @property
    def seconds(self) -> float | None:
        return (self.last - self.first).total_seconds() if self.first and self.last else None


@dataclass(frozen=True, slots=True)
class StoredDetection:
    visit: StoredVisit
    box: Box
    score: float


@dataclass(frozen=True)
class SettingsChange:
    """A frame from which on a trap ran with other settings."""

    trap: str
    time: datetime | None
    changes: list[str]


def parse_time(stored: str | None) -> datetime | None:
    """Read the column `time`."""
    return datetime.fromisoformat(stored) if stored else None
