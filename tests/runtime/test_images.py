import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from examples.drawn_moths import draw_photo
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io import images
from pstn.runtime.io.images import fit_square, read_image
from tests.helpers import REAL_DATA, ROOT, needs_real_data

PHOTO = cv2.GaussianBlur(draw_photo("spotted_green", np.random.default_rng(0), 30), (0, 0), 1.5)[:, 8:88]
IMAGE = Image.fromarray(PHOTO)
HEIC = ROOT / "tests" / "runtime" / "three_moths.heic"


def oriented(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


SAVERS = {
    "progressive.jpg": lambda path: IMAGE.save(path, quality=95, progressive=True),
    "cmyk.jpg": lambda path: IMAGE.convert("CMYK").save(path, quality=95),
    "turned.jpg": lambda path: IMAGE.rotate(90, expand=True).save(path, quality=95, exif=oriented(6)),
    "invalid-orientation.jpg": lambda path: IMAGE.save(path, quality=95, exif=oriented(35)),
    "alpha.png": lambda path: IMAGE.convert("RGBA").save(path),
    "palette.png": lambda path: IMAGE.quantize().save(path),
    "16-bit.png": lambda path: cv2.imwrite(str(path), PHOTO[..., ::-1].astype(np.uint16) * 257),
    "16-bit.tiff": lambda path: cv2.imwrite(str(path), PHOTO[..., ::-1].astype(np.uint16) * 257),
    "turned.tif": lambda path: IMAGE.rotate(90, expand=True).save(path, exif=oriented(6)),
    "photo.webp": lambda path: IMAGE.save(path, quality=95),
    "Nachtfälter 蛾.JPG": lambda path: IMAGE.save(path, quality=95),
    "really-a-png.jpg": lambda path: IMAGE.save(path, "PNG"),
    "spoiled-profile.jpg": lambda path: IMAGE.save(path, quality=95, icc_profile=b"not a profile"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_photo_reads_the_same_however_it_was_saved(tmp_path, name):
    SAVERS[name](tmp_path / name)
    assert np.abs(read_image(tmp_path / name).astype(int) - PHOTO).mean() < 2


@pytest.mark.parametrize(("dtype", "factor"), [(np.uint8, 1), (np.uint16, 257)])
def test_grey_keeps_its_brightness(tmp_path, dtype, factor):
    cv2.imwrite(str(tmp_path / "grey.png"), PHOTO[..., 1].astype(dtype) * factor)
    assert np.array_equal(read_image(tmp_path / "grey.png"), PHOTO[..., [1, 1, 1]])


def test_what_is_transparent_becomes_sheet(tmp_path):
    Image.new("RGBA", (4, 4), (10, 20, 30, 0)).save(tmp_path / "cutout.png")
    assert (read_image(tmp_path / "cutout.png") == 255).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_a_truncated_file_is_an_error(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    IMAGE.save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UnreadableInputError):
        read_image(path)


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    IMAGE.save(tmp_path / "large.png")
    with pytest.raises(UnreadableInputError, match="over the limit"):
        read_image(tmp_path / "large.png")


@needs_real_data
def test_real_files():
    upright, *others = (read_image(path).astype(int) for path in sorted((REAL_DATA / "exif-orientation").iterdir()))
    assert [np.abs(other - upright).mean() < 4 for other in others] == [True] * 3
    with pytest.raises(UnreadableInputError, match="truncated"):
        read_image(REAL_DATA / "frames" / "unusable" / "truncated.jpg")


@pytest.mark.parametrize("shape", [(60, 200), (200, 60), (61, 61)])
def test_a_circle_stays_a_circle_in_the_middle(shape):
    image = cv2.circle(np.full((*shape, 3), 200, np.uint8), (shape[1] // 2, shape[0] // 2), 25, (0, 0, 0), -1)
    rows, columns = np.nonzero(fit_square(image, 100)[..., 0] < 100)
    assert abs(np.ptp(rows) - np.ptp(columns)) <= 1
    assert (rows.mean(), columns.mean()) == pytest.approx((49.5, 49.5), abs=1)


@pytest.mark.parametrize("left", [0, 300, 740])
def test_a_crop_is_square_centred_and_at_full_resolution(left):
    frame = np.full((400, 800, 3), 200, np.uint8)
    frame[10:110, left : left + 60] = 0
    crop = cut_crop(frame, Box(left / 800, 10 / 400, 60 / 800, 100 / 400))
    rows, columns = np.nonzero(crop[..., 0] == 0)
    assert (crop.shape, len(rows)) == ((115, 115, 3), 6000)
    assert (rows.mean(), columns.mean()) == pytest.approx((57, 57), abs=1)


def test_the_heic_reader_is_the_maintained_one_and_is_loaded_only_for_a_heic(tmp_path):
    program = """import pathlib, sys
from pstn.runtime.io.images import read_image
for path in sys.argv[1:]:
    read_image(pathlib.Path(path))
    print([name for name in ("pi_heif", "pillow_heif") if name in sys.modules])"""
    IMAGE.save(tmp_path / "photo.jpg")
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path / "photo.jpg", HEIC], text=True)
    assert loaded.splitlines() == ["[]", "['pillow_heif']"]


def test_a_heic_without_its_reader_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    images._load_heic_reader.cache_clear()
    with pytest.raises(UnreadableInputError, match="pip install pillow-heif"):
        read_image(HEIC)
