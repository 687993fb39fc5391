"""Describes one image or video on a card, and yields its frames."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path

from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io.images import LeastSide, read_reduced
from pstn.runtime.sources.frame import FileKey, Frame
from pstn.runtime.sources.header import Header, read_image_header, read_video_header
from pstn.runtime.sources.history import StoredFile
from pstn.runtime.sources.timestamps import later, night_of, time_in_name
from pstn.runtime.sources.video import VIDEO_SUFFIXES, Video

OUT_OF_MEMORY = "too large for this machine's memory; reduce it, or close other programs"
_HEAD_BYTES = 1 << 16
_SAMPLES = 8


@dataclass(slots=True, eq=False)
class MediaFile:
    """A file of a card. `header` is what the camera wrote, and the plan fills in the fields from `time` on."""

    source: str
    folder: str
    """Absolute."""
    header: Header
    key: FileKey | None = None
    """None if there is no such file."""

    time: datetime | None = None
    time_source: str | None = None
    time_reason: str = "no time in the file or its name"
    near: datetime | None = None
    """For an unreadable file without a time: that of the file beside it."""
    faults: tuple[str, ...] = ()
    trap: str | None = None
    """Set early where the database has the file already."""
    stored_frames: int = 0
    stored: StoredFile | None = None
    """The same file, as the database has it."""
    is_blank: bool = False
    """True if it is unreadable, or has the bytes of a stored frame that showed nothing, as any camera's may."""

    def set_time(self, time: datetime, source: str, reason: str) -> None:
        self.time = time
        self.time_source = source
        self.time_reason = reason

    @property
    def size(self) -> tuple[int, int] | None:
        return self.header.size

    @property
    def video(self) -> Video | None:
        return self.header.video

    @property
    def content(self) -> str:
        return self.key.content if self.key else ""

    @property
    def path(self) -> Path:
        return Path(self.source)

    @property
    def name(self) -> str:
        return self.source.rpartition(os.sep)[2]

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name

    @property
    def is_video(self) -> bool:
        return self.name[len(self.stem) :].lower() in VIDEO_SUFFIXES

    @property
    def seconds(self) -> float | None:
        return self.time.timestamp() if self.time else None

    @property
    def night(self) -> date | None:
        return night_of(self.time) if self.time else None

    def frames(self, least_side: LeastSide = max) -> Iterator[Frame]:
        """Yield the frames that are not stored. What cannot be read becomes a frame with an error."""
        start = Frame(
            self.source,
            time=self.time,
            time_source=self.time_source,
            kind="video" if self.is_video else "image",
            frame_rate=self.video.frame_rate if self.video else None,
            key=self.key,
            faults=self.faults,
            trap=self.trap,
            near=self.near,
        )
        failed = replace(start, index=self.stored_frames)
        try:
            if self.header.error:
                raise UnreadableInputError(self.header.error)
            if self.video:
                for index, seconds, pixels in self.video.frames(self.stored_frames):
                    frame = replace(start, index=index, time=self.time and later(self.time, seconds))
                    yield replace(frame, pixels=pixels)
                    failed = replace(frame, index=index + 1)
            elif not self.stored_frames:
                pixels, original = read_reduced(self.path, least_side)
                yield replace(start, pixels=pixels, original=original)
            if self.header.pages > 1:
                cause = f"only the first of its {self.header.pages} pages is read"
                yield replace(start, index=1, error=f"{cause}; save each as a file of its own, as `tiffsplit` does")
        except UnreadableInputError as error:
            yield replace(failed, error=str(error))
        except MemoryError:
            yield replace(failed, error=OUT_OF_MEMORY)


def inspect_file(path: Path) -> MediaFile:
    """Read a file's headers, and none of its pixels."""
    file = MediaFile(str(path), os.path.abspath(path.parent), Header())  # noqa: PTH100 - links stay as typed.
    try:
        file.key = FileKey(f"c{sampled_digest(path)}")
        file.header = read_video_header(path) if file.is_video else read_image_header(path)
    except OSError as error:
        file.header = _unreadable(path, f"{error.strerror}; check the path and its permissions")
        if file.key is None and os.path.lexists(path):
            file.key = FileKey("unopened")
    except UnreadableInputError as error:
        file.header = _unreadable(path, str(error))
    except MemoryError:
        file.header = _unreadable(path, OUT_OF_MEMORY)
    if file.video:
        file.key = FileKey(f"v{file.video.first_packet_digest}")
    return file


def _unreadable(path: Path, error: str) -> Header:
    return Header(name_time=time_in_name(path.stem), error=error)


def sampled_digest(path: Path, prefix: bytes = b"", *, head_only: bool = False) -> str:
    """Hash a file's size and samples of its bytes, so that resuming need not read a season's files whole."""
    with path.open("rb") as file:
        size = 0 if head_only else os.fstat(file.fileno()).st_size
        digest = hashlib.sha256(b"%s/%d/%s" % (prefix, size, file.read(_HEAD_BYTES)))
        # Uncompressed frames have one size, and may all begin with the same black border.
        for start in range(0, size, size // _SAMPLES + 1):
            file.seek(start)
            digest.update(file.read(_HEAD_BYTES // _SAMPLES))
    return digest.hexdigest()[:32]
