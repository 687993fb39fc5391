"""Frames from the files and folders on a command line."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.folders import is_clutter, walk_files
from pstn.runtime.images import IMAGE_SUFFIXES, read_image
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.video import VIDEO_SUFFIXES, read_video

logger = logging.getLogger(__name__)


def read_paths(paths: Iterable[Path]) -> Iterator[Frame]:
    """In the order given. What cannot be read becomes a frame with an error, and the rest goes on."""
    for path in paths:
        if path.is_dir():
            yield from _read_folder(path)
        elif is_clutter(path.name) and path.exists():
            logger.info("Skipping %s, which is the operating system's.", path)
        else:
            yield from _read_file(path)


def _read_folder(folder: Path) -> Iterator[Frame]:
    failures: list[OSError] = []
    skipped: Counter[str] = Counter()
    empty = True
    for path in walk_files(folder, failures.append):
        if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            empty = False
            yield from _read_file(path)
        else:
            skipped[path.suffix.lower() or "no extension"] += 1
    if skipped:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in skipped.most_common(5))
        logger.info("Skipped files in %s that are no known kind of image or video: %s.", folder, kinds)
    for failure in failures:
        yield Frame(str(failure.filename), error=f"{failure.strerror}; check the folder's permissions")
    if empty and not failures:
        yield Frame(str(folder), error="the folder holds no image or video; check the path")


def _read_file(path: Path) -> Iterator[Frame]:
    if path.suffix.lower() in VIDEO_SUFFIXES:
        yield from read_video(path)
        return
    try:
        yield Frame(str(path), pixels=read_image(path))
    except UnreadableInputError as error:
        yield Frame(str(path), error=str(error))
