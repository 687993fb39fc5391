"""Decides which trap each file belongs to. Folders are different traps if their names differ, or they overlap."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence

from pstn.runtime.io.files import printable
from pstn.runtime.sources.folder_names import names_a_trap, plain_name
from pstn.runtime.sources.grouping import group_by
from pstn.runtime.sources.history import History
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.series import Conflict, Series, find_conflicts, find_overlaps, find_series
from pstn.runtime.sources.stored_traps import HAS_STORED_FILES, Cameras, StoredTrapMatcher, TrapChoice

logger = logging.getLogger(__name__)

NAMED_BY_USER = "--trap names it"
_LONGEST_CONTINUATION_SECONDS = 1800
"""The longest pause after which a folder may carry on another's scene."""


def assign_traps(files: Sequence[MediaFile], history: History, trap: str | None) -> dict[str, str]:
    """Set the trap of each file that has none, and return each trap's reason. `trap` settles every doubt."""
    files = [file for file in files if file.key]
    if not files:
        return {}
    all_series = find_series(files)
    conflicts = find_conflicts(all_series)
    if trap is not None:
        return _assign_named_trap(files, trap, conflicts)

    reasons = {file.trap: HAS_STORED_FILES for file in files if file.trap}
    cameras = _find_cameras(all_series, conflicts, history.traps())
    matcher = StoredTrapMatcher(history, cameras, conflicts)
    for name, camera_series in cameras.items():
        new_trap = TrapChoice(trap=name, reason=_why_a_trap(camera_series, cameras, conflicts))
        for series, choice in matcher.choose(camera_series, new_trap).items():
            reasons.setdefault(choice.trap, choice.reason)
            _fill_in_trap(series.files, choice.trap)
    _log_traps(sorted(reasons), all_series, conflicts)
    return reasons


def _assign_named_trap(files: Sequence[MediaFile], trap: str, conflicts: list[Conflict]) -> dict[str, str]:
    """Give all new files the trap that the user named, and return each trap's reason."""
    if conflicts:
        logger.warning("%s, and --trap makes them one trap.", _describe(conflicts[0]))
    reason_if_stored = f"{HAS_STORED_FILES}, and --correct would move them to {trap}"
    reasons = {file.trap: reason_if_stored for file in files if file.trap}
    reasons[trap] = NAMED_BY_USER
    _fill_in_trap(files, trap)
    return reasons


def _fill_in_trap(files: Sequence[MediaFile], trap: str) -> None:
    for file in files:
        if not file.trap:
            file.trap = trap


def _find_cameras(all_series: list[Series], conflicts: list[Conflict], stored_traps: list[str]) -> Cameras:
    """Group the series by the names in their paths, below the folder that holds them all."""
    root_depth = _shared_depth(all_series)
    root_name = plain_name(all_series[0].path_parts[root_depth - 1])
    # The folders whose names count, each with what it adds to a camera's name.
    name_of_folder = {}
    for series in all_series:
        for folder in series.path_parts[root_depth:]:
            if folder in stored_traps:
                name_of_folder[folder] = printable(folder)
            elif names_a_trap(folder):
                name_of_folder[folder] = plain_name(folder)

    def camera_name(series: Series) -> str:
        names = [name_of_folder[folder] for folder in series.path_parts[root_depth:] if folder in name_of_folder]
        return "/".join(names) or root_name

    # Where only a date or a card's number tells two cameras apart, it is their name.
    with_one_name = [(first, second) for first, second in conflicts if camera_name(first) == camera_name(second)]
    for conflict in with_one_name:
        depth = _shared_depth(conflict)
        for series in conflict:
            if len(series.path_parts) > depth:
                folder = series.path_parts[depth]
                name_of_folder[folder] = printable(folder)

    cameras = group_by(all_series, camera_name)
    _merge_continuations(cameras, conflicts, stored_traps)
    has_stored_name = any(name in stored_traps for name in cameras)
    if len(cameras) == 1 and not has_stored_name:
        return {root_name: all_series}
    return cameras


def _shared_depth(all_series: Sequence[Series]) -> int:
    """Count the leading parts that all the series' paths have in common."""
    paths = [series.path_parts for series in all_series]
    depth = 0
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        depth += 1
    return depth


def _merge_continuations(cameras: Cameras, conflicts: list[Conflict], stored_traps: list[str]) -> None:
    """Merge a camera into the one whose scene it carries on within a night, as when a folder was full or had holes."""
    camera_of = {}
    for name, camera_series in cameras.items():
        for series in camera_series:
            camera_of[series] = name
    conflicts_of = defaultdict(set)
    for first, second in conflicts:
        conflicts_of[first].add(second)
        conflicts_of[second].add(first)

    for overlap in find_overlaps(list(camera_of), slack=_LONGEST_CONTINUATION_SECONDS):
        earlier = camera_of[overlap.earlier]
        later = camera_of[overlap.later]
        if earlier == later or later in stored_traps:
            continue
        are_in_conflict = any(conflicts_of[series].intersection(cameras[earlier]) for series in cameras[later])
        if not are_in_conflict and overlap.shows_one_scene():
            for series in cameras.pop(later):
                camera_of[series] = earlier
                cameras[earlier].append(series)


def _why_a_trap(camera_series: list[Series], cameras: Cameras, conflicts: list[Conflict]) -> str:
    """Explain why one camera's series are a trap of their own."""
    for conflict in conflicts:
        if any(series in camera_series for series in conflict):
            return _describe(conflict)
    if len(cameras) > 1:
        return "its folder's name differs from the other traps'"
    if len(camera_series) > 1:
        count = len(camera_series)
        return f"its {count} folders follow one another, and differ only as cards, dates or parts of a night do"
    return "it is named after the one folder that holds its files"


def _log_traps(traps: list[str], all_series: list[Series], conflicts: list[Conflict]) -> None:
    if len(traps) == 1:
        if len(all_series) > 1:
            logger.info("Its %d folders are one trap, %s. --dry-run says why.", len(all_series), traps[0])
        return
    cause = _describe(conflicts[0]) if conflicts else "The folders have different names"
    logger.warning(
        "%s, so they are different traps. The traps are: %s. If that is wrong, --trap NAME makes them one (with "
        "--correct once they are stored), and --exclude leaves out a folder of copies.",
        cause,
        ", ".join(traps),
    )


def _describe(conflict: Conflict) -> str:
    first, second = conflict
    return f"{first} and {second} overlap in time"
