"""Frames from files and folders: for each trap, in the order of time."""

from __future__ import annotations

import heapq
import itertools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pstn.runtime.io.folders import natural_order
from pstn.runtime.io.images import LeastSide
from pstn.runtime.sources.clocks import Timekeeper, give_times
from pstn.runtime.sources.conversions import without_conversions
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.history import History
from pstn.runtime.sources.listing import list_files
from pstn.runtime.sources.media import MediaFile, inspect_file
from pstn.runtime.sources.repeats import mark_blanks, mark_repeats
from pstn.runtime.sources.strays import SMALLEST_USUAL_FRAME, without_strays
from pstn.runtime.sources.timestamps import UNTIMED_INTERVAL
from pstn.runtime.sources.traps import assign_traps

logger = logging.getLogger(__name__)

_FILES_PER_LINE = 20_000


@dataclass(frozen=True)
class Card:
    """A plan for reading a card, made from its files' headers before any frame is decoded."""

    files: list[MediaFile]
    failures: list[Frame]
    """Folders that were empty, or could not be entered."""

    @classmethod
    def plan(
        cls,
        paths: Sequence[Path],
        keeper: Timekeeper,
        history: History,
        *,
        trap: str | None = None,
        exclude: Sequence[str] = (),
    ) -> Card:
        files: list[MediaFile] = []
        failures = []
        for found in list_files(paths, exclude):
            if isinstance(found, Frame):
                failures.append(found)
                continue
            files.append(inspect_file(found))
            if len(files) % _FILES_PER_LINE == 0:
                logger.info("Read the times of %d files.", len(files))
        return cls(cls.arrange(files, paths, keeper, history, trap), failures)

    @staticmethod
    def arrange(
        files: list[MediaFile], paths: Sequence[Path], keeper: Timekeeper, history: History, trap: str | None
    ) -> list[MediaFile]:
        """Give inspected files their times, traps and keys, and leave out those that are no frames."""
        files = without_conversions(files, history)
        give_times(files, keeper, history)
        files = mark_repeats(without_strays(files, named=set(map(str, paths))), history)
        assign_traps(files, history, trap)
        mark_blanks(files, history)
        _warn_of_oddities(files)
        return files

    def stored_frames(self) -> Counter[str]:
        """How many of its frames the database has, by trap."""
        counts: Counter[str] = Counter()
        for file in self.files:
            if file.trap and file.stored_frames:
                counts[file.trap] += file.stored_frames
        return counts

    def of_trap(self, name: str) -> Card:
        return Card([replace(file, trap=file.trap and name) for file in self.files], self.failures)

    def frames(self, least_side: LeastSide = max) -> Iterator[Frame]:
        """One trap after another. Files without a time follow their trap's others, in the order given."""
        yield from self.failures
        traps = defaultdict(list)
        for file in self.files:
            traps[file.trap or ""].append(file)
        for _, files in sorted(traps.items()):
            yield from _by_time((file for file in files if file.time or file.near), least_side)
            for file in files:
                if not (file.time or file.near):
                    yield from file.frames(least_side)


def frames_as_given(paths: Sequence[Path], keeper: Timekeeper, exclude: Sequence[str] = ()) -> Iterator[Frame]:
    """Every image, in the order given and of no trap. This is how photos of single specimens are read."""
    for found in list_files(paths, exclude):
        if isinstance(found, Frame):
            yield found
        else:
            file = inspect_file(found)
            keeper.stamp(file)
            yield from file.frames()


def _warn_of_oddities(files: Sequence[MediaFile]) -> None:
    readable = [file for file in files if file.size]
    if untimed := [file for file in readable if not file.time]:
        logger.warning(
            "%d files have no time, in them or in their names, such as %s. They belong to no night, and stills among "
            "them are taken to be %g s apart.",
            *(len(untimed), untimed[0].source, UNTIMED_INTERVAL),
        )
    if small := next((file for file in readable if max(file.size or ()) < SMALLEST_USUAL_FRAME), None):
        logger.warning("%s is small for a trap frame. If each image is one specimen, pass --crops.", small.source)


def _seconds(timed: MediaFile | Frame) -> float:
    time = timed.time or timed.near
    return time.timestamp() if time else math.inf


def _by_time(files: Iterable[MediaFile], least_side: LeastSide) -> Iterator[Frame]:
    """Merge the files' frames, so that a photo taken during a video comes within it. A file is opened in its turn."""
    playing: list[tuple[float, int, Frame, Iterator[Frame]]] = []
    turns = itertools.count()

    def take_next(frames: Iterator[Frame]) -> None:
        if frame := next(frames, None):
            heapq.heappush(playing, (_seconds(frame), next(turns), frame, frames))

    for file in [*sorted(files, key=lambda file: (_seconds(file), natural_order(file.source))), None]:
        while playing and (file is None or playing[0][0] <= _seconds(file)):
            _, _, frame, rest = heapq.heappop(playing)
            yield frame
            take_next(rest)
        if file:
            take_next(file.frames(least_side))
