"""pstn-infer --db, as a whole."""

import json
import random
import resource
import shutil
import signal
import time
from datetime import datetime

import numpy as np
import pytest
from PIL import Image

from examples.drawn_night import Night
from pstn.runtime import Classifier
from tests.helpers import call, finish, records, start
from tests.runtime.cards import query
from tests.runtime.scenes import LoopbackCamera, scene, write_video

RED = ("narrow_red", 200, 200, 0)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """Stills across the end of daylight saving, a damaged one among them, and then a video."""
    folder = Night(seed=1, arrivals_per_frame=0.3, longest_stay=30).save(
        tmp_path_factory.mktemp("night"), 90, datetime(2025, 10, 26, 1, 50), seconds=10
    )
    (folder / "20251026015505.jpg").write_bytes(b"garbled")
    write_video(folder / "20251026040000.avi", list(Night(seed=2, arrivals_per_frame=0.5).frames(30)))
    return folder


@pytest.fixture
def flags(equivariant_bundle):
    return ("--model", equivariant_bundle, "--timezone", "Europe/Copenhagen", "--format", "jsonl")


@pytest.fixture(scope="module")
def unbroken(night, equivariant_bundle, tmp_path_factory):
    db = tmp_path_factory.mktemp("unbroken") / "night.sqlite"
    call("pstn-infer", "--model", equivariant_bundle, "--timezone", "Europe/Copenhagen", "--db", db, night, status=1)
    return db


def contents(db):
    return [query(db, f"SELECT * FROM {table}") for table in ("frames", "visits", "detections")]


def report(db, form):
    call("pstn-report", db, "--format", form, "--out", db.with_suffix(f".{form}"))
    return db.with_suffix(f".{form}").read_bytes()


def save_frames(folder, frames):
    """By time of day, as HHMMSS on 1 July."""
    folder.mkdir(exist_ok=True)
    for clock, frame in frames.items():
        Image.fromarray(frame).save(folder / f"20250701{clock}.png")
    return folder


def test_ten_kills_give_the_report_of_an_unbroken_run(night, flags, unbroken, tmp_path):
    db, moments, printed = tmp_path / "night.sqlite", random.Random(0), []
    for _ in range(10):
        process = start("pstn-infer", *flags, "--db", db, night)
        printed += [process.stdout.readline() for _ in range(moments.randrange(0, 18))]
        time.sleep(moments.uniform(0, 0.02))
        process.kill()
        process.communicate()
    assert 0 < len(contents(db)[0]) < len(contents(unbroken)[0])
    assert {(r["source"], r["frame"]) for r in records("".join(printed))} <= set(
        query(db, "SELECT source, position FROM frames")
    )
    call("pstn-infer", *flags, "--db", db, night, status=1)
    assert contents(db) == contents(unbroken)
    assert all(report(db, form) == report(unbroken, form) for form in ("csv", "html"))


def test_a_moved_folder_adds_nothing_and_a_repaired_file_is_read(night, flags, unbroken, tmp_path):
    db, moved = shutil.copy(unbroken, tmp_path / "night.sqlite"), shutil.copytree(night, tmp_path / "moved")
    assert "Passed over 120 frames" in call("pstn-infer", *flags, "--db", db, moved, status=1).stderr
    assert contents(db) == contents(unbroken)
    shutil.copy(moved / "20251026015500.jpg", moved / "20251026015505.jpg")
    assert len(records(call("pstn-infer", *flags, "--db", db, moved).stdout)) == 1


def test_a_full_disk_stops_the_run_cleanly_and_it_continues_later(night, flags, unbroken, tmp_path):
    """A limit on the size of files stands in for the disk."""
    db = tmp_path / "night.sqlite"
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))  # noqa: E731
    out, err = finish(start("pstn-infer", *flags, "--db", db, night, preexec_fn=limit), 1)
    assert "Free some space" in err
    assert 0 < len(records(out)) == len(contents(db)[0])
    call("pstn-infer", *flags, "--db", db, night, status=1)
    assert contents(db) == contents(unbroken)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda db: db.write_text("my notes"), "not a database"),
        (lambda db: query(db, "PRAGMA application_id = 7"), "not a pstn database"),
        (lambda db: query(db, "PRAGMA user_version = 99"), "format 99"),
    ],
)
def test_a_foreign_or_newer_file_is_left_as_it_is(night, flags, unbroken, tmp_path, spoil, message):
    db = shutil.copy(unbroken, tmp_path / "night.sqlite")
    spoil(db)
    before = db.read_bytes()
    assert message in call("pstn-infer", *flags, "--db", db, night, status=1).stderr
    assert db.read_bytes() == before


def test_a_dark_frame_starts_no_visit_and_continues_one_without_changing_its_name(flags, tmp_path):
    frame = scene(RED)
    folder = save_frames(tmp_path / "frames", {"220000": frame // 5, "220010": frame, "220020": frame // 5})
    first, lit, last = records(call("pstn-infer", *flags, folder).stdout)
    [alone] = records(call("pstn-infer", *flags, folder / "20250701220010.png").stdout)
    assert (first["health"], first["detections"]) == (["dark"], [])
    assert lit["detections"] == alone["detections"]
    [[before], [after]] = lit["detections"], last["detections"]
    assert (last["health"], after["visit"], after["top"]) == (["dark"], before["visit"], before["top"])


def test_uncompressed_frames_of_one_name_are_told_apart_and_a_mistyped_path_is_not_kept(flags, tmp_path):
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        Image.fromarray(np.pad(scene(RED, seed=seed), ((60, 60), (0, 0), (0, 0)))).save(tmp_path / name / "1.bmp")
    call("pstn-infer", *flags, "--db", tmp_path / "night.sqlite", *(tmp_path / name for name in "abc"), status=1)
    assert query(tmp_path / "night.sqlite", "SELECT error FROM frames") == [(None,), (None,)]


def test_mistakes_leave_the_count_right(flags, tmp_path):
    folder, db = save_frames(tmp_path / "frames", {"220000": scene(RED)}), tmp_path / "night.sqlite"
    (tmp_path / "loop").symlink_to("loop")
    call("pstn-infer", *flags, "--db", tmp_path / "loop", folder, status=1)
    call("pstn-infer", *flags, "--db", db, "--timezone", "UTC", tmp_path / "framse", status=1)
    assert "inside the input" in call("pstn-infer", *flags, "--save-frames", folder / "drawn", folder, status=2).stderr
    call("pstn-infer", *flags, "--db", db, folder)
    assert query(db, "SELECT time FROM frames") == [("2025-07-01T22:00:00+02:00",)]
    assert query(db, "SELECT DISTINCT timezone FROM night_frames") == [("Europe/Copenhagen",)]


def test_a_photo_taken_for_a_frame_gets_a_hint(flags, photos):
    assert call("pstn-infer", *flags, photos / "narrow_red").stderr.count("pass --crops") == 1


def test_a_finished_video_is_not_decoded_again(night, flags, unbroken, monkeypatch):
    monkeypatch.delattr("pstn.runtime.sources.video.retrieve_rgb")
    monkeypatch.setattr("pstn.runtime.sources.video._MOST_FAILURES_IN_A_ROW", 0)
    assert "Passed over 30" in call("pstn-infer", *flags, "--db", unbroken, *night.glob("*.avi")).stderr


def test_a_closed_pipe_does_not_pass_for_a_whole_database(night, flags, tmp_path):
    process = start("pstn-infer", *flags, "--db", tmp_path / "night.sqlite", night)
    process.stdout.close()
    assert process.stderr.read().endswith("before the work was done. Run again without it.\n")
    assert process.wait() == 1


def test_a_visit_is_classified_when_new_or_changed(flags, tmp_path, monkeypatch):
    poses = [0, 0, 0, 70, 70]
    folder = save_frames(tmp_path, {f"2200{n}0": scene((*RED[:3], turn), seed=n) for n, turn in enumerate(poses)})
    asked, outputs = [], Classifier._run
    monkeypatch.setattr("pstn.runtime.stages.is_beyond_doubt", lambda _: False)
    monkeypatch.setattr(Classifier, "_run", lambda self, crops: asked.append(len(crops)) or outputs(self, crops))
    found = [record["detections"][0] for record in records(call("pstn-infer", *flags, folder).stdout)]
    assert asked == [1, 1]
    assert [detection["visit"] for detection in found] == [1] * 5
    assert [detection["angle"] for detection in found] == pytest.approx(poses, abs=15)


def test_health_is_flagged_and_noon_ends_a_night(flags, tmp_path):
    lit = [scene(RED, seed=seed) for seed in range(5)]
    frames = {
        "110000": lit[0],
        "110010": lit[0],
        "110020": lit[1] // 10,
        "110030": lit[2],
        "115950": lit[3],
        "120000": lit[4],
    }
    found = records(
        call("pstn-infer", *flags, "--db", tmp_path / "n.sqlite", save_frames(tmp_path / "f", frames)).stdout
    )
    assert [record["health"] for record in found] == [[], ["frozen"], ["dark"], [], ["gap"], []]
    assert [found[index]["detections"][0]["visit"] for index in (0, 4, 5)] == [1, 1, 2]
    assert query(tmp_path / "n.sqlite", "SELECT DISTINCT night, time_source FROM frames") == [
        ("2025-06-30", "filename"),
        ("2025-07-01", "filename"),
    ]


def test_a_species_list_a_region_and_drawn_frames(flags, tmp_path):
    folder = save_frames(tmp_path / "f", {"220000": scene(RED, ("banded_brown", 500, 300, 0))})
    (tmp_path / "list.txt").write_text("Spotted green\nSpotted brown\n")
    more = ("--species", tmp_path / "list.txt", "--region", "0,0,0.5,1", "--save-frames", tmp_path / "drawn")
    [record] = records(call("pstn-infer", *flags, *more, folder).stdout)
    [detection] = record["detections"]
    assert {candidate["label"] for candidate in detection["top"]} == {"spotted_green", "spotted_brown"}
    assert sum(candidate["probability"] for candidate in detection["top"]) == pytest.approx(1, abs=1e-4)
    [drawn] = (np.asarray(Image.open(path)).astype(int) for path in (tmp_path / "drawn").iterdir())
    is_ink = drawn[..., 2] - drawn[..., 0] > 100
    assert is_ink[:, :400].any()
    assert not is_ink[:, 400:].any()


@pytest.mark.parametrize(
    "wrong", [("--region", "0,0,2,1"), ("--region", "nan,0,1,1"), ("--min-size", "nan"), ("--interval", 5)]
)
def test_a_wrong_setting_is_wrong_usage(wrong):
    assert wrong[0] in call("pstn-infer", "frames", *wrong, status=2).stderr


def test_a_dropped_and_a_stalled_camera_are_reconnected_while_a_report_reads(flags, tmp_path):
    def read_until(wanted):
        return next(record for record in map(json.loads, process.stdout) if wanted(record))

    db = tmp_path / "night.sqlite"
    with LoopbackCamera(scene(RED)) as camera:
        live = ("--camera", camera.url.replace("//", "//trap:hunter2@"), "--interval", 0.2, "--stall-seconds", 1.5)
        process = start("pstn-infer", *flags, "--db", db, *live)
        try:
            first, second = (datetime.fromisoformat(read_until(lambda r: r["detections"])["time"]) for _ in range(2))
            for fault in ("dropped", "stalled"):
                camera.state = fault
                read_until(lambda record: record["error"])
                camera.state = "live"
                back = read_until(lambda record: record["detections"])
                assert ("gap" in back["health"], back["detections"][0]["visit"]) == (True, 1)
            assert b"narrow_red" in report(db, "csv")
            assert "Another pstn-infer" in call("pstn-infer", *flags, "--db", db, tmp_path, status=1).stderr
        finally:
            process.send_signal(signal.SIGTERM)
            finish(process)
    assert (second - first).total_seconds() > 0.19
    assert query(db, "SELECT count(error) FROM frames")[0][0] >= 2
    assert b"hunter2" not in db.read_bytes()
