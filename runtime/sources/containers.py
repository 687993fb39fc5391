"""Reads what a video's container says of itself, and OpenCV does not pass on.

PyAV reads the time and the duration. FFmpeg takes a file that was cut short for a shorter one, so the lengths in the
container's headers are checked here.
"""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import av

_SIGNATURE_BYTES = 8
_PLAUSIBLE_YEARS = range(1991, 2200)

_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
_MP4_VIDEO_BOXES = (b"mdat", b"moov", b"moof")
_MP4_BOX_HEADER = struct.Struct(">I4s")
_MP4_BOX_TYPE = slice(4, 8)
_MP4_LONG_SIZE = struct.Struct(">Q")
_MP4_HAS_LONG_SIZE = 1
_MOST_MP4_BOXES = 100_000

_RIFF_SIGNATURE = b"RIFF"
_RIFF_HEADER_BYTES = 8
_RIFF_SIZE_LIMIT = 2**32

_MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
_MATROSKA_ID_BYTES = 4
_MATROSKA_TAIL_BYTES = 4096


@dataclass(frozen=True)
class Container:
    """What a video's container says of the whole video."""

    created: datetime | None = None
    """UTC by the standard. Some cameras write their local time."""
    seconds: float | None = None
    """How long the video plays, after any trimming."""
    is_cut_short: bool = False
    """True if the file is smaller than its own headers say, or its end was never written."""
    has_true_duration: bool = True
    """False for Matroska, whose duration includes any time before the first frame."""


def read_container(path: Path) -> Container:
    """Read the container of an MP4, MOV, AVI or Matroska file. Any other file gives an empty `Container`."""
    with suppress(OSError, EOFError), path.open("rb") as file:
        signature = file.read(_SIGNATURE_BYTES)
        file_size = os.fstat(file.fileno()).st_size
        if signature[_MP4_BOX_TYPE] in _MP4_FIRST_BOXES:
            created, seconds = _read_time_and_duration(file, "mp4")
            return Container(created=created, seconds=seconds, is_cut_short=_is_mp4_cut_short(file, file_size))
        if signature.startswith(_RIFF_SIGNATURE):
            return Container(is_cut_short=_is_avi_cut_short(signature, file_size))
        if signature.startswith(_MATROSKA_SIGNATURE):
            created, _ = _read_time_and_duration(file, "matroska")
            is_cut_short = _is_matroska_cut_short(file, file_size)
            return Container(created=created, is_cut_short=is_cut_short, has_true_duration=False)
    return Container()


def _read_time_and_duration(file: BinaryIO, container_format: str) -> tuple[datetime | None, float | None]:
    file.seek(0)
    try:
        with av.open(file, "r", container_format, metadata_errors="replace") as container:
            stamp = container.metadata.get("creation_time", "")
            seconds = container.duration / av.time_base if container.duration else None
    except (av.FFmpegError, OSError):
        return None, None
    with suppress(ValueError):
        created = datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S.%f%z")
        if created.year in _PLAUSIBLE_YEARS:
            return created, seconds
    return None, seconds


def _is_mp4_cut_short(file: BinaryIO, file_size: int) -> bool:
    """Walk an MP4's top-level boxes, and say whether one that holds video reaches beyond the end of the file."""
    offset = 0
    with suppress(struct.error, OverflowError, ValueError, OSError):
        for _ in range(_MOST_MP4_BOXES):
            file.seek(offset)
            box_size, box_type = _MP4_BOX_HEADER.unpack(file.read(_MP4_BOX_HEADER.size))
            if box_size == _MP4_HAS_LONG_SIZE:
                box_size = _MP4_LONG_SIZE.unpack(file.read(_MP4_LONG_SIZE.size))[0]
            if box_size < _MP4_BOX_HEADER.size:
                break
            offset += box_size
            if offset > file_size:
                return box_type in _MP4_VIDEO_BOXES
    return False


def _is_avi_cut_short(header: bytes, file_size: int) -> bool:
    stated_size = _RIFF_HEADER_BYTES + int.from_bytes(header.removeprefix(_RIFF_SIGNATURE), "little")
    # A recorder that has not finished leaves the length at zero or all ones.
    return file_size < stated_size < _RIFF_SIZE_LIMIT


def _is_matroska_cut_short(file: BinaryIO, file_size: int) -> bool:
    """Say whether the segment, which follows the file's header, reaches beyond the file or ends in zeros."""
    file.seek(0)
    header_length = _read_matroska_length(file)
    file.seek(header_length, os.SEEK_CUR)
    segment_length = _read_matroska_length(file)
    if file.tell() + segment_length > file_size:
        return True
    file.seek(max(0, file_size - _MATROSKA_TAIL_BYTES))
    return not any(file.read())


def _read_matroska_length(file: BinaryIO) -> int:
    """Read the header of a top-level element, and return its length. One that is still being written has 0."""
    file.read(_MATROSKA_ID_BYTES)
    first_byte = file.read(1)
    if not first_byte:
        raise EOFError
    # The first byte has a leading zero for each byte that follows it, and then a one. The other bits are the length.
    leading_zeros = 8 - ord(first_byte).bit_length()
    byte_count = min(1 + leading_zeros, 8)
    encoded = int.from_bytes(first_byte + file.read(byte_count - 1), "big")
    all_ones = 2 ** (7 * byte_count) - 1
    length = encoded & all_ones
    return 0 if length == all_ones else length
