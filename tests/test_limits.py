"""Input beyond a stated limit is refused in a process that has too little memory and time to take it in."""

import os
import resource
import struct
import zlib
from functools import partial

import pytest
from PIL import Image

from tests.helpers import ROOT, call, finish, records, start

_CAP, _CPU_SECONDS = 1 << 30, 60


def under_a_cap(command, *arguments, status):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (_CAP, _CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))

    # Each thread's stack counts against the cap, and a large machine would start many.
    few_threads = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    return finish(start(command, *arguments, preexec_fn=cap, env=few_threads), status)


infer_under_a_cap = partial(under_a_cap, "pstn-infer", "--format", "jsonl")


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
    ("text", "message"),
    [
        ('[[trap]]\nname = "a"\n' * 10_001, "over the limit of 10,000 traps"),
        ("[[trap]]\n" * 7_000_000, "over the limit of 4 MB"),
        ("region = " + "[" * 100_000, "not valid TOML"),
        ("a." * 500_000 + "a = 1", "line 1 is over the limit of 200 full stops"),
        (f'[[trap]]\nname = "{"a" * 201}"\nframes = "a"', "line 2: `name`"),
    ],
    ids=["traps", "size", "nesting", "key", "name"],
)
def test_a_season_file_beyond_the_limits_is_refused(tmp_path, text, message):
    (tmp_path / "season.toml").write_text(text)
    assert message in under_a_cap("pstn-season", tmp_path / "season.toml", "--db", tmp_path / "a.sqlite", status=1)[1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 .5 .5 .1 .1\n" * 4_000_000, "the limit is 10000"),
        ("a.json", '{"annotations": [], "info": ' + "[" * 1_000_000, "not in COCO format"),
    ],
    ids=["boxes", "nesting"],
)
def test_drawn_boxes_beyond_the_limits_are_refused(tmp_path, name, text, message):
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg")
    (tmp_path / name).write_text(text)
    bundle = ROOT / "tests" / "format_3" / "ours.pstn"
    assert message in under_a_cap("pstn-eval", bundle, "--boxes", tmp_path, status=1)[1]


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("pstn-export --checkpoint a.pt --samples 65", "<=64"),
        ("pstn-infer a.jpg --max-batch 257", "<=256"),
        ("pstn-infer a.jpg --threads 5000", "<=4096"),
        ("pstn-season a.toml --db a --workers 5000", "<=4096"),
    ],
)
def test_settings_beyond_the_limits_are_wrong_usage(line, limit):
    assert limit in call(*line.split(), status=2).stderr
