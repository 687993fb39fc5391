"""Input beyond a stated limit is refused in a process that has too little memory to take it in."""

import os
import resource
import struct
import zlib
from functools import partial

import pytest
from PIL import Image

from tests.helpers import call, finish, records, start

_CAP = 1 << 30


def infer_under_a_cap(*arguments, status):
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (_CAP, _CAP))
    # Each thread's stack counts against the cap, and a large machine would start many.
    few_threads = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    return finish(start("pstn-infer", "--format", "jsonl", *arguments, preexec_fn=cap, env=few_threads), status)


def claiming_size(path, width, height):
    Image.new("RGB", (1, 1)).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def test_images_beyond_the_limits_are_refused_and_64_megapixels_are_not(equivariant_bundle, tmp_path):
    claiming_size(tmp_path / "1.png", 13_000, 13_000)
    claiming_size(tmp_path / "2.png", 60_000, 60_000)
    Image.new("RGB", (8, 8)).save(tmp_path / "3.webp")
    os.truncate(tmp_path / "3.webp", 3 << 30)
    Image.new("RGB", (9248, 6944), "#ccc").save(tmp_path / "4.jpg")
    out, _ = infer_under_a_cap("--model", equivariant_bundle, tmp_path, status=1)
    errors = [record["error"] and record["error"].partition(";")[0] for record in records(out)]
    assert errors == [*["over the limit of 160 megapixels"] * 2, "over the limit of 1 GB for an image", None]


def test_a_huge_list_is_refused(equivariant_bundle, photos, tmp_path):
    (tmp_path / "species.txt").touch()
    os.truncate(tmp_path / "species.txt", 3 << 30)
    flags = ("--model", equivariant_bundle, "--species", tmp_path / "species.txt")
    assert "over the limit of 64 MB" in infer_under_a_cap(*flags, photos, status=1)[1]


@pytest.mark.parametrize(
    ("line", "limit"),
    [("pstn-export --checkpoint a.pt --samples 65", "<=64"), ("pstn-infer a.jpg --max-batch 257", "<=256")],
)
def test_settings_beyond_the_limits_are_wrong_usage(line, limit):
    assert limit in call(*line.split(), status=2).stderr
