"""Reads image files and fits them to the model. Training and inference share it."""

from __future__ import annotations

import io
import logging
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from pstn.runtime.arrays import Pixels
from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io.jpeg import upper_rows

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".heic", ".heif", ".hif"}
)
MAX_PIXELS = 160_000_000
MAX_IMAGE_BYTES = 1 << 30
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
# Values of EXIF's orientation.
_UPRIGHT = 1
_TURNED_A_QUARTER = (5, 6, 7, 8)

LeastSide = Callable[[int, int], int]
"""From an image's width and height to the fewest pixels that its long side needs."""

# Pillow warns of damaged EXIF and of frames over 89 MP. The first is harmless, and we limit the second.
warnings.filterwarnings("ignore", module=r"PIL\.")


def read_image(path: Path) -> Pixels:
    """Decode a photo as a viewer shows it: H×W×3, RGB, turned as its EXIF says."""
    with open_image(path) as image:
        return _decoded(image, path)


class Bounds(NamedTuple):
    """A rectangle in pixels."""

    left: int
    top: int
    right: int
    bottom: int


class Original(NamedTuple):
    """A JPEG that has been decoded at a fraction of its size."""

    path: Path
    content: bytes
    """Kept, so that it decodes again whatever becomes of its file."""
    size: tuple[int, int]
    """Width and height, as a viewer shows it."""
    is_upright: bool
    """False if its EXIF says to turn or mirror it."""

    def decode_parts(self, parts: Sequence[Bounds]) -> list[Pixels]:
        """Give parts of the picture at its full size, as `read_image` would show them."""
        if self.is_upright:
            lowest = max(part.bottom for part in parts)
            # Damage just below the parts can trip a decoder that stops there, and not one that reads on.
            with suppress(UnreadableInputError):
                return self._parts_of(upper_rows(self.content, lowest), parts)
        return self._parts_of(self.content, parts)

    def _parts_of(self, jpeg: bytes, parts: Sequence[Bounds]) -> list[Pixels]:
        with open_image(self.path, jpeg) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return [np.asarray(_to_srgb(image.crop(part), self.path)) for part in parts]


def read_reduced(path: Path, least_side: LeastSide) -> tuple[Pixels, Original | None]:
    """Decode a JPEG at a half, a quarter or an eighth of its size, if that leaves `least_side`; else as it is.

    Every byte is still decoded, so a truncated file is refused as `read_image` refuses it.
    """
    with open_image(path) as image:
        if image.format not in ("JPEG", "MPO"):
            return _decoded(image, path), None
        content = path.read_bytes()
    with open_image(path, content) as image:
        width, height = image.size
        orientation = image.getexif().get(ExifTags.Base.Orientation, _UPRIGHT)
        size = (height, width) if orientation in _TURNED_A_QUARTER else (width, height)
        factor = max(1, max(size) // least_side(*size))
        image.draft(None, (max(1, width // factor), max(1, height // factor)))
        original = None
        if image.size != (width, height):
            original = Original(path=path, content=content, size=size, is_upright=orientation == _UPRIGHT)
        return _decoded(image, path), original


def _decoded(image: Image.Image, path: Path) -> Pixels:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(_to_srgb(image, path))


@contextmanager
def open_image(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """Open an image that is within the limits, without decoding it.

    Whatever fails in the block is taken for a fault of the file.
    """
    too_large = UnreadableInputError(f"over the limit of {MAX_PIXELS // 10**6} megapixels; reduce it")
    try:
        if content is None and path.stat().st_size > MAX_IMAGE_BYTES:
            raise UnreadableInputError(f"over the limit of {MAX_IMAGE_BYTES >> 30} GB for an image; compress it")
        # Pillow rather than cv2.imread, which returns a truncated JPEG as if it were whole.
        with _identified(path if content is None else io.BytesIO(content)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UnreadableInputError("not a JPEG, PNG, TIFF, WebP, BMP or HEIC image; save it as one") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableInputError(f"{error.strerror}; check the path and its permissions") from None
        raise UnreadableInputError(f"damaged image ({error}); copy it again from its source") from None


def _identified(file: Path | io.BytesIO) -> Image.Image:
    """Open an image by its content. The HEIC reader is loaded only for a file that Pillow does not know."""
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        _load_heic_reader()
        return Image.open(file, formats=["HEIF"])


@cache
def _load_heic_reader() -> None:
    try:
        import pillow_heif
    except ImportError as error:
        raise UnreadableInputError(
            f"not a JPEG, PNG, TIFF, WebP or BMP image, and the HEIC reader does not load ({error}); "
            "run `pip install pillow-heif`"
        ) from None
    pillow_heif.register_heif_opener(thumbnails=False)


def _to_srgb(image: Image.Image, path: Path) -> Image.Image:
    if image.mode.startswith("I"):
        # convert() would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise UnreadableInputError("floating-point pixels have no agreed range; save it with 8 or 16 bits")
    embedded = image.info.get("icc_profile")
    if image.has_transparency_data:
        sheet = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(sheet, image.convert("RGBA")).convert("RGB")
    if embedded and image.mode in ("RGB", "CMYK"):
        try:
            profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
            describes_pixels = profile.profile.xcolor_space.strip() == image.mode
            if describes_pixels and "sRGB" not in (profile.profile.profile_description or ""):
                srgb = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
        except (OSError, ImageCms.PyCMSError):
            logger.warning("%s has a damaged colour profile, and is read without it.", path)
    return image if image.mode == "RGB" else image.convert("RGB")


def fit_square(image: Pixels, size: int) -> Pixels:
    """Resize H×W×3 to size×size×3. The short side is padded, since stretching would change the specimen's angle."""
    height, width = image.shape[:2]
    factor = size / max(height, width)
    new_height = max(1, round(height * factor))
    new_width = max(1, round(width * factor))
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    resized = np.asarray(cv2.resize(image, (new_width, new_height), interpolation=interpolation), np.uint8)
    if new_height == new_width:
        return resized
    return pad_with_sheet(resized, size, top=(size - new_height) // 2, left=(size - new_width) // 2)


def pad_with_sheet(image: Pixels, side: int, top: int, left: int) -> Pixels:
    """Lay H×W×3 on a side×side square that has the colour of its sheet."""
    row = np.tile(sheet_colour(image), (side, 1))
    square = np.tile(row, (side, 1, 1))
    square[top : top + image.shape[0], left : left + image.shape[1]] = image
    return square


def sheet_colour(image: Pixels) -> Pixels:
    """Give the median colour of the border of H×W×3. Sorting so few pixels is faster than `np.median`."""
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    border.sort(axis=0, kind="stable")
    middle = len(border) // 2
    return np.asarray(border[middle - 1] / 2 + border[middle] / 2, np.uint8)
