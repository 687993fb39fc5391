"""Reading people's text files, and writing files so that a kill or a power cut leaves the old or the new."""

import ctypes
import hashlib
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from pstn.runtime.errors import PstnError

MAX_TEXT_BYTES, MAX_TOML_BYTES = 64 << 20, 4 << 20
_MOST_DOTS = 200
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_TOML_SLIPS = (
    ("\xa0", "It has a no-break space, as text from a web page may. Type that line again."),
    (r'".*\\', "A backslash begins a code there. Write paths with /."),
    (r"=\s*-?\d+,\d", "Write numbers with a decimal point, and lists within [ ]."),
    (r"[“”„‘’]|=\s*[^\W\d]", 'Put text within straight quotes, as in "text".'),
    (r"^\s*\[", "A table that comes several times has two brackets each time, as in [[trap]]."),
)


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    if path.stat().st_size > most_bytes:
        raise PstnError(f"{path} is over the limit of {most_bytes >> 20} MB for text. Check the path.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PstnError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8, which Excel calls CSV UTF-8."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    # The parser's time and memory grow with the square of a dotted key's parts.
    if dotted := next((n for n, line in enumerate(text.split("\n"), 1) if line.count(".") > _MOST_DOTS), None):
        raise PstnError(f"{path}, line {dotted} is over the limit of {_MOST_DOTS} full stops. Write it on several.")
    try:
        settings = msgspec.toml.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError) as error:  # A number of thousands of digits is a plain ValueError.
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].partition("#")[0][:1000] if number else ""
        remedy = next((remedy for sign, remedy in _TOML_SLIPS if re.search(sign, line)), "Correct that line.")
        raise PstnError(f"{path} is not valid TOML: {error}. {remedy}") from None
    if not settings:
        raise PstnError(f"{path} sets nothing. Fill it in, or save it again.")
    return settings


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


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It becomes `path` only if the block ends without an error."""
    draft = _draft_beside(path)
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
        _flush(path.parent)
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
        for written in [*draft.rglob("*"), draft]:
            _flush(written)
        if not path.exists():
            draft.rename(path)
        elif not _exchange(draft, path):
            # NFS and macOS cannot swap. A kill between these renames leaves the old one whole, set aside.
            aside = path.with_name(f"{path.name}.previous-{uuid.uuid4().hex[:8]}")
            path.rename(aside)
            draft.rename(path)
            aside.rename(draft)
        _flush(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def _flush(path: Path) -> None:
    if sys.platform == "win32":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
