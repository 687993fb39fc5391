"""Finds the images and videos among the paths that a user gives."""

from __future__ import annotations

import logging
import mimetypes
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pstn.runtime.io.folders import is_bin_or_snapshot, is_clutter, walk_files
from pstn.runtime.io.images import IMAGE_SUFFIXES
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.video import VIDEO_SUFFIXES

logger = logging.getLogger(__name__)

_, _STANDARD_TYPES = mimetypes.MimeTypes().types_map
_OTHER_MEDIA_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".raw", ".rw2", ".avif", ".jxl", ".jp2", ".dav", ".tlv"}
    | {suffix for suffix, kind in _STANDARD_TYPES.items() if kind.startswith(("image", "video"))}
)
_CLUTTER_REASON = "hidden, or the operating system's"
_MOST_SUFFIXES_LOGGED = 8


class LeftOut(NamedTuple):
    """A file or folder that is not read, and why."""

    source: str
    reason: str


def list_files(
    paths: Iterable[Path], exclude: Sequence[str] = (), on_left_out: Callable[[LeftOut], None] = lambda _: None
) -> Iterator[Path | Frame]:
    """Yield the files in the order given, and a folder's in the natural order of their names.

    A folder that is empty or cannot be entered becomes a frame with an error.
    """
    matches = dict.fromkeys(exclude, 0)
    for given in paths:
        for found in _files_at(given, on_left_out):
            pattern = _first_match(found, given, exclude) if isinstance(found, Path) else None
            if pattern is None:
                yield found
            else:
                matches[pattern] += 1
                on_left_out(LeftOut(str(found), f"matches --exclude {pattern}"))
    for pattern, count in matches.items():
        if count:
            logger.info("Left out %d files that match --exclude %s.", count, pattern)
        else:
            logger.warning(
                "No file matches --exclude %s. Give a name, a folder or a pattern such as '*_crop*'.", pattern
            )


def _first_match(file: Path, given: Path, patterns: Sequence[str]) -> str | None:
    for pattern in patterns:
        if _matches(file, given, pattern):
            return pattern
    return None


def _matches(file: Path, given: Path, pattern: str) -> bool:
    """True if an --exclude pattern matches a file, or a folder between the given path and the file.

    The pattern may match any end of that path. Only one with a slash may reach into the given path itself.
    Case does not count, as on the card.
    """
    pattern = Path(pattern.replace("\\", "/")).as_posix().casefold()
    absolute = Path(os.path.abspath(file))  # noqa: PTH100 - links stay as typed.
    parts = absolute.as_posix().casefold().split("/")
    # A file that was itself given is matched by its own name.
    depth_below_given = max(1, len(file.parts) - len(given.parts))
    first_below_given = len(parts) - depth_below_given
    earliest = 0 if "/" in pattern else first_below_given
    for last in range(first_below_given, len(parts)):
        for first in range(earliest, last + 1):
            path_end = "/".join(parts[first : last + 1])
            if fnmatchcase(path_end, pattern) or fnmatchcase(path_end, pattern.removeprefix("**/")):
                return True
    return False


def _files_at(path: Path, on_left_out: Callable[[LeftOut], None]) -> Iterator[Path | Frame]:
    """Yield a folder's images and videos, or else the path itself."""
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where a folder above may not be entered.
        yield from _files_in_folder(path, on_left_out)
    elif is_clutter(path.name):
        logger.info("Skipping %s, which is hidden or the operating system's.", path)
        on_left_out(LeftOut(str(path), _CLUTTER_REASON))
    else:
        yield path


def _files_in_folder(folder: Path, on_left_out: Callable[[LeftOut], None]) -> Iterator[Path | Frame]:
    def leave_out_clutter(path: Path) -> None:
        reason = _CLUTTER_REASON
        if is_bin_or_snapshot(path.name):
            reason = "a recycle bin or a snapshot"
            logger.info("Left out %s, which is %s.", path, reason)
        on_left_out(LeftOut(str(path), reason))

    failures: list[OSError] = []
    other_media: Counter[str] = Counter()
    other_files: Counter[str] = Counter()
    is_empty = True
    for path in walk_files(folder, on_error=failures.append, on_clutter=leave_out_clutter):
        suffix = path.suffix.lower()
        if suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES:
            is_empty = False
            yield path
        elif suffix in _OTHER_MEDIA_SUFFIXES:
            other_media[suffix] += 1
            on_left_out(LeftOut(str(path), "a format that pstn cannot read; convert it to JPEG or MP4"))
        else:
            other_files[suffix or "no extension"] += 1
            on_left_out(LeftOut(str(path), "no known kind of image or video"))
    if other_media:
        counts = _describe_counts(other_media)
        logger.warning("Files in %s that pstn cannot read: %s. Convert them to JPEG or MP4.", folder, counts)
    if other_files:
        counts = _describe_counts(other_files, _MOST_SUFFIXES_LOGGED)
        logger.info("Skipped files in %s that are no known kind of image or video: %s.", folder, counts)
    for failure in failures:
        yield Frame(str(failure.filename), error=f"{failure.strerror}; check the folder's permissions")
    if is_empty and not failures:
        yield Frame(str(folder), error="the folder holds no image or video; check the path")


def _describe_counts(suffixes: Counter[str], limit: int | None = None) -> str:
    return ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common(limit))
