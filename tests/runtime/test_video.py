"""Video files. These tests run on every OpenCV that a node may have."""

import os

import numpy as np
import pytest

from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.sources.media import inspect_file
from pstn.runtime.sources.video import Video
from tests.helpers import call, records
from tests.runtime.scenes import scene, write_video
from tests.runtime.videos import copy_packets, encode

TWO_MOTHS = scene(("narrow_red", 160, 120, 40), ("streaked_green", 480, 360, -120))


def numbered(count):
    """Small frames whose brightness is their number."""
    noise = np.random.default_rng(0).integers(0, 9, (count, 96, 128, 3), np.uint8)
    return [frame + np.uint8(20 + 5 * number) for number, frame in enumerate(noise)]


def read(path, skip=0):
    """Each frame's seconds, and its number by its brightness."""
    return [(round(at, 2), round((pixels.mean() - 23) / 5)) for _, at, pixels in Video.open(path).frames(skip)]


def test_a_video_gives_a_record_per_frame(equivariant_bundle, tmp_path):
    path = write_video(tmp_path / "v.avi", [scene(), TWO_MOTHS, TWO_MOTHS]).rename(tmp_path / os.fsdecode(b"\xe4.avi"))
    line = ("pstn-infer", "--model", equivariant_bundle, "--format", "jsonl", path)
    found = records(call(*line).stdout)
    assert [(record["frame"], len(record["detections"])) for record in found] == [(0, 0), (1, 2), (2, 2)]
    assert len(records(call(*line, "--max-frames", 2).stdout)) == 2


@pytest.mark.parametrize("name", ["Nachtfälter.AVI", "100%d.avi"])
def test_a_video_may_have_any_name(tmp_path, name):
    path = encode(tmp_path / "v.avi", numbered(2), codec="mjpeg").rename(tmp_path / name)
    file = inspect_file(path)
    assert [(frame.kind, frame.error) for frame in file.frames()] == [("video", None)] * 2


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "ts", "m2ts", "flv", "3gp", "h264", "avi", "mjpeg", "mjpg"])
def test_each_container_is_read_whole(tmp_path, suffix):
    codec = "mjpeg" if suffix in ("avi", "mjpeg", "mjpg") else "libx264"
    path = encode(tmp_path / f"v.{suffix}", numbered(12), codec=codec, rate=25)
    assert read(path) == [(round(number / 25, 2), number) for number in range(12)]
    assert read(path, skip=10) == [(0.4, 10), (0.44, 11)]
    assert read(path, skip=12) == []


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_frame_rate_is_no_truncation(tmp_path, suffix):
    frames = numbered(41)
    kept = (0, 1, 2, 3, 8, 16, 24, 32, 40)
    path = encode(tmp_path / f"v.{suffix}", [frames[number] for number in kept], rate=10, positions=kept, bf="0")
    assert read(path) == [(number / 10, number) for number in kept]


def test_a_trimmed_video_is_no_truncation(tmp_path):
    whole = encode(tmp_path / "whole.mp4", numbered(40), rate=10)
    copy_packets(whole, tmp_path / "trimmed.mp4", trim_seconds=3)
    assert Video.open(tmp_path / "trimmed.mp4").declared_frames == 40
    assert read(tmp_path / "trimmed.mp4") == [(step / 10, 30 + step) for step in range(10)]


@pytest.mark.parametrize("first", [0, 50])
def test_time_counts_from_the_first_frame(tmp_path, first):
    path = encode(tmp_path / "v.mkv", numbered(8), rate="1/10", positions=range(first, first + 8))
    assert read(path) == [(10 * number, number) for number in range(8)]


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


@pytest.mark.parametrize("damage", ["cut", "zeroed"])
@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv"])
def test_a_video_without_its_second_half_gives_the_first_and_an_error(tmp_path, suffix, damage):
    path = encode(tmp_path / f"v.{suffix}", numbered(20), codec="mjpeg", qmin="1", qmax="1")
    content = path.read_bytes()
    half = len(content) * 6 // 10
    rest = bytes(len(content) - half) if damage == "zeroed" else b""
    path.write_bytes(content[:half] + rest)
    frames = []
    with pytest.raises(UnreadableInputError, match=r"ends after \d+ of 20 frames"):
        frames.extend(Video.open(path).frames())
    assert 5 <= len(frames) < 15


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv"])
def test_a_video_that_lacks_only_its_last_frames_is_known_by_its_length(tmp_path, suffix):
    path = encode(tmp_path / f"v.{suffix}", numbered(40), codec="mjpeg")
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"\xff\xd8") - 100])
    with pytest.raises(UnreadableInputError, match=r"ends after 3\d of 40 frames"):
        list(Video.open(path).frames())


def test_a_damaged_frame_does_not_end_the_video(tmp_path):
    content = encode(tmp_path / "v.mov", numbered(10), codec="mjpeg").read_bytes()
    parts = content.split(b"\xff\xd8")
    damaged = b"\xff\xd8".join(parts[:4]) + bytes(2 + len(parts[4])) + b"\xff\xd8" + b"\xff\xd8".join(parts[5:])
    (tmp_path / "v.mov").write_bytes(damaged)
    frames = []
    with pytest.raises(UnreadableInputError, match="1 of the video's frames"):
        frames.extend(Video.open(tmp_path / "v.mov").frames())
    assert [seconds for _, seconds, _ in frames] == [0, 1, 2, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_video_is_known_by_its_first_packet_as_it_grows(tmp_path, suffix):
    long = encode(tmp_path / f"long.{suffix}", numbered(20), rate=25)
    short = copy_packets(long, tmp_path / f"short.{suffix}", count=8)
    other = encode(tmp_path / f"other.{suffix}", numbered(20)[1:], rate=25)
    assert (
        Video.open(long).first_packet_digest
        == Video.open(short).first_packet_digest
        != Video.open(other).first_packet_digest
    )
