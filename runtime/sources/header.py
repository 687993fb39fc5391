"""Reads what a camera wrote into a file's name and headers. Planning reads these facts, and never changes them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from PIL import ExifTags, Image

from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io.images import open_image
from pstn.runtime.sources.timestamps import EXIF_TIME_TAGS, time_in_exif, time_in_name
from pstn.runtime.sources.video import Video

_PAGED_FORMATS = ("TIFF", "WEBP", "PNG")


@dataclass(frozen=True, slots=True)
class Header:
    """What a file says of itself. The times are as they were written, and have a zone only if the file gives one."""

    name_time: datetime | None = None
    inner_time: datetime | None = None
    """EXIF's DateTimeOriginal, or the creation time in a video's container."""
    fallback_time: datetime | None = None
    """From another EXIF tag, where there is no other time. Editors write those tags too."""
    fallback_tag: str = ""
    size: tuple[int, int] | None = None
    """Width and height. None if the file is unreadable."""
    camera: str = ""
    """The make, model and serial number in the EXIF."""
    pages: int = 1
    video: Video | None = None
    error: str | None = None


def read_video_header(path: Path) -> Header:
    video = Video.open(path)
    return Header(name_time=time_in_name(path.stem), inner_time=video.container.created, size=video.size, video=video)


def read_image_header(path: Path) -> Header:
    with open_image(path) as image:
        header = Header(name_time=time_in_name(path.stem), size=image.size, pages=_count_pages(image))
    # Damaged EXIF does not spoil the pixels.
    with suppress(UnreadableInputError), open_image(path) as image:
        exif = Image.Image.getexif(image)  # PNG's own method decodes the whole image first.
        header = _with_exif(header, exif)
    return header


def _with_exif(header: Header, exif: Image.Exif) -> Header:
    """Add the camera and the times that a photo's EXIF gives."""
    serial = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.BodySerialNumber)
    make = exif.get(ExifTags.Base.Make)
    model = exif.get(ExifTags.Base.Model)
    camera = " ".join(str(part).strip("\0 ") for part in (make, model, serial) if part)
    header = replace(header, camera=camera, inner_time=time_in_exif(exif))
    if header.inner_time or header.name_time:
        return header
    for tag in EXIF_TIME_TAGS:
        if time := time_in_exif(exif, tag):
            return replace(header, fallback_time=time, fallback_tag=tag)
    return header


def _count_pages(image: Image.Image) -> int:
    """Count an image's pages. A second page of another size is a thumbnail."""
    if image.format not in _PAGED_FORMATS:
        return 1
    first_size = image.size
    pages = int(getattr(image, "n_frames", 1))
    if pages > 1 and image.format == "TIFF":
        image.seek(1)
    return pages if image.size == first_size else 1
