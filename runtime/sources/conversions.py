"""Finds files that were converted from the one beside them, as X.jpg from X.heic, so that each picture counts once."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Sequence

from pstn.runtime.sources.grouping import group_by
from pstn.runtime.sources.history import History
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.sources.scenes import same_scene

logger = logging.getLogger(__name__)

_ADDED_WORD = re.compile(r"(?<=\d)[-_ .]+(converted|copy|fixed|small|[hx]26[45])$", re.IGNORECASE)
_DURATION_TOLERANCE = 0.1


def find_conversions(files: Sequence[MediaFile], history: History) -> dict[MediaFile, str]:
    """Return each conversion, with the reason for leaving it out."""
    readable = [file for file in files if file.size]
    by_name = group_by(readable, lambda file: (file.folder, _ADDED_WORD.sub("", file.stem), file.is_video))
    conversions = {}
    for same_name in by_name.values():
        if len(same_name) == 1:
            continue
        kept, *others = sorted(same_name, key=lambda file: _preference(file, history))
        for file in others:
            if _is_conversion(file, kept):
                conversions[file] = f"a conversion of {kept.name}"
    if conversions:
        example = next(iter(conversions)).source
        logger.warning("Left out %d files that are conversions of others, such as %s.", len(conversions), example)
    return conversions


def _preference(file: MediaFile, history: History) -> tuple[bool, bool, int, int, str]:
    """Return a sort key that puts first the file to keep: the stored one, else the timed one, else the largest."""
    is_new = not history.files_with_content(file.content)
    lacks_time = not file.header.inner_time
    area = math.prod(file.size or ())
    return is_new, lacks_time, -area, len(file.stem), file.name


def _is_conversion(file: MediaFile, original: MediaFile) -> bool:
    if file.video and original.video:
        is_as_long = math.isclose(file.video.seconds, original.video.seconds, rel_tol=_DURATION_TOLERANCE)
        return is_as_long and same_scene(file, original)
    if file.header.inner_time and original.header.inner_time:
        return file.header.inner_time == original.header.inner_time
    return bool(file.header.name_time) or same_scene(file, original)
