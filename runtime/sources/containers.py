"""What a video's container says of itself, and OpenCV does not pass on."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import BinaryIO

_MP4_EPOCH = datetime(1904, 1, 1, tzinfo=timezone.utc)
_MP4_OPENINGS = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
_MOST_MP4_BOXES = 100_000
_TAIL_BYTES = 4096
_MATROSKA = b"\x1a\x45\xdf\xa3"


@dataclass(frozen=True)
class Container:
    created: datetime | None = None
    """UTC by the standard. Some cameras write their local time."""
    seconds: float | None = None
    """How long it plays, after any trimming."""
    is_cut_short: bool = False
    """The file is smaller than its own headers say, or its end was never written."""
    has_true_duration: bool = True
    """Matroska's includes any time before the first frame."""


def read_container(path: Path) -> Container:
    """Knows MP4, MOV, AVI and Matroska. Of any other file it says nothing."""
    with suppress(OSError, IndexError), path.open("rb") as file:
        start, size = file.read(12), os.fstat(file.fileno()).st_size
        if start[4:8] in _MP4_OPENINGS:
            return _read_mp4(file, size)
        if start[:4] == b"RIFF":
            # A recorder that has not finished leaves the length at zero or all ones.
            return Container(is_cut_short=size < 8 + int.from_bytes(start[4:8], "little") < 1 << 32)
        if start[:4] == _MATROSKA:
            return _read_matroska(file, size)
    return Container()


def _read_mp4(file: BinaryIO, file_size: int) -> Container:
    found, start = Container(), 0
    with suppress(struct.error, OverflowError, ValueError):
        for _ in range(_MOST_MP4_BOXES):
            file.seek(start)
            size, kind = struct.unpack(">I4s", file.read(8))
            size = struct.unpack(">Q", file.read(8))[0] if size == 1 else size
            if start + size > file_size and kind in (b"mdat", b"moov", b"moof"):
                return replace(found, is_cut_short=True)
            if kind == b"mvhd":
                layout = ">Q8xIQ" if file.read(4)[:1] == b"\1" else ">I4xII"
                created, ticks_per_second, ticks = struct.unpack(layout, file.read(struct.calcsize(layout)))
                time = _MP4_EPOCH + timedelta(seconds=created)
                seconds = ticks / ticks_per_second if ticks and ticks_per_second else None
                found = Container(time if 1990 < time.year < 2200 else None, seconds)
            if size < 8:
                break
            start = file.tell() if kind == b"moov" else start + size
    return found


def _read_matroska(file: BinaryIO, file_size: int) -> Container:
    file.seek(0)
    file.seek(_matroska_length(file), os.SEEK_CUR)
    end = _matroska_length(file) + file.tell()
    file.seek(max(0, file_size - _TAIL_BYTES))
    return Container(is_cut_short=end > file_size or not any(file.read()), has_true_duration=False)


def _matroska_length(file: BinaryIO) -> int:
    """Read the header of a top-level element, and return its length: 0 where it is still being written."""
    first = file.read(5)[4]
    width = min(9 - first.bit_length(), 8)
    unknown = (1 << 7 * width) - 1
    return (int.from_bytes(bytes([first]) + file.read(width - 1), "big") & unknown) % unknown
