"""Gives a file's printable name, its real path and its digest."""

import hashlib
import os
from pathlib import Path


def printable(name: str) -> str:
    """Escape the bytes of a file's name that are not text."""
    return name.encode(errors="backslashreplace").decode()


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
