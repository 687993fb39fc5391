"""Sorts files into series that are each of one camera, and finds the series that ran at the same time."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

from pstn.runtime.sources.grouping import duration_seconds, group_by, start_seconds
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.overlap import Span
from pstn.runtime.sources.scenes import same_scene
from pstn.runtime.sources.timestamps import around_time

_FEWEST_PHOTOS_IN_A_SERIES = 3

_Marks = tuple[str, str, str]
"""What may tell cameras in one folder apart: the text before the time in a name, that after it, and EXIF's camera."""


@dataclass(eq=False)
class Series:
    """Files that are known to be of one camera."""

    path_parts: tuple[str, ...]
    """The parts of their folder's path, and then the camera's mark if several cameras wrote to that folder."""
    files: list[MediaFile]

    def __str__(self) -> str:
        return str(Path(*self.path_parts))

    @cached_property
    def nights(self) -> dict[date, list[MediaFile]]:
        """The readable files of each night, in the order of time."""
        by_night = defaultdict(list)
        for file in sorted(self.files, key=start_seconds):
            if file.night and file.size:
                by_night[file.night].append(file)
        return by_night

    @cached_property
    def spans(self) -> dict[date, Span]:
        """The times of those files, for each night."""
        return {night: Span.of(map(_start_and_end, files)) for night, files in self.nights.items()}


Conflict = tuple[Series, Series]
"""Two series that cannot be one camera's, since they ran at the same time. The first began earlier."""


@dataclass(frozen=True)
class Overlap:
    """Two series that ran at the same time in one night."""

    earlier: Series
    later: Series
    night: date

    def interleaves(self) -> bool:
        """True if the frames of one series fill the holes of the other."""
        return self.earlier.spans[self.night].interleaves(self.later.spans[self.night])

    def shows_one_scene(self) -> bool:
        """True if the later series' first file shows what the earlier series showed just before."""
        first_of_later = self.later.nights[self.night][0]
        position = bisect_left(self.earlier.spans[self.night].starts, start_seconds(first_of_later))
        just_before = self.earlier.nights[self.night][max(0, position - 1)]
        return same_scene(just_before, first_of_later)


def find_series(files: Iterable[MediaFile]) -> list[Series]:
    """Make a series of each folder, or of each camera that wrote to it."""
    all_series = []
    for folder, folder_files in group_by(files, lambda file: file.folder).items():
        all_series += _split_by_camera(Path(folder).parts, folder_files)
    return all_series


def find_overlaps(all_series: Sequence[Series], slack: float = 0.0) -> Iterator[Overlap]:
    """Yield each pair of series that overlap in a night, or that are less than `slack` seconds apart."""
    by_night = defaultdict(list)
    for series in all_series:
        for night in series.spans:
            by_night[night].append(series)
    for night in sorted(by_night):
        running: list[Series] = []
        for series in sorted(by_night[night], key=lambda series: series.spans[night].start):
            span = series.spans[night]
            running = [earlier for earlier in running if earlier.spans[night].overlaps(span, slack)]
            for earlier in running:
                yield Overlap(earlier=earlier, later=series, night=night)
            running.append(series)


def find_conflicts(all_series: Sequence[Series]) -> list[Conflict]:
    """Find the pairs that cannot be one camera's. Frames that fill another folder's holes, with its scene, can."""
    conflicts = []
    for overlap in find_overlaps(all_series):
        is_one_camera = overlap.interleaves() and overlap.shows_one_scene()
        if not is_one_camera:
            conflicts.append((overlap.earlier, overlap.later))
    return list(dict.fromkeys(conflicts))  # Once each, though a pair may overlap in many nights.


def _start_and_end(file: MediaFile) -> tuple[float, float]:
    start = start_seconds(file)
    return start, start + duration_seconds(file)


def _split_by_camera(folder_parts: tuple[str, ...], files: list[MediaFile]) -> list[Series]:
    """Split a folder's files where differently marked ones ran at the same time and show different scenes."""
    candidates = _series_by_marks(folder_parts, files)
    of_own_camera = set()
    for overlap in find_overlaps(candidates):
        if not overlap.shows_one_scene():
            of_own_camera.update([overlap.earlier, overlap.later])
    all_series = [series for series in candidates if series in of_own_camera]
    split_off = set()
    for series in all_series:
        split_off.update(series.files)
    rest = [file for file in files if file not in split_off]
    if rest:
        all_series.append(Series(folder_parts, rest))
    return all_series


def _series_by_marks(folder_parts: tuple[str, ...], files: list[MediaFile]) -> list[Series]:
    """Make a series of each group of a folder's files that share their marks, unless it is only a few photos."""
    groups = {}
    for marks, group in group_by(files, _marks_of).items():
        if len(group) >= _FEWEST_PHOTOS_IN_A_SERIES or group[0].is_video:
            groups[marks] = group
    # For each kind of mark, the values that it has in this folder.
    values_by_kind = [set(values) for values in zip(*groups, strict=True)]
    all_series = []
    for marks, group in groups.items():
        distinctive = [mark for mark, values in zip(marks, values_by_kind, strict=True) if mark and len(values) > 1]
        name = distinctive[0] if distinctive else folder_parts[-1]
        all_series.append(Series((*folder_parts, name), group))
    return all_series


def _marks_of(file: MediaFile) -> _Marks:
    prefix, suffix = around_time(file.stem)
    return prefix, suffix, file.header.camera
