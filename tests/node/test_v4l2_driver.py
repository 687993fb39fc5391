"""Cameras behind real V4L2 drivers, in a virtual machine: v4l2loopback plays trap frames, and vivid a test pattern."""

import csv
import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import REAL_DATA, ROOT, call, records, train_to_name_anything
from tests.node.guest import Guest
from tests.opencv_versions import environment as opencv_environment
from tests.runtime.scenes import as_jpeg, scene, with_a_hole

pytestmark = pytest.mark.node

BIN, HERE = Path(sys.executable).parent, Path(__file__).parent
SPECIES = (
    "agrotis_puta",
    "autographa_gamma",
    "biston_betularia",
    "campaea_margaritaria",
    "mythimna_impura",
    "noctua_pronuba",
    "phlogophora_meticulosa",
    "xestia_c-nigrum",
)
RECIPE = {"base": "fast", "input_size": 112, "localizer_width": 32, "localizer_steps": 400}
# Two frames between which no insect moves. The names of two of their moths are model-labelled.
FRAMES = ("141-20190901033216-00.jpg", "141-20190901033218-00.jpg")
MOTHS = {(0.195, 0.935): "noctua_pronuba", (0.51, 0.915): "xestia_c-nigrum"}


@pytest.fixture
def guest(tmp_path):
    with closing(Guest(tmp_path)) as guest:
        yield guest


@pytest.fixture(scope="session")
def real_bundle():
    """Trained on photos of eight species. Delete build/real-moths after changing training or export."""
    folder = ROOT / "build" / "real-moths"
    if not (folder / "ours.pstn").exists():
        shutil.rmtree(folder, ignore_errors=True)
        for name in SPECIES:
            shutil.copytree(REAL_DATA / "eu-moths" / "images" / name, folder / "photos" / name)
        train_to_name_anything(folder / "photos", folder / "ours.pt", RECIPE)
        call("pstn-export", "--checkpoint", folder / "ours.pt", "--precision", "fp32")
    return folder / "ours.pstn"


def write_reels(folder, frames):
    """Write the frames twice: into `sound`, and with a hole in each into `damaged`."""
    for reel, damage in (("sound", bytes), ("damaged", with_a_hole)):
        (folder / reel).mkdir()
        for index, frame in enumerate(frames):
            (folder / reel / f"{index}.jpg").write_bytes(damage(as_jpeg(frame)))


def play(guest, reel):
    guest.run(f"ln -sfn {guest.shared / reel} reel")


def plug_in(guest, number, width, height):
    guest.modprobe(f"v4l2loopback video_nr={number} card_label=Trap exclusive_caps=1 max_buffers=8")
    guest.start("player", f"{BIN}/python {HERE}/v4l2_player.py /dev/video{number} reel {width} {height}")
    guest.wait_for("player", lambda lines, _: lines)


def unplug(guest):
    """v4l2loopback goes only once its reader has given up on it. vivid can be torn away, as a USB camera is."""
    guest.stop("player")
    guest.run("until rmmod v4l2loopback; do sleep 0.2; done")


def wait_until(guest, name, *steps):
    """Wait until records that meet each of the conditions have come, in that order, and return those."""

    def find(lines, _):
        rest = map(json.loads, lines)
        found = [next(filter(step, rest), None) for step in steps]
        return all(found) and found

    return guest.wait_for(name, find)


def label_at(record, x, y):
    [label] = [
        found["label"]
        for found in record["detections"]
        for left, top, width, height in [found["box"]]
        if left < x < left + width and top < y < top + height
    ]
    return label


def visits(record):
    return {found["visit"] for found in record["detections"]}


def is_sound(record):
    return record["detections"] and "damaged" not in record["health"]


@pytest.mark.skipif(not REAL_DATA.is_dir(), reason=f"needs the moths that docs/architecture.md names, in {REAL_DATA}")
def test_a_night_of_real_moths_survives_damage_and_unplugging(real_bundle, guest, tmp_path):
    photos = [Image.open(REAL_DATA / "frames" / "denmark-2s" / name) for name in FRAMES]
    write_reels(tmp_path, [np.asarray(photo.resize((1280, 720), Image.LANCZOS)) for photo in photos])
    from_files = records(call("pstn-infer", "--model", real_bundle, tmp_path / "sound", "--format", "jsonl").stdout)

    play(guest, "sound")
    plug_in(guest, 0, 1280, 720)
    guest.run(f"ln -s {real_bundle} .")
    guest.start("infer", f"{BIN}/pstn-infer --camera /dev/video0 --db night.sqlite --format jsonl")
    steps = [is_sound]
    [before] = wait_until(guest, "infer", *steps)
    assert {place: label_at(before, *place) for place in MOTHS} == MOTHS

    play(guest, "damaged")
    steps += [lambda record: "damaged" in record["health"]] * 3
    wait_until(guest, "infer", *steps)

    unplug(guest)
    guest.modprobe("vivid")  # Another camera, which takes /dev/video0.
    guest.wait_for("infer", lambda _, log: "(Trap) is unplugged" in log)
    play(guest, "sound")
    plug_in(guest, 9, 1280, 720)
    after = wait_until(guest, "infer", *steps, lambda record: record["error"], is_sound)[-1]
    assert (visits(after), "gap" in after["health"]) == (visits(before), True)
    assert "Camera /dev/video0 is now /dev/video9" in (tmp_path / "infer.err").read_text()
    assert guest.stop("infer") == 0
    assert not any("resized" in record["health"] for record in records((tmp_path / "infer.out").read_text()))

    for form in ("csv", "html"):
        guest.run(f"{BIN}/pstn-report night.sqlite --format {form} --out {tmp_path}/night.{form}")
    rows = list(csv.DictReader((tmp_path / "night.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert len(rows) == len(visits(from_files[0]) | visits(from_files[1]))
    assert set(MOTHS.values()) <= {row["label"] for row in rows}
    assert (tmp_path / "night.html").read_text(encoding="utf-8").count("data:image/") >= len(rows)


def test_a_camera_that_is_torn_away_is_followed(guest):
    guest.modprobe("vivid")
    guest.start("probe", f"{BIN}/python {HERE}/camera_probe.py /dev/video0 640 360")
    steps = [lambda frame: frame["shape"] == [360, 640, 3]]
    wait_until(guest, "probe", *steps)
    guest.run("echo vivid.0 >/sys/bus/platform/drivers/vivid/unbind")
    guest.wait_for("probe", lambda _, log: "(vivid) is unplugged" in log)
    guest.modprobe("v4l2loopback video_nr=0,1,2")
    guest.run("echo vivid.0 >/sys/bus/platform/drivers/vivid/bind")
    wait_until(guest, "probe", *steps, lambda frame: frame["error"], *steps)
    assert "Camera /dev/video0 is now /dev/video3" in (guest.shared / "probe.err").read_text()


def test_the_doctor_and_the_run_name_the_node_that_can_capture(guest, equivariant_bundle):
    # A camera that has a node for pictures and one for metadata, as those on USB have.
    guest.modprobe("vivid node_types=0x20001")
    named = "/dev/video1 (vivid) cannot capture pictures. Use /dev/video0, which is the same camera."
    report = " ".join(guest.run(f"{BIN}/pstn-doctor", status=None).split())
    assert "/dev/video0: vivid on platform:vivid-000" in report
    assert named in report
    assert named in guest.run(f"{BIN}/pstn-infer --model {equivariant_bundle} --camera /dev/video1", status=1)


@pytest.mark.parametrize("opencv", ["4.6", "4.8", "4.11"])
def test_each_opencv_hands_over_the_cameras_jpeg(opencv, guest, tmp_path):
    python = opencv_environment(opencv) / "bin" / "python"
    frame = scene(("narrow_red", 320, 240, 0))
    write_reels(tmp_path, [frame])
    play(guest, "sound")
    plug_in(guest, 0, 640, 480)
    guest.start("probe", f"{python} {HERE}/camera_probe.py /dev/video0")
    [sound] = wait_until(guest, "probe", bool)
    assert sound == {"error": None, "faults": [], "shape": [480, 640, 3], "bytes": len(as_jpeg(frame))}
    play(guest, "damaged")
    [damaged] = wait_until(guest, "probe", lambda frame: frame != sound)
    assert damaged["faults"] == ["damaged"]
