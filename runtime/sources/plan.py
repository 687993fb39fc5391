"""Plans how to read files and folders: each file's time and trap, what is left out, and the reasons."""

from __future__ import annotations

import heapq
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pstn.runtime.io.folders import natural_order
from pstn.runtime.io.images import LeastSide
from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.conversions import find_conversions
from pstn.runtime.sources.duplicates import drop_copies, match_blank_files, match_stored_files
from pstn.runtime.sources.file_times import set_file_times
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.grouping import group_by
from pstn.runtime.sources.history import History
from pstn.runtime.sources.listing import LeftOut, list_files
from pstn.runtime.sources.media import MediaFile, inspect_file
from pstn.runtime.sources.strays import find_strays, is_small_for_a_frame
from pstn.runtime.sources.timestamps import UNTIMED_INTERVAL
from pstn.runtime.sources.traps import NAMED_BY_USER, assign_traps

logger = logging.getLogger(__name__)

_FILES_PER_PROGRESS_LINE = 20_000


@dataclass(frozen=True)
class ImportPlan:
    """A plan for reading a card, made from its files' headers before any frame is searched."""

    files: list[MediaFile]
    """The files to read, each with its time, the reason for that time, and its trap."""
    failures: list[Frame]
    """Folders that were empty, or could not be entered."""
    left_out: list[LeftOut] = field(default_factory=list)
    trap_reasons: dict[str, str] = field(default_factory=dict)
    """Why each trap is one, by its name."""

    @classmethod
    def plan(
        cls,
        paths: Sequence[Path],
        resolver: TimeResolver,
        history: History,
        *,
        trap: str | None = None,
        exclude: Sequence[str] = (),
    ) -> ImportPlan:
        """List the paths, read their files' headers, and arrange those."""
        files: list[MediaFile] = []
        failures = []
        unlisted: list[LeftOut] = []
        for found in list_files(paths, exclude, unlisted.append):
            if isinstance(found, Frame):
                failures.append(found)
                continue
            files.append(inspect_file(found))
            if len(files) % _FILES_PER_PROGRESS_LINE == 0:
                logger.info("Read the times of %d files.", len(files))
        arranged = cls.arrange(files, paths, resolver, history, trap)
        return replace(arranged, failures=failures, left_out=unlisted + arranged.left_out)

    @classmethod
    def arrange(
        cls, files: list[MediaFile], paths: Sequence[Path], resolver: TimeResolver, history: History, trap: str | None
    ) -> ImportPlan:
        """Give inspected files their times, traps and keys, and leave out those that are no frames."""
        conversions = find_conversions(files, history)
        files = [file for file in files if file not in conversions]

        set_file_times(files, resolver, history, is_one_trap=trap is not None)

        strays = find_strays(files, named={str(path) for path in paths})
        files = [file for file in files if file not in strays]

        originals = drop_copies(files)
        copies = _explain_copies(files, originals)

        match_stored_files(originals, history)
        trap_reasons = assign_traps(originals, history, trap)
        match_blank_files(originals, history)

        _warn_of_untimed_or_small_files(originals)
        reasons = conversions | strays | copies
        left_out = [LeftOut(file.source, reason) for file, reason in reasons.items()]
        return cls(files=originals, failures=[], left_out=left_out, trap_reasons=trap_reasons)

    def stored_frames(self) -> Counter[str]:
        """Count the frames of these files that the database has, by trap."""
        counts: Counter[str] = Counter()
        for file in self.files:
            if file.trap and file.stored_frames:
                counts[file.trap] += file.stored_frames
        return counts

    def of_trap(self, name: str) -> ImportPlan:
        """Return the same plan, with all its files in that one trap. A path that leads to no file stays without."""
        files = [replace(file, trap=name if file.trap else None) for file in self.files]
        return replace(self, files=files, trap_reasons={name: NAMED_BY_USER})

    def frames(self, least_side: LeastSide = max) -> Iterator[Frame]:
        """Yield one trap's frames after another's, in the order of time. A trap's files without a time come last."""
        yield from self.failures
        by_trap = group_by(self.files, lambda file: file.trap or "")
        for trap in sorted(by_trap):
            timed = [file for file in by_trap[trap] if file.time or file.near]
            untimed = [file for file in by_trap[trap] if not (file.time or file.near)]
            yield from _merge_by_time(timed, least_side)
            for file in untimed:
                yield from file.frames(least_side)


def frames_as_given(paths: Sequence[Path], resolver: TimeResolver, exclude: Sequence[str] = ()) -> Iterator[Frame]:
    """Yield every image in the order given, without a trap. Photos of single specimens are read this way."""
    for found in list_files(paths, exclude):
        if isinstance(found, Frame):
            yield found
        else:
            file = inspect_file(found)
            resolver.set_stated_time(file)
            yield from file.frames()


def _explain_copies(files: Sequence[MediaFile], originals: Sequence[MediaFile]) -> dict[MediaFile, str]:
    """Return each file that is not among the originals, with the one that it is a copy of."""
    kept = set(originals)
    by_content_and_time = {(file.content, file.seconds): file for file in originals}
    by_content = {file.content: file for file in originals}
    reasons = {}
    for file in files:
        if file not in kept:
            original = by_content_and_time.get((file.content, file.seconds)) or by_content[file.content]
            reasons[file] = f"a copy of {original.source}"
    return reasons


def _warn_of_untimed_or_small_files(files: Sequence[MediaFile]) -> None:
    readable = [file for file in files if file.size]
    untimed = [file for file in readable if not file.time]
    if untimed:
        logger.warning(
            "%d files have no time, in them or in their names, such as %s. They belong to no night, and stills among "
            "them are taken to be %g s apart.",
            len(untimed),
            untimed[0].source,
            UNTIMED_INTERVAL,
        )
    small = [file for file in readable if is_small_for_a_frame(file)]
    if small:
        logger.warning("%s is small for a trap frame. If each image is one specimen, pass --crops.", small[0].source)


def _merge_by_time(files: Iterable[MediaFile], least_side: LeastSide) -> Iterator[Frame]:
    """Merge the files' frames, so that a photo taken during a video comes within it.

    Each file is opened only when its time has come. `heapq.merge` would open them all at once.
    """
    open_files = _OpenFiles()
    for file in sorted(files, key=lambda file: (_seconds(file), natural_order(file.source))):
        yield from open_files.frames_until(_seconds(file))
        open_files.add(file.frames(least_side))
    yield from open_files.frames_until(math.inf)


@dataclass(order=True)
class _NextFrame:
    """An open file's next frame. These sort by time, and then in the order in which they were read."""

    seconds: float
    read_order: int
    frame: Frame = field(compare=False)
    rest: Iterator[Frame] = field(compare=False)


class _OpenFiles:
    """Holds the next frame of each open file, and gives out the earliest."""

    def __init__(self) -> None:
        self._heap: list[_NextFrame] = []
        self._read_count = 0

    def add(self, frames: Iterator[Frame]) -> None:
        frame = next(frames, None)
        if frame is not None:
            self._read_count += 1
            entry = _NextFrame(seconds=_seconds(frame), read_order=self._read_count, frame=frame, rest=frames)
            heapq.heappush(self._heap, entry)

    def frames_until(self, seconds: float) -> Iterator[Frame]:
        while self._heap and self._heap[0].seconds <= seconds:
            earliest = heapq.heappop(self._heap)
            yield earliest.frame
            self.add(earliest.rest)


def _seconds(timed: MediaFile | Frame) -> float:
    """Return the time by which a file or a frame is ordered, in seconds since 1970."""
    time = timed.time or timed.near
    return time.timestamp() if time else math.inf
