"""Reads a video file with OpenCV."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2

from pstn.runtime.arrays import Pixels
from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io.images import MAX_PIXELS
from pstn.runtime.sources.capture import retrieve_rgb, silence_capture_logs
from pstn.runtime.sources.containers import Container, read_container

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts"}
    | {".wmv", ".asf", ".flv", ".ogv", ".mxf", ".mjpeg", ".mjpg", ".h264", ".264", ".h265", ".hevc"}
)
_NO_FRAME = "the video has no readable frame; copy it again, or convert it to MP4"
_LEAST_SHARE_OF_WHOLE = 0.9
"""A video that gives less than this share of both its frames and its duration was cut short."""
_PACKETS_COMPARED = 100
_MOST_FAILURES_IN_A_ROW = 300
_UNDECODED_FORMAT = -1
_DIGEST_CHARACTERS = 32


@dataclass(frozen=True)
class Video:
    """What a video file's headers say. Each method opens the file anew."""

    path: Path
    size: tuple[int, int]
    """Width and height."""
    frame_rate: float | None
    declared_frames: int
    """Exact in an untrimmed MP4 or AVI. Other containers estimate it from their duration."""
    container: Container
    first_packet_digest: str
    """A digest of the first compressed frame, which stays the same while the file grows and its headers change."""

    @classmethod
    def open(cls, path: Path) -> Video:
        """Read a video's headers and its first packet. Raises UnreadableInputError if it has no frame."""
        with _open_capture(path) as capture:
            width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
            height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
            if width * height > MAX_PIXELS:
                raise UnreadableInputError(f"over the limit of {MAX_PIXELS // 10**6} megapixels; reduce it")
            frame_rate = capture.get(cv2.CAP_PROP_FPS)
            frame_count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            capture.set(cv2.CAP_PROP_FORMAT, _UNDECODED_FORMAT)
            is_read, packet = capture.read()
        if not is_read:
            raise UnreadableInputError(_NO_FRAME)
        return cls(
            path=path,
            size=(width, height),
            frame_rate=frame_rate if frame_rate > 0 else None,
            declared_frames=max(0, frame_count),
            container=read_container(path),
            first_packet_digest=hashlib.sha256(packet.tobytes()).hexdigest()[:_DIGEST_CHARACTERS],
        )

    @property
    def seconds(self) -> float:
        """How long the video plays, or 0 if that is unknown."""
        if self.container.seconds:
            return self.container.seconds
        if self.frame_rate:
            return self.declared_frames / self.frame_rate
        return 0.0

    def frames(self, skip: int = 0) -> Iterator[tuple[int, float, Pixels]]:
        """Yield each frame after the first `skip`: its number, the seconds since the first, and H×W×3.

        Raises UnreadableInputError after the last frame if some were lost.
        """
        if skip and not self.container.is_cut_short and self._count_packets() <= skip:
            return
        count = 0
        damaged_count = 0
        failures_in_a_row = 0
        first_stamp = 0.0
        seconds = 0.0
        with _open_capture(self.path) as capture:
            # OpenCV answers a damaged frame as it does the end of the file. Only trying again tells them apart.
            while failures_in_a_row < _MOST_FAILURES_IN_A_ROW:
                pixels = None
                is_read = capture.grab()
                if is_read and count >= skip:
                    pixels = _retrieve_upright(capture)
                    is_read = pixels is not None
                if not is_read:
                    failures_in_a_row += 1
                    continue
                damaged_count += failures_in_a_row
                failures_in_a_row = 0

                stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                if count == 0:
                    first_stamp = stamp
                elif stamp - first_stamp > seconds:
                    seconds = stamp - first_stamp
                else:  # Raw streams have no stamps, and old OpenCVs give none for the last frames.
                    seconds += self._frame_seconds
                if pixels is not None:
                    yield count, seconds, pixels
                count += 1
        self._raise_if_incomplete(count=count, last_seconds=seconds, damaged_count=damaged_count)

    def late_frame(self) -> Pixels | None:
        """Return one of the last frames, without decoding the rest. Return None if the container cannot seek there."""
        with _open_capture(self.path) as capture:
            for frames_before_end in (1, 10, 100):  # The count may be an estimate.
                capture.set(cv2.CAP_PROP_POS_FRAMES, max(0, self.declared_frames - frames_before_end))
                pixels = _retrieve_upright(capture) if capture.grab() else None
                if pixels is not None:
                    return pixels
        return None

    def is_part_of(self, longer: Video) -> bool:
        """True if the other video begins with the same compressed frames, as a copy does that went on growing."""
        differing = 0
        with _open_packets(self.path) as own_capture, _open_packets(longer.path) as other_capture:
            for _ in range(_PACKETS_COMPARED):
                has_own, own_packet = own_capture.read()
                has_other, other_packet = other_capture.read()
                if has_own and has_other and own_packet.tobytes() != other_packet.tobytes():
                    differing += 1
        return differing <= 1  # The shorter video's last packet may be cut short.

    @property
    def _frame_seconds(self) -> float:
        return 1 / (self.frame_rate or 1)

    def _raise_if_incomplete(self, *, count: int, last_seconds: float, damaged_count: int) -> None:
        """Raise if a video that gave `count` frames, the last at `last_seconds`, should have given more."""
        if count == 0:
            raise UnreadableInputError(_NO_FRAME)
        # A trimmed video has fewer frames than it promises, and so has one of variable rate. Both last their time.
        has_few_frames = count + 1 < _LEAST_SHARE_OF_WHOLE * self.declared_frames
        interval = max(self._frame_seconds, last_seconds / count)
        ends_early = last_seconds + 2 * interval < _LEAST_SHARE_OF_WHOLE * self.seconds
        if self.container.is_cut_short or (has_few_frames and ends_early and self.container.has_true_duration):
            of_promised = f" of {self.declared_frames}" if self.declared_frames > count else ""
            raise UnreadableInputError(f"the video ends after {count}{of_promised} frames; copy it again")
        if damaged_count:
            raise UnreadableInputError(
                f"{damaged_count} of the video's frames are damaged, and the rest are read; copy it again"
            )

    def _count_packets(self) -> int:
        count = 0
        with _open_packets(self.path) as capture:
            while capture.grab():
                count += 1
        return count


def _retrieve_upright(capture: cv2.VideoCapture) -> Pixels | None:
    """Decode the frame that was grabbed last. OpenCV 4.6 applies a phone's quarter turn in the wrong direction."""
    pixels = retrieve_rgb(capture)
    if pixels is None or not cv2.__version__.startswith("4.6."):
        return pixels
    has_quarter_turn = capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
    return pixels[::-1, ::-1].copy() if has_quarter_turn else pixels


@contextmanager
def _open_capture(path: Path) -> Iterator[cv2.VideoCapture]:
    silence_capture_logs()
    with ExitStack() as resources:
        path = path.absolute()
        # OpenCV crashes on a name that is not text, and FFmpeg reads a % as a numbered series of files.
        if not str(path).isprintable() or "%" in str(path):
            folder = resources.enter_context(tempfile.TemporaryDirectory())
            link = Path(folder, f"video{path.suffix}")
            link.symlink_to(path)
            path = link
        capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
        resources.callback(capture.release)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # The default in every release but 4.11.
        yield capture


@contextmanager
def _open_packets(path: Path) -> Iterator[cv2.VideoCapture]:
    """Open a capture that gives compressed packets in place of frames."""
    with _open_capture(path) as capture:
        capture.set(cv2.CAP_PROP_FORMAT, _UNDECODED_FORMAT)
        yield capture
