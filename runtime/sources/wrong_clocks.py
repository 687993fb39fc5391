"""Flags the files of a camera whose clock was reset, never set, or set back."""

from __future__ import annotations

import logging
from itertools import pairwise

from pstn.runtime.io.folders import natural_order
from pstn.runtime.sources import health
from pstn.runtime.sources.grouping import duration_seconds, start_seconds
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.timestamps import LONGEST_GUESS_SECONDS, UNTIMED_INTERVAL, later

logger = logging.getLogger(__name__)

_DAY_SECONDS = 86400
_LONGEST_PAUSE_IN_A_PERIOD = 7 * _DAY_SECONDS
_LEAST_STEP_BACK_OF_A_RESET = 180 * _DAY_SECONDS
_LEAST_STEP_BACK_SECONDS = 600


def flag_wrong_clocks(files: list[MediaFile]) -> None:
    """Give the flag `clock` to files whose camera had a wrong time. They come by folder, in the order of names."""
    timed = [file for file in files if file.time]
    _flag_reset_clocks(timed)
    _flag_clocks_set_back(timed)


def _flag_clocks_set_back(timed: list[MediaFile]) -> None:
    """Flag numbered files that go through the same time twice. Which pass has the right times cannot be known."""
    repeated = _find_repeated_times([file for file in timed if not file.header.name_time])
    if len(repeated) <= 1:  # A single one is a late frame.
        return
    for file in repeated:
        file.faults = (health.CLOCK,)
        file.time_reason = "the camera's time, though its clock was set back; flagged `clock`"
    logger.warning(
        "The camera's clock went back before %s, and %d files repeat earlier times. They are flagged `clock`, and "
        "that night's visits and effort are doubtful. To count them apart, read them with another --trap, "
        "and with --correct if they are stored.",
        repeated[0].source,
        len(repeated),
    )


def _find_repeated_times(files: list[MediaFile]) -> list[MediaFile]:
    """Find the files that lie in a time which their numbered sequence had already passed when the clock went back."""
    repeated = []
    previous = None
    sequence_start = 0.0
    went_back_from = None
    for file in files:
        seconds = start_seconds(file)
        if previous is None or not _has_next_number(previous, file):
            sequence_start = seconds
            went_back_from = None
        elif seconds < start_seconds(previous) - _LEAST_STEP_BACK_SECONDS:
            went_back_from = start_seconds(previous)
        if went_back_from is not None and sequence_start <= seconds <= went_back_from:
            repeated.append(file)
        previous = file
    return repeated


def _flag_reset_clocks(timed: list[MediaFile]) -> None:
    """Flag files from a clock that fell back to its factory date, and place them after the last sound one."""
    reset = _find_factory_dates(timed)
    if not reset:
        return
    example = next(file for file in timed if file in reset)
    logger.warning(
        "%s says %s: the camera's clock was reset, or never set. %d files are flagged `clock`. Those that follow a "
        "sound file are placed right after it, and may have been taken later. Set the clock, and check its battery.",
        example.source,
        f"{example.time:%F %T}",
        len(reset),
    )
    for file in reset:
        file.faults = (health.CLOCK,)
        file.time_reason = "the camera's time, though its clock was reset or never set; flagged `clock`"
    _place_after_sound_files(timed, reset)


def _find_factory_dates(timed: list[MediaFile]) -> set[MediaFile]:
    """Find the files of each period that begins at a factory date. Such a date lies in the past, never ahead."""
    previous_in_number = {file: previous for previous, file in pairwise(timed) if _has_next_number(previous, file)}
    reset: set[MediaFile] = set()
    is_first_period = True
    for period in _split_into_periods(timed):
        first = period[0]
        assert first.time is not None
        if health.is_unset_clock(first.time):
            reset.update(period)
            continue
        step_back = 0.0
        if first in previous_in_number:
            step_back = start_seconds(previous_in_number[first]) - start_seconds(period[-1])
        if first.time.month == 1 and first.time.day == 1:
            is_reset = step_back > 0 or (is_first_period and first.time.hour == 0)
        else:
            is_reset = step_back > _LEAST_STEP_BACK_OF_A_RESET
        if is_reset:
            reset.update(period)
        is_first_period = False
    return reset


def _split_into_periods(timed: list[MediaFile]) -> list[list[MediaFile]]:
    """Sort the files by time, and split them at each pause of over a week."""
    periods: list[list[MediaFile]] = []
    previous_seconds = None
    for file in sorted(timed, key=start_seconds):
        seconds = start_seconds(file)
        if previous_seconds is None or seconds - previous_seconds > _LONGEST_PAUSE_IN_A_PERIOD:
            periods.append([])
        periods[-1].append(file)
        previous_seconds = seconds
    return periods


def _place_after_sound_files(timed: list[MediaFile], reset: set[MediaFile]) -> None:
    """Move each run of reset files to one interval after the sound file before it, and keep the steps within it."""
    stated_seconds = {file: start_seconds(file) for file in timed}
    interval = UNTIMED_INTERVAL
    for previous, file in pairwise(timed):
        step = stated_seconds[file] - stated_seconds[previous]
        is_same_clock = (previous in reset) == (file in reset) and step >= 0
        if is_same_clock and 0 < step < LONGEST_GUESS_SECONDS:
            interval = step
        if file not in reset or previous.folder != file.folder:
            continue
        is_previous_placed = previous not in reset or previous.time_source == "sequence"
        if is_previous_placed and previous.time:
            pause = step if is_same_clock else interval + duration_seconds(previous)
            reason = "placed after the last sound file, since the clock was reset; flagged `clock`"
            file.set_time(later(previous.time, pause), "sequence", reason)


def _has_next_number(previous: MediaFile, file: MediaFile) -> bool:
    """True if the two lie in one folder, and their names differ only in a number that has gone up by one."""
    if previous.folder != file.folder:
        return False
    parts = zip(natural_order(previous.stem), natural_order(file.stem), strict=False)
    differences = [(old, new) for old, new in parts if old != new]
    if len(differences) != 1:
        return False
    old, new = differences[0]
    return isinstance(old, int) and new == old + 1
