"""Gives a file's printable name, its real path and its digest."""

import hashlib
import os
from pathlib import Path

_BLOCK_BYTES = 1 << 20


def printable(name: str) -> str:
    """Escape the bytes of a file's name that are not text."""
    return name.encode(errors="backslashreplace").decode()


def real_path(path: Path) -> Path:
    """Resolve a path's links. Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
