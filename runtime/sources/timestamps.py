"""When a frame was taken."""

from __future__ import annotations

import logging
import re
import struct
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import tzlocal
from PIL import ExifTags, Image

from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.io.images import open_image

logger = logging.getLogger(__name__)

# Year first, which is the only order that cannot be misread, with or without separators.
_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_ T]{0,2}| at )(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
    r"(?:\.?(\d{3}|\d{6}))?(?!\d)(Z\b)?"
)
_AGREEMENT_SECONDS = 60
_MP4_EPOCH = datetime(1904, 1, 1, tzinfo=timezone.utc)
_MOST_MP4_BOXES = 1000


def named_zone(name: str | None) -> ZoneInfo:
    try:
        return ZoneInfo(name or tzlocal.get_localzone_name() or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        cause = f"{name!r} is not a time zone" if name else "This machine's time zone has no name"
        raise PstnError(f"{cause}. Pass --timezone a name such as Europe/Copenhagen.") from None


def night_of(time: datetime) -> date:
    """Nights run from noon to noon on the trap's wall clock, and are named by the date of their evening."""
    return time.date() - timedelta(days=time.hour < 12)


class Timekeeper:
    """Gives files their times. It must meet them in order, to tell apart the hour that autumn repeats."""

    def __init__(self, zone: ZoneInfo, *, prefer_name: bool = False) -> None:
        self.zone, self._prefer_name = zone, prefer_name
        self._previous: float | None = None
        self._warned: set[str] = set()

    def of_image(self, path: Path) -> tuple[datetime | None, str | None]:
        """Its time, and where that came from."""
        stamps = {"exif": _exif_time(path), "filename": _name_time(path.stem)}
        return self._choose(path, dict(reversed(stamps.items())) if self._prefer_name else stamps)

    def of_video(self, path: Path) -> tuple[datetime | None, str | None]:
        """Its start. The name comes first, since converting a video resets the time inside it."""
        return self._choose(path, {"filename": _name_time(path.stem), "video": _mp4_time(path)})

    def _choose(self, path: Path, stamps: dict[str, datetime | None]) -> tuple[datetime | None, str | None]:
        times = [(self._in_zone(stamp, path), source) for source, stamp in stamps.items() if stamp]
        if not times:
            return None, None
        (time, source), (other, other_source) = times[0], times[-1]
        if (apart := abs(time.timestamp() - other.timestamp())) > _AGREEMENT_SECONDS:
            self._warn_once(
                f"{round(apart / 1800)} half hours apart",
                f"{path}: its {source} says {time:%F %T} and its {other_source} {other:%F %T}. Using the {source}, "
                "here and for files like it. Check the camera's clock and --timezone, or see --time-from.",
            )
        self._previous = time.timestamp()
        return time, source

    def _in_zone(self, stamp: datetime, path: Path) -> datetime:
        if stamp.tzinfo:
            return stamp.astimezone(self.zone)
        first, second = (stamp.replace(tzinfo=self.zone, fold=fold).timestamp() for fold in (0, 1))
        if first < second:
            self._warn_once(
                f"repeated hour of {stamp:%F}",
                f"{path}: clocks went back, so {stamp:%F %H:%M} came twice. The files' order decides which it is.",
            )
            if (
                self._previous is not None
                and first + _AGREEMENT_SECONDS < self._previous <= second + _AGREEMENT_SECONDS
            ):
                first = second
        return datetime.fromtimestamp(first, self.zone)

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            logger.warning("%s", message)


def _name_time(name: str) -> datetime | None:
    for match in _IN_NAME.finditer(name):
        *fields, fraction, utc = match.groups()
        with suppress(ValueError):
            time = datetime.fromisoformat("{}-{}-{}T{}:{}:{}.{}".format(*fields, fraction or "000"))
            return time.replace(tzinfo=timezone.utc if utc else None)
    return None


def _exif_time(path: Path) -> datetime | None:
    # Reading the pixels reports a damaged file. A camera whose clock was never set writes zeros or blanks.
    with suppress(UnreadableInputError, ValueError):
        with open_image(path) as image:
            # PNG's own getexif decodes the whole image first.
            tags = Image.Image.getexif(image).get_ifd(ExifTags.IFD.Exif)
        taken, fraction, offset = (
            str(tags.get(tag, "")).strip("\0 :")
            for tag in (
                ExifTags.Base.DateTimeOriginal,
                ExifTags.Base.SubsecTimeOriginal,
                ExifTags.Base.OffsetTimeOriginal,
            )
        )
        time = datetime.strptime(f"{taken}.{fraction[:6] or 0}{offset}", "%Y:%m:%d %H:%M:%S.%f" + "%z" * bool(offset))
        return time if 1990 < time.year < 2200 else None
    return None


def _mp4_time(path: Path) -> datetime | None:
    """The creation time in an MP4's or a MOV's movie header, which OpenCV does not pass on."""
    with suppress(OSError, struct.error, OverflowError, ValueError), path.open("rb") as file:
        for _ in range(_MOST_MP4_BOXES):
            start = file.tell()
            size, kind = struct.unpack(">I4s", file.read(8))
            if kind == b"mvhd":
                seconds = int.from_bytes(file.read(8 if file.read(4)[:1] == b"\1" else 4), "big")
                time = _MP4_EPOCH + timedelta(seconds=seconds)
                return time if 1990 < time.year < 2200 else None
            if kind != b"moov":
                file.seek(start + max(8, struct.unpack(">Q", file.read(8))[0] if size == 1 else size))
    return None
