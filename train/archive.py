"""Writes tensors and plain values to a file, and reads them back without running any code or missing damage."""

from __future__ import annotations

import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file

_ZIP_SIGNATURE = b"PK\x03\x04"
_ZIP_FOLDER_BIT = 0x10


def save_tensors(stored: object, path: Path) -> None:
    """Write tensors and plain values. An interrupted write leaves the earlier file."""
    with replacing_file(path) as draft, draft.open("wb") as file:
        try:
            torch.save(stored, file)
        except RuntimeError as error:
            # torch buries a failed write, such as a full disk, under an error of its own.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load_tensors(path: Path, remedy: str) -> Any:
    """Read what `save_tensors` wrote. A damaged file is refused, with `remedy` in the message."""
    return unpickle(read_archive(path, remedy), path, remedy)


def read_archive(path: Path, remedy: str) -> bytes:
    """Read a zip archive and check each member's CRC, which torch writes but never checks."""
    with path.open("rb", buffering=0) as file:
        if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            raise PstnError(f"{path} is damaged, or is not a pstn checkpoint. {remedy}")
        file.seek(0)
        content = file.readall()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # No CRC covers the folder bit, and torch reads a member that has it as uninitialized memory.
            folders = (member.filename for member in archive.infolist() if member.external_attr & _ZIP_FOLDER_BIT)
            damaged = archive.testzip() or next(folders, None)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError, OverflowError) as error:
        raise PstnError(f"{path} is damaged ({str(error)[:200]}). {remedy}") from None
    if damaged:
        raise PstnError(f"{path} is damaged ({damaged} fails the archive's CRC check). {remedy}")
    return content


def unpickle(content: bytes, path: Path, remedy: str) -> Any:
    """Load what `read_archive` returned, onto the CPU. Anything but tensors and plain values is refused."""
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError):
        raise PstnError(f"{path} is damaged, or holds more than tensors and plain values. {remedy}") from None
