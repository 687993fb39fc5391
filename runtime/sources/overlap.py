"""Decides whether two runs of frames were taken at the same time, and so by different cameras."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

_SHORTEST_HOLE_IN_INTERVALS = 1.5
_VIDEO_SLACK_SECONDS = 2.0
"""One video may be stamped a little before the last one's end."""


@dataclass(frozen=True)
class Span:
    """The times of one folder's or one trap's files in one night, in seconds since 1970."""

    starts: list[float]
    """When each file starts, in order."""
    end: float
    has_video: bool

    @classmethod
    def of(cls, starts_and_ends: Iterable[tuple[float, float]]) -> Span:
        """Make the span of some files from the start and the end of each."""
        times = sorted(starts_and_ends)
        return cls(
            starts=[start for start, _ in times],
            end=max(max(start, end - _VIDEO_SLACK_SECONDS) for start, end in times),
            has_video=any(end > start for start, end in times),
        )

    @property
    def start(self) -> float:
        return self.starts[0]

    def overlaps(self, other: Span, slack: float = 0.0) -> bool:
        """True if the spans overlap, or are less than `slack` apart. One may end just as the next begins."""
        if self.start == other.start:
            return True
        return self.start < other.end + slack and other.start < self.end + slack

    def interleaves(self, other: Span) -> bool:
        """True if the spans are parts of one series: each frame of the smaller lies where the larger misses one."""
        intervals = sorted(self._intervals() + other._intervals())
        if self.has_video or other.has_video or not intervals:
            return False
        # The lower quartile, since the holes are among the intervals too.
        usual_interval = intervals[len(intervals) // 4]
        if len(self.starts) >= len(other.starts):
            return all(self._has_hole_at(start, usual_interval) for start in other.starts)
        return all(other._has_hole_at(start, usual_interval) for start in self.starts)

    def _intervals(self) -> list[float]:
        return [after - before for before, after in pairwise(self.starts)]

    def _has_hole_at(self, seconds: float, usual_interval: float) -> bool:
        """True if there is room for a frame at that time: between two frames, or beyond either end."""
        position = bisect_left(self.starts, seconds)
        neighbours = self.starts[max(0, position - 1) : position + 1]
        if any(abs(seconds - neighbour) <= usual_interval / 2 for neighbour in neighbours):
            return False
        if len(neighbours) == 1:
            return True
        before, after = neighbours
        return after - before >= _SHORTEST_HOLE_IN_INTERVALS * usual_interval
