import csv
import io
import shutil
import signal

import pytest
from PIL import Image

from examples.drawn_moths import SPECIES
from tests.helpers import call, finish, records, start
from tests.runtime.scenes import scene, write_video

COPIES = 10
TWO_MOTHS = scene(("narrow_red", 160, 120, 40), ("streaked_green", 480, 360, -120))


def infer(bundle, *arguments, status=0):
    return records(call("pstn-infer", "--model", bundle, "--format", "jsonl", *arguments, status=status).stdout)


def test_a_crop_gives_the_documented_record(equivariant_bundle, photos):
    path = photos / "narrow_red" / "0.png"
    result = call("pstn-infer", "--model", equivariant_bundle, "--format", "jsonl", "--crops", "--backend", "cpu", path)
    [record] = records(result.stdout)
    [detection] = record["detections"]
    assert record.items() >= {"source": str(path), "frame": 0, "time": None, "error": None}.items()
    assert detection.items() >= {"box": [0, 0, 1, 1], "visit": None}.items()
    assert detection["top"][0] == {"label": detection["label"], "probability": detection["confidence"]}
    probabilities = [candidate["probability"] for candidate in detection["top"]]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1, abs=1e-4)
    assert "Backend: cpu" in result.stderr
    assert "fp32" in result.stderr


def test_the_moths_in_a_frame_are_found_named_and_measured(equivariant_bundle, tmp_path):
    Image.fromarray(TWO_MOTHS).save(tmp_path / "frame.png")
    (tmp_path / "species.txt").write_text("narrow_red\nstreaked_green\n")  # The toy model is sure only of these.
    [record] = infer(equivariant_bundle, "--species", tmp_path / "species.txt", tmp_path / "frame.png")
    red, green = sorted(record["detections"], key=lambda detection: detection["box"])
    assert (red["label"], green["label"]) == ("narrow_red", "streaked_green")
    x, y, width, height = green["box"]
    assert (x + width / 2, y + height / 2) == pytest.approx((0.75, 0.75), abs=0.03)
    assert (red["angle"], green["angle"]) == pytest.approx((40, -120), abs=15)


def test_bad_files_get_records_and_the_batch_goes_on_in_order(bundle, photos, tmp_path):
    good = (photos / "narrow_red" / "0.png").read_bytes()
    contents = {"1.png": good, "2.png": good[:900], "3.avi": b"", "9.jpg": b"", "10.PNG": good}
    for name, content in (contents | {"Thumbs.db": b"x", "._1.png": b"x", "notes.txt": b"x"}).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "empty").mkdir()
    found = infer(bundle, "--crops", tmp_path, tmp_path / "missing.jpg", tmp_path / "empty", status=1)
    assert [record["source"] for record in found] == [str(tmp_path / n) for n in (*contents, "missing.jpg", "empty")]
    assert [len(record["detections"]) for record in found] == [1, 0, 0, 0, 1, 0, 0]
    assert all(bool(record["error"]) != bool(record["detections"]) for record in found)


def test_a_truncated_video_gives_what_it_has_and_an_error(tmp_path):
    path = write_video(tmp_path / "v.avi", [TWO_MOTHS] * 10)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    *frames, last = infer("none", path, status=1)
    assert len(frames) >= 4
    assert "of 10 frames" in last["error"]


def test_csv_keeps_a_name_as_text(equivariant_bundle, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(photos / "narrow_red" / "0.png", '=1+1,"x".png')
    out = call("pstn-infer", "--model", equivariant_bundle, "--crops", "--format", "csv", '=1+1,"x".png').stdout
    [row] = csv.DictReader(io.StringIO(out))
    assert (row["source"], row["width"]) == ('\'=1+1,"x".png', "1.0")
    assert row["label"] in SPECIES


def test_the_model_is_the_variable_or_the_only_bundle_here(own_bundle, photos, monkeypatch):
    arguments = ("pstn-infer", "--crops", photos / "narrow_red" / "0.png")
    monkeypatch.chdir(photos)
    assert "Pass --model" in call(*arguments, status=1).stderr
    monkeypatch.chdir(own_bundle.parent)
    call(*arguments)
    (own_bundle.parent / "second.pstn").mkdir()
    assert "own.pstn, second.pstn" in call(*arguments, status=1).stderr
    monkeypatch.setenv("PSTN_MODEL", str(own_bundle))
    call(*arguments)


def start_on_many_crops(bundle, photos):
    """Start a run that cannot end until its output is read, since that is more than a pipe holds."""
    return start("pstn-infer", "--model", bundle, "--crops", "--format", "jsonl", *[photos] * COPIES)


def test_a_closed_pipe_ends_quietly(equivariant_bundle, photos):
    process = start_on_many_crops(equivariant_bundle, photos)
    assert process.stdout.readline()
    process.stdout.close()
    assert "Error" not in process.stderr.read()
    assert process.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_whole_lines_and_says_that_work_remains(equivariant_bundle, photos, number):
    process = start_on_many_crops(equivariant_bundle, photos)
    first = process.stdout.readline()
    process.send_signal(number)
    assert 1 <= len(records(first + process.stdout.read())) < COPIES * len(list(photos.rglob("*.png")))
    assert "Stopped" in finish(process, 128 + number)[1]
