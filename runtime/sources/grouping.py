"""Groups and orders files, for the steps that plan a card."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from pstn.runtime.sources.media import MediaFile

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Group items by a key, and keep their order. Unlike `itertools.groupby`, this needs no sorted input."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def start_seconds(file: MediaFile) -> float:
    """Return a file's time in seconds since 1970, or 0 if it has none."""
    return file.seconds or 0.0


def duration_seconds(file: MediaFile) -> float:
    """Return how long a video plays, or 0 for a photo."""
    return file.video.seconds if file.video else 0.0
