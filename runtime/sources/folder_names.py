"""Tells folders that name a trap, as `heath` does, from those that only file its frames, as `card-2` does."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path

from pstn.runtime.io.files import printable

_YEAR_FIRST = r"(19|20)\d\d[-_.]?\d\d[-_.]?\d\d([-_ T]?\d{4,6})?"
_YEAR_LAST = r"\d\d?[-_.]\d\d?[-_.](19|20)\d\d"
_DATE = re.compile(rf"[-_ .]*(?<!\d)({_YEAR_FIRST}|{_YEAR_LAST})(?!\d)")
_BATCHES = "card sd sdcard night day week month batch part run session download"
_ANY_BATCH = "|".join(_BATCHES.split())
_NUMBERED_BATCH = re.compile(rf"(^|[-_ .]+)({_ANY_BATCH})([-_ .]*\d+|[-_ .][a-z])$", re.IGNORECASE)
"""Matches the end of a name such as `heath card 2` or `SD card A`."""
_WRITTEN_BY_CAMERA = re.compile(r"[1-9]\d\d[A-Z\d_]{5}|[\dA-F]{4}-[\dA-F]{4}|NO NAME")
"""Matches a folder such as 100MEDIA, or what an unnamed card is mounted as."""
_WORD = re.compile(r"[^\W\d_]+")

_KINDS = "dcim private avchd bdmv stream untitled frame image photo picture snapshot video clip jpg jpeg data backup"
_ORDER = "copy new old first second third st nd rd th"
_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_ABBREVIATIONS = "jan feb mar apr jun jul aug sep oct nov dec mon tue wed thu fri sat sun"
_FILING_WORDS = frozenset(f"{_BATCHES} {_KINDS} {_ORDER} {_MONTHS} {_DAYS} {_ABBREVIATIONS}".split())


def plain_name(folder_name: str) -> str:
    """Remove a date or a card's number from a folder's name, unless nothing would be left."""
    name = _DATE.sub("", folder_name)
    name = _NUMBERED_BATCH.sub("", name)
    name = name.strip("-_ .")
    return printable(name or folder_name)


def names_a_trap(folder_name: str) -> bool:
    """True if a folder's name says more than a date, a number, a card or a kind of file."""
    name = plain_name(folder_name)
    if _DATE.fullmatch(name) or _WRITTEN_BY_CAMERA.fullmatch(name) or _NUMBERED_BATCH.fullmatch(name):
        return False
    return not all(_is_filing_word(word) for word in _WORD.findall(name.lower()))


@lru_cache(maxsize=1024)
def trap_names_in(path: str) -> tuple[str, ...]:
    """Return the plain names of those folders in a path that may be named after a trap."""
    return tuple(plain_name(part) for part in Path(path).parts if names_a_trap(part))


def _is_filing_word(word: str) -> bool:
    singular = word.removesuffix("s")
    return word in _FILING_WORDS or singular in _FILING_WORDS
