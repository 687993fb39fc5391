"""Finding the files of a camera whose clock was reset, never set, or set back."""

from __future__ import annotations

import logging
from itertools import pairwise

from pstn.runtime.io.folders import natural_order
from pstn.runtime.sources import health
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.timestamps import LONGEST_GUESS_SECONDS, UNTIMED_INTERVAL, later

logger = logging.getLogger(__name__)

_SEASONS_APART, _ERAS_APART = 180 * 86400, 7 * 86400
_LEAST_STEP_BACK = 600


def flag_wrong_clocks(files: list[MediaFile]) -> None:
    """The files come by folder, each in the order of its names."""
    _flag_reset_clocks(files)
    _flag_steps_back(files)


def _flag_steps_back(files: list[MediaFile]) -> None:
    """Flag numbered files that go through the same time twice. Which pass has the right times cannot be known."""
    timed = [file for file in files if file.time and not file.name_time]
    repeated, start, latest = [], 0.0, None
    for before, file in zip([None, *timed], timed, strict=False):
        if before is None or not _is_next_in_count(before, file):
            start, latest = _seconds(file), None
        elif _seconds(file) < _seconds(before) - _LEAST_STEP_BACK:
            latest = _seconds(before)
        if latest is not None and start <= _seconds(file) <= latest:
            repeated.append(file)
    if len(repeated) > 1:  # A single one is a late frame.
        for file in repeated:
            file.faults = (health.CLOCK,)
        logger.warning(
            "The camera's clock went back before %s, and %d files repeat earlier times. They are flagged `clock`, and "
            "that night's visits and effort are doubtful. To count them apart, read them with another --trap.",
            *(repeated[0].source, len(repeated)),
        )


def _flag_reset_clocks(files: list[MediaFile]) -> None:
    """Flag files from a clock that fell back to its factory date, and place them after the last sound one."""
    timed = [file for file in files if file.time]
    by_time = sorted(timed, key=_seconds)
    eras = [[file] for file in by_time[:1]]
    for before, file in pairwise(by_time):
        if _seconds(file) - _seconds(before) > _ERAS_APART:
            eras.append([])
        eras[-1].append(file)
    previous = {file: before for before, file in pairwise(timed) if _is_next_in_count(before, file)}
    reset: set[MediaFile] = set()
    for era in eras:
        start, prior = era[0].time, previous.get(era[0])
        assert start is not None
        fell_back = prior is not None and _seconds(prior) > _seconds(era[-1]) + _SEASONS_APART
        is_new_year = (start.month, start.day) == (1, 1)
        is_long_ago = _seconds(by_time[-1]) > _seconds(era[-1]) + _SEASONS_APART
        if health.is_unset_clock(start) or fell_back or (is_new_year and (start.hour == 0 or prior or is_long_ago)):
            reset.update(era)
    if not reset:
        return
    example = next(file for file in timed if file in reset)
    stated, interval = f"{example.time:%F %T}", UNTIMED_INTERVAL
    own = {file: _seconds(file) for file in timed}
    for before, file in pairwise(timed):
        step = own[file] - own[before]
        is_same_clock = (before in reset) == (file in reset) and step >= 0
        interval = step if is_same_clock and 0 < step < LONGEST_GUESS_SECONDS else interval
        follows_sound = before not in reset or before.time_source == "sequence"
        if file in reset and follows_sound and before.time and before.folder == file.folder:
            pause = step if is_same_clock else interval + (before.video.seconds if before.video else 0)
            file.time, file.time_source = later(before.time, pause), "sequence"
    for file in reset:
        file.faults = (health.CLOCK,)
    logger.warning(
        "%s says %s: the camera's clock was reset, or never set. %d files are flagged `clock`. Those that follow a "
        "sound file are placed right after it, and may have been taken later. Set the clock, and check its battery.",
        *(example.source, stated, len(reset)),
    )


def _is_next_in_count(before: MediaFile, file: MediaFile) -> bool:
    first, second = natural_order(before.stem), natural_order(file.stem)
    steps = [(a, b) for a, b in zip(first, second, strict=False) if a != b]
    return before.folder == file.folder and len(steps) == 1 and str(steps[0][1]) == _plus_one(steps[0][0])


def _plus_one(part: str | int) -> str | None:
    return str(part + 1) if isinstance(part, int) else None


def _seconds(file: MediaFile) -> float:
    return file.seconds or 0.0
