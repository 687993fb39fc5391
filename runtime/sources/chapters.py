"""Starts each chapter of a recording where the last ended. Cameras stamp them all with the recording's start."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from datetime import date

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.history import StoredFile
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.scenes import same_scene, scene_changes
from pstn.runtime.sources.timestamps import around_time, later, without_digits

logger = logging.getLogger(__name__)

StoredFilesOfNight = Callable[[date], list[StoredFile]]

_LETTER = re.compile(r"[^\W\d_]")
_CHAPTER_SLACK_SECONDS = 1


def chain_chapters(files: list[MediaFile], stored_files_of: StoredFilesOfNight, *, is_one_trap: bool) -> None:
    """Retime the later chapters among one folder's files, which come in the order of their names."""
    videos_by_start = defaultdict(list)
    for file in files:
        if file.video and file.time:
            videos_by_start[file.seconds].append(file)
    recordings = []
    for videos in videos_by_start.values():
        recordings += _split_into_recordings(videos, is_one_trap=is_one_trap)
    contents_on_card = {file.content for file in files}
    for chapters in recordings:
        elapsed = _seconds_stored_before(chapters[0], stored_files_of, contents_on_card)
        _retime(chapters, elapsed)


def _split_into_recordings(videos: list[MediaFile], *, is_one_trap: bool) -> list[list[MediaFile]]:
    """Sort videos that share a start into recordings. Each recording is a list of its chapters."""
    recordings: list[list[MediaFile]] = []
    for video in videos:
        for chapters in recordings:
            if _is_next_chapter(chapters[-1], video, is_one_trap=is_one_trap):
                chapters.append(video)
                break
        else:
            recordings.append([video])
    return recordings


def _is_next_chapter(last: MediaFile, file: MediaFile, *, is_one_trap: bool) -> bool:
    """True if a video carries on from one with the same start, and is not another camera's."""
    if file.size != last.size:
        return False
    if not _names_differ_in_a_counter(last, file):
        return same_scene(last, file)
    if is_one_trap or not scene_changes(last, file):
        return True
    if file.header.name_time:
        return False  # What follows the time in their names tells the two traps apart.
    raise PstnError(
        f"{last.source} and {file.name} are numbered like chapters and have one start, but show different scenes. "
        "If they are one recording, pass --trap NAME. If they are two cameras', give each a folder of its own."
    )


def _names_differ_in_a_counter(one: MediaFile, other: MediaFile) -> bool:
    if not other.header.name_time:
        return without_digits(one.name) == without_digits(other.name)
    prefix, suffix = around_time(one.stem)
    other_prefix, other_suffix = around_time(other.stem)
    return prefix == other_prefix and not _LETTER.search(suffix + other_suffix)


def _seconds_stored_before(first: MediaFile, stored_files_of: StoredFilesOfNight, contents_on_card: set[str]) -> float:
    """Measure the earlier chapters that were read, and then taken off the card."""
    if first.time_source != "video" or first.night is None or first.seconds is None:
        return 0.0
    end = first.seconds
    for stored in stored_files_of(first.night):
        if not stored.is_video or stored.content in contents_on_card:
            continue
        is_named_before = stored.folder == first.folder and stored.name < first.name
        starts_at_end = abs((stored.start or 0) - end) < _CHAPTER_SLACK_SECONDS
        if is_named_before and starts_at_end and stored.end:
            end = stored.end
    return end - first.seconds


def _retime(chapters: list[MediaFile], elapsed: float) -> None:
    """Start the first chapter `elapsed` seconds after its stamp, and each of the others where the last ended."""
    start = chapters[0].time
    assert start is not None
    first_with_content: dict[tuple[str, int], MediaFile] = {}
    for file in chapters:
        assert file.video is not None
        original = first_with_content.setdefault((file.content, file.video.declared_frames), file)
        # GoPro's GX010007 and GX020007 differ in their digits alone, and a copy's name in more.
        is_copy = without_digits(original.name) != without_digits(file.name)
        if is_copy:
            file.time = original.time
            file.time_reason = original.time_reason
            continue
        if elapsed:
            file.time = later(start, elapsed)
            file.time_reason = "a later chapter of one recording, which starts where the last ended"
        elapsed += file.video.seconds
    if len({file.time for file in chapters}) > 1:
        later_count = len(chapters) - 1
        logger.info("%s and the %d after it share a start. Taking them as chapters.", chapters[0].source, later_count)
