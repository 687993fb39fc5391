"""Packs a small database into bytes or a compressed file, and opens those again."""

from __future__ import annotations

import lzma
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.store import rows
from pstn.runtime.store.connection import connect, scratch_database

MAX_PARCEL_BYTES = 2 << 30
"""The limit on a parcel's size once it is unpacked."""
_XZ_MAGIC = b"\xfd7zXZ\x00"
_BLOCK_BYTES = 1 << 20


def serialize(db: sqlite3.Connection) -> bytes:
    """Return the bytes of a database's file."""
    with _temporary_path() as path:
        with closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            db.backup(copy)
        return path.read_bytes()


def deserialize(content: bytes) -> sqlite3.Connection:
    """Open the bytes of a database's file as a temporary database."""
    with _temporary_path() as path:
        path.write_bytes(content)
        return _scratch_copy(path)


def is_parcel(path: Path) -> bool:
    """Tell a parcel from a database by its first bytes."""
    # A database in use is not opened here, since closing the file would drop this process's locks on it.
    if Path(f"{path.resolve()}-shm").exists():
        return False
    with path.open("rb") as file:
        return file.read(len(_XZ_MAGIC)) == _XZ_MAGIC


def write_parcel(db: sqlite3.Connection, path: Path) -> None:
    size = rows.value_of(db, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    if size > MAX_PARCEL_BYTES:
        raise PstnError(f"A parcel holds up to {MAX_PARCEL_BYTES >> 30} GB. Give a later --since, or copy it whole.")
    path.write_bytes(lzma.compress(serialize(db)))


def open_parcel(path: Path) -> sqlite3.Connection:
    """Unpack a parcel into a temporary database."""
    with _temporary_path() as unpacked:
        try:
            with lzma.open(path) as packed, unpacked.open("wb") as file:
                while block := packed.read(_BLOCK_BYTES):
                    file.write(block)
                    if file.tell() > MAX_PARCEL_BYTES:
                        raise PstnError(f"{path} is over the limit of {MAX_PARCEL_BYTES >> 30} GB for a parcel.")
        except (EOFError, lzma.LZMAError):
            raise PstnError(f"The parcel {path} is cut short or damaged. Send it again.") from None
        return _scratch_copy(unpacked)


def _scratch_copy(path: Path) -> sqlite3.Connection:
    with closing(connect(path)) as source:
        return scratch_database(copy_of=source)


@contextmanager
def _temporary_path() -> Iterator[Path]:
    """Give a temporary path, since Python 3.10 cannot serialize a database in memory."""
    with tempfile.TemporaryDirectory(prefix="pstn-") as folder:
        yield Path(folder, "night.sqlite")
