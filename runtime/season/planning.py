"""Finds what is new on a trap's cards, night by night."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pstn.runtime.io.batching import batched
from pstn.runtime.season.tasks import inspect_files
from pstn.runtime.season.traps import SeasonTrap
from pstn.runtime.season.workers import Workers
from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.duplicates import warn_of_other_times
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.listing import list_files
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.plan import ImportPlan
from pstn.runtime.sources.timestamps import named_zone, night_of
from pstn.runtime.store.history import StoredHistory

_FILES_PER_TASK = 500


@dataclass(frozen=True)
class TrapPlan:
    """What one [[trap]] table's folder holds."""

    nights: list[str]
    """The date of each night that the trap's cards have, stored or not. Frames without a time have an empty one."""
    due: dict[str, list[MediaFile]]
    """The files that are not yet stored, by night and in that order."""
    failures: list[Frame]
    """The folders that could not be read."""
    of_other_nights: list[MediaFile]
    """The files from outside the table's dates."""


def plan_trap(trap: SeasonTrap, history: StoredHistory, workers: Workers) -> TrapPlan:
    """Sort a trap's files into nights, and find those that are not yet stored."""
    assert trap.frames is not None
    settings = trap.settings
    zone = named_zone(settings.timezone)
    folders = [Path(trap.frames)]
    listed = list(list_files(folders, settings.exclude))
    paths = [found for found in listed if isinstance(found, Path)]
    failures = [found for found in listed if isinstance(found, Frame)]
    resolver = TimeResolver(zone, settings.time_from, settings.video_clock)
    card = ImportPlan.arrange(_inspect(trap, paths, workers), folders, resolver, history, trap.name)

    by_night = defaultdict(list)
    of_other_nights = []
    for file in card.files:
        time = file.time or file.near
        night = night_of(time) if time else None
        if trap.stay.has(night):
            by_night[night.isoformat() if night else ""].append(file)
        else:
            of_other_nights.append(file)
    nights = sorted(by_night, key=lambda night: (night == "", night))  # Frames without a time come last.
    warn_of_other_times(chain.from_iterable(by_night[night] for night in nights))

    due = {}
    for date in nights:
        if files := [file for file in by_night[date] if _is_due(file, history)]:
            due[date] = files
    history.refuse_other_zone(chain.from_iterable(due.values()), zone.key)
    return TrapPlan(nights=nights, due=due, failures=failures, of_other_nights=of_other_nights)


def _inspect(trap: SeasonTrap, paths: list[Path], workers: Workers) -> list[MediaFile]:
    """Let the workers read the files' headers, which is most of the work of planning."""
    futures = [workers.submit(inspect_files, Path.cwd(), trap, batch) for batch in batched(paths, _FILES_PER_TASK)]
    inspected = []
    for future in futures:
        inspected += future.result()
    return inspected


def _is_due(file: MediaFile, history: StoredHistory) -> bool:
    """Say whether a file has a frame to store. A video may have grown, and an unreadable file may be readable now."""
    if _is_wholly_stored(file):
        return False
    if not (file.stored_frames or history.has_failed(file)):
        return True
    next_frame = next(file.frames(), None)
    if next_frame is None:
        return False
    fails_again = bool(next_frame.error) and history.has_failed(file)
    return not fails_again


def _is_wholly_stored(file: MediaFile) -> bool:
    """Say whether all frames that a file's header promises are stored. A video may promise no number."""
    if not file.video:
        return file.stored_frames > 0
    if not file.video.declared_frames:
        return False
    return file.stored_frames >= file.video.declared_frames
