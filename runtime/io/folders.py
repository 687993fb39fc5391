"""Walks the folders that people keep photos in."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

_SYSTEM_NAMES = frozenset({".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir", "system volume information"})
_BINS_AND_SNAPSHOTS = frozenset(
    {"$recycle.bin", "recycler", "#recycle", "@recycle", "network trash folder", "lost+found"}
    | {"#snapshot", "~snapshot", "@recently-snapshot", "@sharesnap"}
)
_NUMBER = re.compile(r"([0-9]+)")


def is_bin_or_snapshot(name: str) -> bool:
    """True if Windows or a file server keeps deleted files, or a share's earlier states, in a folder of this name."""
    return name.lower() in _BINS_AND_SNAPSHOTS


def is_clutter(name: str) -> bool:
    """True if an operating system, not a person, put this name in the folder."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or is_bin_or_snapshot(name)


def _is_system_file(name: str) -> bool:
    return name.startswith("._") or name.lower() in _SYSTEM_NAMES


def contents(folder: Path) -> list[Path]:
    """List what would be lost if the folder were replaced: all but the operating system's own files."""
    return sorted(path for path in folder.glob("*") if path.is_dir() or not _is_system_file(path.name))


def natural_order(name: str) -> list[str | int]:
    """Return a sort key that puts frame9 before frame10: the name's text and its numbers, in turn."""
    parts = _NUMBER.split(name)
    return [int(part) if _NUMBER.match(part) else part for part in parts]


def walk_files(
    folder: Path, on_error: Callable[[OSError], None], on_clutter: Callable[[Path], None] = lambda _: None
) -> Iterator[Path]:
    """Yield every file below a folder, in natural order. Links are followed, and no folder is entered twice."""
    entered: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        real = os.path.realpath(parent)
        if real in entered:
            folders.clear()
            continue
        entered.add(real)
        for name in sorted(filter(is_clutter, folders + files)):
            on_clutter(Path(parent, name))
        folders[:] = _sorted_without_clutter(folders)  # os.walk enters only these, in this order.
        for name in _sorted_without_clutter(files):
            yield Path(parent, name)


def _sorted_without_clutter(names: list[str]) -> list[str]:
    kept = [name for name in names if not is_clutter(name)]
    return sorted(kept, key=natural_order)
