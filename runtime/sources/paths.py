"""Frames from the files and folders on a command line."""

from __future__ import annotations

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io.folders import is_clutter, walk_files
from pstn.runtime.io.images import IMAGE_SUFFIXES, read_image
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.timestamps import Timekeeper
from pstn.runtime.sources.video import VIDEO_SUFFIXES, Video

logger = logging.getLogger(__name__)

_KEY_BYTES, _KEY_SAMPLES = 1 << 16, 8


def read_paths(paths: Iterable[Path], times: Timekeeper, known: dict[str, int] | None = None) -> Iterator[Frame]:
    """In the order given. What cannot be read becomes a frame with an error, and the rest goes on.

    `known` has the number of frames already taken from each key. Those are passed over, and it is kept up to date.
    """
    repeated = 0
    for found in _files(paths):
        if isinstance(found, Frame):
            yield found
            continue
        is_video = found.suffix.lower() in VIDEO_SUFFIXES
        try:
            key = _content_key(found, may_grow=is_video)
        except OSError as error:
            yield _failure(found, f"{error.strerror}; check the path and its permissions")
            continue
        time, time_source = times.of_video(found) if is_video else times.of_image(found)
        start, skip = Frame(str(found), time=time, time_source=time_source, key=key), (known or {}).get(key, 0)
        repeated += skip
        for frame in _video(found, start, skip) if is_video else [] if skip else [_still(found, start)]:
            if known is not None and frame.error is None:
                known[key] = frame.index + 1
            yield frame
    if repeated:
        logger.info("Passed over %d frames that the database already has.", repeated)


def _files(paths: Iterable[Path]) -> Iterator[Path | Frame]:
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where a folder above may not be entered.
            yield from _files_in(path)
        elif is_clutter(path.name):
            logger.info("Skipping %s, which is hidden or the operating system's.", path)
        else:
            yield path


def _files_in(folder: Path) -> Iterator[Path | Frame]:
    failures: list[OSError] = []
    skipped: Counter[str] = Counter()
    empty = True
    for path in walk_files(folder, failures.append):
        if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            empty = False
            yield path
        else:
            skipped[path.suffix.lower() or "no extension"] += 1
    if skipped:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in skipped.most_common(5))
        logger.info("Skipped files in %s that are no known kind of image or video: %s.", folder, kinds)
    for failure in failures:
        yield _failure(Path(failure.filename), f"{failure.strerror}; check the folder's permissions")
    if empty and not failures:
        yield _failure(folder, "the folder holds no image or video; check the path")


def _video(path: Path, start: Frame, skip: int) -> Iterator[Frame]:
    start, count = replace(start, kind="video"), skip
    try:
        video = Video.open(path)
        start = replace(start, frame_rate=video.frame_rate)
        for index, seconds, pixels in video.frames(skip):
            time = start.time and datetime.fromtimestamp(start.time.timestamp() + seconds, start.time.tzinfo)
            yield replace(start, index=index, pixels=pixels, time=time)
            count = index + 1
    except UnreadableInputError as error:
        yield replace(start, index=count, error=str(error))


def _still(path: Path, start: Frame) -> Frame:
    try:
        return replace(start, pixels=read_image(path))
    except UnreadableInputError as error:
        return replace(start, error=str(error))


def _failure(path: Path, error: str) -> Frame:
    return Frame(str(path), error=error)


def _content_key(path: Path, *, may_grow: bool) -> str:
    """From its name and samples of its bytes, so that resuming need not read a season's files whole.

    Only a video's start counts, so that one which has grown is continued.
    """
    with path.open("rb") as file:
        size = 0 if may_grow else os.fstat(file.fileno()).st_size
        digest = hashlib.sha256(b"%s/%d/%s" % (os.fsencode(path.name), size, file.read(_KEY_BYTES)))
        # Uncompressed frames have one size, and may all begin with the same black border.
        for start in range(0, size, size // _KEY_SAMPLES + 1):
            file.seek(start)
            digest.update(file.read(_KEY_BYTES // _KEY_SAMPLES))
    return digest.hexdigest()[:32]
