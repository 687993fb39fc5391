"""Input beyond a stated limit is refused in a process that has too little memory and time to take it in."""

import os
import resource
import struct
import subprocess
import sys
import zlib
from functools import partial

import pytest
from PIL import Image

from tests.helpers import call, finish, records, start

_CAP_BYTES = 1 << 30
_CPU_SECONDS = 60
_FEW_THREADS = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
"""Each thread's stack counts against the cap, and a large machine would start many."""
_REFUSALS = """import pathlib, sys
from pstn.runtime.errors import PstnError
{imports}
for path in map(pathlib.Path, sys.argv[1:]):
    try:
        {expression}
    except PstnError as error:
        print(error)
"""


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (_CAP_BYTES, _CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))


def under_a_cap(command, *arguments, status):
    return finish(start(command, *arguments, preexec_fn=cap, env=_FEW_THREADS), status)


def refusals_under_a_cap(imports, expression, paths):
    """Return the message that an expression raises for each `path`. One process serves all, without torch."""
    program = _REFUSALS.format(imports=imports, expression=expression)
    command = [sys.executable, "-c", program, *paths]
    done = subprocess.run(command, preexec_fn=cap, env=os.environ | _FEW_THREADS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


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


def test_a_season_file_beyond_the_limits_is_refused(tmp_path):
    texts = {
        "over the limit of 10,000 traps": '[[trap]]\nname = "a"\n' * 10_001,
        "over the limit of 4 MB": "[[trap]]\n" * 7_000_000,
        "not valid TOML": "region = " + "[" * 100_000,
        "line 1 is over the limit of 200 full stops": "a." * 500_000 + "a = 1",
        "line 2: `name`": f'[[trap]]\nname = "{"a" * 201}"\nframes = "a"',
    }
    paths = [tmp_path / f"{number}.toml" for number in range(len(texts))]
    for path, text in zip(paths, texts.values(), strict=True):
        path.write_text(text)
    messages = refusals_under_a_cap("from pstn.runtime.season.traps import read_season", "read_season(path)", paths)
    for expected, message in zip(texts, messages, strict=True):
        assert expected in message


def test_drawn_boxes_beyond_the_limits_are_refused(tmp_path):
    texts = {"a.txt": "0 .5 .5 .1 .1\n" * 4_000_000, "a.json": '{"annotations": [], "info": ' + "[" * 1_000_000}
    for name, text in texts.items():
        (tmp_path / name).mkdir()
        Image.new("RGB", (64, 48)).save(tmp_path / name / "a.jpg")
        (tmp_path / name / name).write_text(text)
    imports = "from pstn.train.detector.drawn_boxes import read_boxes"
    too_many, too_deep = refusals_under_a_cap(
        imports, "read_boxes(path, ['test'])", [tmp_path / name for name in texts]
    )
    assert "the limit is 10000" in too_many
    assert "not in COCO format" in too_deep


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
