"""Replaces a file or a folder, so that a kill or a power cut leaves the old one or the new one."""

import ctypes
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pstn.runtime.io.files import real_path

# Linux's constants for renameat2, which Python's `os` does not offer.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It becomes `path` only if the block ends without an error."""
    draft = _draft_beside(path)
    try:
        yield draft
        _fsync(draft)
        draft.replace(path)
        _fsync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill. It becomes `path` only if the block ends without an error."""
    path = real_path(path)
    draft = _draft_beside(path)
    draft.mkdir()
    try:
        yield draft
        for written in draft.rglob("*"):
            _fsync(written)
        _fsync(draft)
        if not path.exists():
            draft.rename(path)
        elif not _exchange(draft, path):
            # NFS and macOS cannot swap. A kill between these renames leaves the old one whole, set aside.
            aside = path.with_name(f"{path.name}.previous-{uuid.uuid4().hex[:8]}")
            path.rename(aside)
            draft.rename(path)
            aside.rename(draft)  # So that it is removed below.
        _fsync(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. Return False if the system cannot."""
    if sys.platform != "linux":
        return False
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    status: int = renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return status == 0


def _fsync(path: Path) -> None:
    if sys.platform == "win32":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
