"""Gives each file of a card its time: first the one that it states, and then what the files beside it show."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

from pstn.runtime.io.folders import natural_order
from pstn.runtime.sources.chapters import chain_chapters
from pstn.runtime.sources.clocks import Stamp, TimeResolver
from pstn.runtime.sources.folder_names import trap_names_in
from pstn.runtime.sources.grouping import group_by, start_seconds
from pstn.runtime.sources.history import CACHED_NIGHTS, History
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.timestamps import LONGEST_GUESS_SECONDS, later, night_of, without_digits
from pstn.runtime.sources.wrong_clocks import flag_wrong_clocks

_CLEARLY_NEARER = 4
"""One reading of a video's time is believed if the other is this many times as far from the photos beside it."""


def set_file_times(files: Sequence[MediaFile], resolver: TimeResolver, history: History, *, is_one_trap: bool) -> None:
    """Set each file's time and its reason, by its own stamps and by those of the files in its folder."""
    folders = list(group_by(files, lambda file: file.folder).values())
    in_name_order = []
    for folder_files in folders:
        folder_files.sort(key=lambda file: natural_order(file.name))
        in_name_order += folder_files

    for file in in_name_order:
        resolver.set_stated_time(file)
    _follow_unshifted_clocks(in_name_order, resolver)
    stored_files_of = lru_cache(CACHED_NIGHTS)(history.files_of)
    for folder_files in folders:
        if resolver.video_clock == "auto":
            _choose_video_clock(folder_files, resolver)
        chain_chapters(folder_files, stored_files_of, is_one_trap=is_one_trap)
    flag_wrong_clocks(in_name_order)
    for folder_files in folders:
        _place_unreadable_files(folder_files)
        _interpolate_lost_times(folder_files)


def _follow_unshifted_clocks(files: Sequence[MediaFile], resolver: TimeResolver) -> None:
    """Keep a camera's night on standard time, if the camera wrote a time in the hour that spring skips."""
    camera_nights: dict[object, dict[MediaFile, Stamp]] = defaultdict(dict)
    for file in files:
        if not file.time:
            continue
        stamp = resolver.stamps(file)[0]
        if stamp.time.tzinfo is None:
            camera_night = (trap_names_in(file.folder), file.header.camera, night_of(stamp.time))
            camera_nights[camera_night][file] = stamp
    for stamps in camera_nights.values():
        for file, stamp in stamps.items():
            if _is_in_skipped_hour(stamp.time, resolver.zone):
                _read_as_standard_time(stamps, file, resolver)
                break


def _is_in_skipped_hour(written: datetime, zone: ZoneInfo) -> bool:
    """True if the zone's clocks jumped over this time."""
    by_old_offset = written.replace(tzinfo=zone, fold=0).timestamp()
    by_new_offset = written.replace(tzinfo=zone, fold=1).timestamp()
    return by_new_offset < by_old_offset


def _read_as_standard_time(stamps: dict[MediaFile, Stamp], in_skipped_hour: MediaFile, resolver: TimeResolver) -> None:
    """Retime one camera's night with the offset that the zone had before its clocks went forward."""
    skipped = stamps[in_skipped_hour].time
    offset = resolver.zone.utcoffset(skipped) or timedelta()
    for file, stamp in stamps.items():
        time = stamp.time.replace(tzinfo=timezone(offset)).astimezone(resolver.zone)
        file.set_time(time, stamp.source, f"{stamp.reason}, on a clock that stayed on standard time")
    hours = offset / timedelta(hours=1)
    # The Etc zones have the opposite sign.
    example = f", such as Etc/GMT{-hours:+.0f}" if hours.is_integer() else ""
    resolver.warn_once(
        f"skipped hour of {skipped:%F}",
        f"{in_skipped_hour.source}: clocks went forward and skipped {skipped:%F %H:%M}, so this camera's did not. That "
        "night is read as standard time, and later ones as summer time. If the camera never shifts, give "
        f"--timezone (timezone in season.toml) a zone that does not{example}. Add --correct for stored files.",
    )


def _choose_video_clock(files: list[MediaFile], resolver: TimeResolver) -> None:
    """Read a folder's videos as local time, if that puts them beside the photos that were taken between them."""
    local_times = {}
    for file in files:
        # Where the zone is at UTC, both readings are the same.
        if file.time_source == "video" and file.header.inner_time and file.time and file.time.utcoffset():
            local_times[file] = file.header.inner_time.replace(tzinfo=resolver.zone)
    if not local_times:
        return
    distance_if_utc = _median_distance_to_photos(files, {video: start_seconds(video) for video in local_times})
    distance_if_local = _median_distance_to_photos(
        files, {video: time.timestamp() for video, time in local_times.items()}
    )
    if _CLEARLY_NEARER * distance_if_utc < distance_if_local:
        return
    first = next(iter(local_times))
    if _CLEARLY_NEARER * distance_if_local < distance_if_utc:
        resolver.warn_once(
            "local video clock",
            f"{first.source}: the photos beside it show that this camera writes local time where videos have UTC. "
            "Reading it as local, here and for files like it. --video-clock utc overrules that.",
        )
        for video, time in local_times.items():
            video.set_time(time, "video", "the video's creation time, as local time, which the photos beside it show")
    else:
        resolver.warn_once(
            "doubtful video clock",
            f"{first.source} starts at {first.time:%F %T} if its time is UTC, as the standard has it. Some cameras "
            f"write local time, which would be {local_times[first]:%T}. Using UTC; --video-clock utc or local settles "
            "it (video_clock in season.toml). Add --correct for files that are stored.",
        )
        for video in local_times:
            video.time_reason = "the video's creation time, as UTC, which nothing confirms; see --video-clock"


def _median_distance_to_photos(files: list[MediaFile], video_starts: dict[MediaFile, float]) -> float:
    """Measure how many seconds videos with these starts lie from the photos beside them. Without photos, return 0."""
    photos = {file for file in files if file.time and not file.is_video}
    photo_before = _last_before_each(files, photos)
    photo_after = _last_before_each(reversed(files), photos)
    distances = []
    for video, start in video_starts.items():
        neighbours = [photo for photo in (photo_before[video], photo_after[video]) if photo]
        if neighbours:
            distances.append(min(abs(start - start_seconds(photo)) for photo in neighbours))
    return statistics.median(distances) if distances else 0.0


def _place_unreadable_files(files: list[MediaFile]) -> None:
    """Put each of a folder's unreadable files that has no time into the night of a file beside it."""
    timed = {file for file in files if file.time}
    timed_before = _last_before_each(files, timed)
    timed_after = _last_before_each(reversed(files), timed)
    for file in files:
        neighbour = timed_before[file] or timed_after[file]
        if neighbour and not file.time and file.size is None:
            file.near = neighbour.time
            file.time_reason = "unreadable, so in the night of the file beside it"


def _interpolate_lost_times(files: list[MediaFile]) -> None:
    """Space a folder's frames that lost their stamps evenly between their neighbours."""
    anchors = {file for file in files if file.time and not file.header.fallback_time}
    anchor_before = _last_before_each(files, anchors)
    anchor_after = _last_before_each(reversed(files), anchors)
    lost_between = defaultdict(list)
    for file in files:
        before = anchor_before[file]
        after = anchor_after[file]
        if file not in anchors and before and after and _has_lost_its_time(file, before, after):
            lost_between[before, after].append(file)
    for (before, after), lost in lost_between.items():
        assert before.time is not None
        step = (start_seconds(after) - start_seconds(before)) / (len(lost) + 1)
        for number, file in enumerate(lost, start=1):
            file.set_time(later(before.time, number * step), "sequence", "evenly spaced between its neighbours")


def _has_lost_its_time(file: MediaFile, before: MediaFile, after: MediaFile) -> bool:
    """True if a file is of its neighbours' series, and has no time or only that at which it was edited."""
    start = start_seconds(before)
    end = start_seconds(after)
    if file.seconds is not None and start <= file.seconds <= end:
        return False
    has_their_size = file.size is not None and before.size == file.size == after.size
    has_their_name = without_digits(before.name) == without_digits(file.name)
    return has_their_size and has_their_name and 0 < end - start < LONGEST_GUESS_SECONDS


def _last_before_each(files: Iterable[MediaFile], candidates: set[MediaFile]) -> dict[MediaFile, MediaFile | None]:
    """Map each file to the last of the candidates that comes before it."""
    last_before: dict[MediaFile, MediaFile | None] = {}
    last = None
    for file in files:
        last_before[file] = last
        if file in candidates:
            last = file
    return last_before
