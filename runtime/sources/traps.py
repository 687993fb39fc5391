"""Deciding which trap each file belongs to. Folders that overlap in time are different traps; the rest are one."""

from __future__ import annotations

import logging
import os
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.sources.history import History, StoredFile
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.overlap import Span
from pstn.runtime.sources.scenes import same_scene
from pstn.runtime.sources.timestamps import around_time

logger = logging.getLogger(__name__)

_DATE = re.compile(r"[-_ .]*(?<!\d)(19|20)\d\d[-_.]?\d\d[-_.]?\d\d(?!\d)")
_FEWEST_IN_A_SERIES = 3
_LONGEST_HANDOVER_SECONDS = 1800


@dataclass(eq=False)
class _Group:
    """Files that are known to be of one camera."""

    place: tuple[str, ...]
    """The parts of their folder's path, and what their names begin with if the folder has several cameras'."""
    files: list[MediaFile] = field(default_factory=list)

    @cached_property
    def nights(self) -> dict[date, list[MediaFile]]:
        """The readable files of each night, in the order of time."""
        by_night = defaultdict(list)
        for file in sorted(self.files, key=lambda file: file.seconds or 0):
            if file.night and file.size:
                by_night[file.night].append(file)
        return by_night

    @cached_property
    def spans(self) -> dict[date, Span]:
        return {night: _span(files) for night, files in self.nights.items()}

    def looks_like(self, other: _Group, night: date) -> bool:
        """Whether the two show one scene where they are nearest in time."""
        first, second = sorted((self, other), key=lambda group: group.spans[night].start)
        file = second.nights[night][0]
        nearest = first.nights[night][max(0, bisect_left(first.spans[night].starts, file.seconds or 0) - 1)]
        return same_scene(nearest, file)


def assign_traps(files: Sequence[MediaFile], history: History, trap: str | None) -> None:
    """Set the trap of each file that has none. `trap` is the user's word, and settles every doubt."""
    files = [file for file in files if file.key]
    if not files:
        return
    groups = [group for folder in _by_folder(files) for group in _by_camera(folder)]
    rivals = list(_rivals(groups))
    if trap is not None:
        if rivals:
            logger.warning("%s overlap in time, and --trap makes them one trap.", " and ".join(map(_path, rivals[0])))
        for file in files:
            file.trap = file.trap or trap
        return
    cameras = _name_cameras(groups, rivals, history.traps())
    _KnownTraps(history, files).assign(cameras)
    if len(cameras) == 1 and len(groups) > 1:
        logger.info("Its %d folders do not overlap in time, so they are one trap, %s.", len(groups), files[-1].trap)
    if rivals:
        names = sorted({file.trap for file in files if file.trap})
        logger.warning(
            "%s overlap in time, so they are different traps. The traps are: %s. If that is wrong, --trap NAME makes "
            "them one, and --exclude leaves out a folder of copies.",
            *(" and ".join(map(_path, rivals[0])), ", ".join(names)),
        )


def _span(files: Iterable[MediaFile]) -> Span:
    return Span.of((file.seconds or 0, (file.seconds or 0) + _length(file)) for file in files)


def _length(file: MediaFile) -> float:
    return file.video.seconds if file.video else 0.0


def _path(group: _Group) -> str:
    return str(Path(*group.place))


def _by_folder(files: Iterable[MediaFile]) -> Iterable[_Group]:
    folders: dict[str, _Group] = {}
    for file in files:
        if file.folder not in folders:
            folders[file.folder] = _Group(Path(file.folder).parts)
        folders[file.folder].files.append(file)
    return folders.values()


def _by_camera(folder: _Group) -> list[_Group]:
    """Split a folder that several cameras wrote to, by the names around the time or by the camera in the EXIF."""
    series = defaultdict(list)
    for file in folder.files:
        series[(*around_time(file.stem), file.camera)].append(file)
    series_of = {
        marks: files for marks, files in series.items() if len(files) >= _FEWEST_IN_A_SERIES or files[0].is_video
    }
    telling = [len(set(column)) > 1 for column in zip(*series_of, strict=True)]
    groups = [
        _Group((*folder.place, next(filter(None, compress(marks, telling)), folder.place[-1])), files)
        for marks, files in series_of.items()
    ]
    apart = {group for a, b, night in _overlaps(groups) if not a.looks_like(b, night) for group in (a, b)}
    if not apart:
        return [folder]
    taken = {file for group in apart for file in group.files}
    rest = _Group(folder.place, [file for file in folder.files if file not in taken])
    return [group for group in groups if group in apart] + [rest] * bool(rest.files)


def _overlaps(groups: Sequence[_Group]) -> Iterator[tuple[_Group, _Group, date]]:
    by_night = defaultdict(list)
    for group in groups:
        for night in group.spans:
            by_night[night].append(group)
    for night, active in sorted(by_night.items()):
        running: list[_Group] = []
        for group in sorted(active, key=lambda group: group.spans[night].start):
            running = [other for other in running if other.spans[night].overlaps(group.spans[night])]
            yield from ((other, group, night) for other in running)
            running.append(group)


def _rivals(groups: Sequence[_Group]) -> Iterator[tuple[_Group, _Group]]:
    """The pairs that cannot be one camera's. Frames that fill another folder's holes, with its scene, can."""
    for first, second, night in _overlaps(groups):
        if not (first.spans[night].interlocks(second.spans[night]) and first.looks_like(second, night)):
            yield first, second


def _name_cameras(
    groups: list[_Group], rivals: list[tuple[_Group, _Group]], stored: list[str]
) -> dict[str, list[_Group]]:
    """Name each group by the folders at which rivals' paths part, or that have a stored trap's name.

    A date in a folder's name is no part of it.
    """
    shared = len(os.path.commonprefix([list(group.place) for group in groups]))  # noqa: RUF071 - of lists
    root = groups[0].place[shared - 1]
    known = {_undated(part) for group in groups for part in group.place[shared:]}.intersection(stored)
    if not rivals and len(known) < 2:
        return {_undated(root): groups}
    telling: dict[str, str] = {}
    for first, second in rivals:
        depth = len(os.path.commonprefix([list(first.place), list(second.place)]))  # noqa: RUF071
        parts = [group.place[depth] for group in (first, second) if len(group.place) > depth]
        is_told_by_date = len(set(map(_undated, parts))) < len(parts)
        for part in parts:
            telling[part] = printable(part) if is_told_by_date else telling.get(part, _undated(part))
    names = known.union(telling.values())
    cameras = defaultdict(list)
    for group in groups:
        below = [telling.get(part, _undated(part)) for part in group.place[shared:]]
        own = next((part for part in below if not _DATE.fullmatch(part)), _undated(root))
        cameras["/".join(part for part in below if part in names) or own].append(group)
    return _joined(cameras, rivals, stored)


def _joined(
    cameras: dict[str, list[_Group]], rivals: list[tuple[_Group, _Group]], stored: list[str]
) -> dict[str, list[_Group]]:
    """Join a camera to the one that it takes over from, with the same scene, as when its folder was full."""
    whole = {name: _Group((), [file for group in groups for file in group.files]) for name, groups in cameras.items()}
    timed = sorted(
        (name for name in whole if whole[name].spans), key=lambda name: whole[name].spans[min(whole[name].spans)].start
    )
    last_of: dict[str, _Group] = {}
    for name in timed:
        night = min(whole[name].spans)
        start = whole[name].spans[night].start
        for earlier, last in () if name in stored else last_of.items():
            pause = start - last.spans[night].end if max(last.spans) == night else -1
            is_rival = any(
                {a, b} & set(cameras[earlier]) and {a, b} & set(cameras[name]) for a, b in rivals if pause >= 0
            )
            if 0 <= pause < _LONGEST_HANDOVER_SECONDS and not is_rival and last.looks_like(whole[name], night):
                cameras[earlier] += cameras.pop(name)
                last_of[earlier] = whole[name]
                break
        else:
            last_of[name] = whole[name]
    return cameras


def _undated(part: str) -> str:
    return printable(_DATE.sub("", part).strip("-_ .") or part)


class _KnownTraps:
    """Fits a card's cameras to the traps that a database has."""

    def __init__(self, history: History, files: Sequence[MediaFile]) -> None:
        self._history, self._traps = history, history.traps()
        self._keys = {file.key for file in files}
        self._blanks = {file.content for file in files if file.is_blank}
        self._files_of = lru_cache(4)(history.files_of)

    def assign(self, cameras: dict[str, list[_Group]]) -> None:
        stored = {
            name: Counter(file.trap for group in groups for file in group.files if file.trap)
            for name, groups in cameras.items()
        }
        shared = {trap for trap, count in Counter(t for own in stored.values() for t in own).items() if count > 1}
        for name, groups in cameras.items():
            new = _Group(groups[0].place, [file for group in groups for file in group.files if not file.trap])
            if not new.files:
                continue
            if own := [trap for trap, _ in stored[name].most_common() if trap == name or trap not in shared]:
                trap = own[0]
            else:
                trap = self._trap_for(name, new, is_alone=len(cameras) == 1)
            for mixed in sorted(shared.intersection(stored[name]) - {trap}):
                logger.warning(
                    "Earlier frames of %s stay in the trap %s, with another camera's. A new --db would part them.",
                    *(trap, mixed),
                )
            for group in groups:
                of_group = next((file.trap for file in group.files if file.trap in own), trap)
                for file in group.files:
                    file.trap = file.trap or of_group

    def _trap_for(self, name: str, new: _Group, *, is_alone: bool) -> str:
        folders = sorted({file.folder for file in new.files})
        by_name = [trap for trap in self._traps if trap == name]
        if not is_alone:
            candidates = by_name
        else:
            by_folder = sorted({trap for folder in folders for trap in self._history.traps_of_folder(folder)})
            by_parent = [trap for trap in self._traps if trap in map(_undated, new.place)]
            candidates = by_folder or by_name or by_parent or self._traps
        free = [trap for trap in candidates if not self._clashes(new, trap)]
        where = os.path.commonpath(folders)
        if len(candidates) == len(free) == 1:
            return free[0]
        if free:
            raise PstnError(
                f"The database has the traps {', '.join(self._traps)}. Say whose {where} is with --trap NAME."
            )
        if name in self._traps or any(map(self._history.traps_of_folder, folders if is_alone else ())):
            raise PstnError(
                f"{where} overlaps in time with other stored frames of the trap {candidates[0]}. If they "
                f"are further frames of that camera, pass --trap {candidates[0]}, and if of another, another name. "
                "If they are converted copies of stored frames, leave them out."
            )
        if candidates:
            logger.warning(
                "%s overlaps in time with the stored trap %s, so it is another trap, %s. --trap names a card's trap.",
                *(where, candidates[0], name),
            )
        return name

    def _clashes(self, new: _Group, trap: str) -> bool:
        """Whether the trap was taking other pictures at the time. Those still beside the new ones are the same card."""
        folders = {file.folder for file in new.files}
        for night, span in new.spans.items():
            old = [
                file
                for file in self._files_of(night)
                if file.trap == trap and file.frames and file.key not in self._keys and file.content not in self._blanks
            ]
            if old and not (old[0].folder in folders and _is_still_there(old[0], new)):
                stored = Span.of((file.start or 0, file.end or 0) for file in old)
                if stored.overlaps(span) and not stored.interlocks(span):
                    return True
        return False


def _is_still_there(old: StoredFile, new: _Group) -> bool:
    is_replaced = any((file.folder, file.name) == (old.folder, old.name) for file in new.files)
    return Path(old.folder, old.name).exists() and not is_replaced
