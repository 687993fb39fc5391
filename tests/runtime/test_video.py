"""Video files. These tests run on every OpenCV that a node may have."""

import os

import numpy as np
import pytest

from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.sources.video import Video
from tests.helpers import call, records
from tests.runtime.scenes import scene, write_video
from tests.runtime.videos import H264, encode, ffmpeg, needs_ffmpeg

TWO_MOTHS = scene(("narrow_red", 160, 120, 40), ("streaked_green", 480, 360, -120))
MJPEG = ("-c:v", "mjpeg", "-q:v", 3)


def numbered(count):
    """Small frames whose brightness is their number."""
    noise = np.random.default_rng(0).integers(0, 9, (count, 96, 128, 3), np.uint8)
    return [frame + np.uint8(20 + 5 * number) for number, frame in enumerate(noise)]


def read(path, skip=0):
    """Each frame's seconds, and its number by its brightness."""
    return [(round(at, 2), round((pixels.mean() - 23) / 5)) for _, at, pixels in Video.open(path).frames(skip)]


@pytest.mark.parametrize("name", ["Nachtfälter.AVI", os.fsdecode(b"latin-\xe4.avi"), "100%d.avi"])
def test_a_video_gives_a_record_per_frame(equivariant_bundle, tmp_path, name):
    write_video(tmp_path / "v.avi", [scene(), TWO_MOTHS, TWO_MOTHS]).rename(tmp_path / name)
    line = ("pstn-infer", "--model", equivariant_bundle, "--format", "jsonl", tmp_path / name)
    found = records(call(*line).stdout)
    assert [(record["frame"], len(record["detections"])) for record in found] == [(0, 0), (1, 2), (2, 2)]
    assert len(records(call(*line, "--max-frames", 2).stdout)) == 2


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "ts", "m2ts", "flv", "3gp", "h264", "avi", "mjpeg", "mjpg"])
def test_each_container_is_read_whole(tmp_path, suffix):
    path = encode(tmp_path / f"v.{suffix}", numbered(12), *(MJPEG if suffix[:2] in ("mj", "av") else ()), rate=25)
    assert read(path) == [(round(number / 25, 2), number) for number in range(12)]
    assert read(path, skip=10) == [(0.4, 10), (0.44, 11)]
    assert read(path, skip=12) == []


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_frame_rate_is_no_truncation(tmp_path, suffix):
    kept = r"select=lt(n\,4)+not(mod(n\,8))"
    path = encode(tmp_path / f"v.{suffix}", numbered(41), *H264, "-bf", 0, "-vf", kept, "-vsync", "vfr", rate=10)
    assert read(path) == [(number / 10, number) for number in (0, 1, 2, 3, 8, 16, 24, 32, 40)]


@needs_ffmpeg
def test_a_trimmed_video_is_no_truncation(tmp_path):
    whole = encode(tmp_path / "whole.mp4", numbered(40), *H264, "-sc_threshold", 0, rate=10)
    ffmpeg("-ss", 3, "-i", whole, "-c", "copy", tmp_path / "trimmed.mp4")
    assert Video.open(tmp_path / "trimmed.mp4").promised_frames == 40
    assert read(tmp_path / "trimmed.mp4") == [(step / 10, 30 + step) for step in range(10)]


@needs_ffmpeg
@pytest.mark.parametrize("offset", [0, 500])
def test_time_counts_from_the_first_frame(tmp_path, offset):
    path = encode(tmp_path / "v.mkv", numbered(8), *H264, "-output_ts_offset", offset, rate="1/10")
    assert read(path) == [(10 * number, number) for number in range(8)]


@needs_ffmpeg
@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_phones_rotation_is_applied(tmp_path, quarter_turns):
    frame = np.zeros((96, 128, 3), np.uint8)
    frame[:32, :32] = 255
    content = encode(tmp_path / "v.mp4", [frame] * 2).read_bytes()
    # The track's matrix as a phone writes it. Held upright, it asks for one quarter turn clockwise.
    matrix = content.index(b"tkhd") + 44
    turn = 65536 * 1j**quarter_turns
    turned = np.array([turn.real, turn.imag, 0, -turn.imag, turn.real], ">i4").tobytes()
    (tmp_path / "v.mp4").write_bytes(content[:matrix] + turned + content[matrix + len(turned) :])
    _, _, pixels = next(Video.open(tmp_path / "v.mp4").frames())
    assert np.array_equal(pixels > 127, np.rot90(frame, -quarter_turns) > 127)


@needs_ffmpeg
@pytest.mark.parametrize("damage", ["cut", "zeroed"])
@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv"])
def test_a_video_without_its_second_half_gives_the_first_and_an_error(tmp_path, suffix, damage):
    path = encode(tmp_path / f"v.{suffix}", numbered(20), *MJPEG, "-q:v", 1, "-qmin", 1, "-movflags", "+faststart")
    content = path.read_bytes()
    half = len(content) * 6 // 10
    path.write_bytes(content[:half] + bytes(len(content) - half) * (damage == "zeroed"))
    frames = []
    with pytest.raises(UnreadableInputError, match=r"ends after \d+ of 20 frames"):
        frames.extend(Video.open(path).frames())
    assert 5 <= len(frames) < 15


@needs_ffmpeg
def test_a_damaged_frame_does_not_end_the_video(tmp_path):
    content = encode(tmp_path / "v.mov", numbered(10), *MJPEG).read_bytes()
    parts = content.split(b"\xff\xd8")
    damaged = b"\xff\xd8".join(parts[:4]) + bytes(2 + len(parts[4])) + b"\xff\xd8" + b"\xff\xd8".join(parts[5:])
    (tmp_path / "v.mov").write_bytes(damaged)
    frames = []
    with pytest.raises(UnreadableInputError, match="1 of the video's frames"):
        frames.extend(Video.open(tmp_path / "v.mov").frames())
    assert [seconds for _, seconds, _ in frames] == [0, 1, 2, 4, 5, 6, 7, 8, 9]


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_video_is_known_by_its_opening_as_it_grows(tmp_path, suffix):
    long = encode(tmp_path / f"long.{suffix}", numbered(20), rate=25)
    ffmpeg("-i", long, "-frames:v", 8, "-c", "copy", tmp_path / f"short.{suffix}")
    other = encode(tmp_path / f"other.{suffix}", numbered(20)[1:], rate=25)
    assert Video.open(long).opening == Video.open(tmp_path / f"short.{suffix}").opening != Video.open(other).opening
