"""pstn-report's tables and packages."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from pstn.runtime import PstnError
from pstn.runtime.reports.deployment import read_deployments
from pstn.runtime.reports.visits import csv_columns
from pstn.runtime.store.traps import Site
from tests.helpers import ROOT, call, needs_real_data
from tests.runtime.archives import table_faults, validate_package
from tests.runtime.cards import OTHERS, name_at, save_resting
from tests.runtime.scenes import FORMULA, MARKUP, scene
from tests.runtime.seasons import DRAWN_NAMES, describe

DEPLOYMENT = ROOT / "examples" / "deployment.toml"
HEATH = {"heath": {None: Site("UTC")}}


def rows(path, encoding="utf-8"):
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.DictReader(file))


def package(survey, folder, status=0):
    flags = ("--format", "camtrap-dp", "--deployment", DEPLOYMENT, *DRAWN_NAMES)
    return call("pstn-report", survey, *flags, "--out", folder, status=status)


def test_the_csv_has_a_row_per_visit_and_no_formula(survey, tmp_path):
    call("pstn-report", survey, "--format", "csv", "--out", tmp_path / "visits.csv")
    assert (tmp_path / "visits.csv").read_bytes().startswith(b"\xef\xbb\xbfvisit,")
    visits = rows(tmp_path / "visits.csv", "utf-8-sig")
    assert [visit["night"] for visit in visits] == ["2025-07-01"] * 2 + ["2025-07-02"] * 3
    wanted = ("label", "first_seen", "local_time", "duration_seconds", "frames")
    assert [[visit[name] for name in wanted] for visit in visits[:2]] == [
        [MARKUP, "2025-07-01T22:00:00+02:00", "2025-07-01 22:00:00", "30", "3"],
        [f"'{FORMULA}", "2025-07-01T22:00:10+02:00", "2025-07-01 22:00:10", "20", "2"],
    ]


def test_megadetector_json_tells_blank_from_unreadable_and_numbers_a_videos_frames(survey, tmp_path):
    call("pstn-report", survey, "--format", "megadetector", "--out", tmp_path / "md.json")
    found = json.loads((tmp_path / "md.json").read_text())
    images = {image["file"][-18:]: image for image in found["images"]}
    assert (found["info"]["format_version"], found["detection_categories"]) == ("1.6", {"1": "animal"})
    assert images["20250703010000.jpg"]["detections"] == []
    assert "not a JPEG" in images["20250701220015.jpg"]["failure"]
    [moth] = images["20250701220000.jpg"]["detections"]
    x, y, width, height = moth["bbox"]
    assert (640 * (x + width / 2), 480 * (y + height / 2)) == pytest.approx((150, 150), abs=10)
    assert found["classification_categories"][moth["classifications"][0][0]] == MARKUP
    video = images["20250703040000.avi"]
    assert (video["frame_rate"], video["frames_processed"]) == (2, [0, 1, 2])
    assert [detection["frame_number"] for detection in video["detections"]] == [0, 1, 2]


def test_camtrap_dp_has_an_event_per_visit_and_a_media_row_per_box(survey, tmp_path):
    package(survey, tmp_path / "dp")
    observations, media = rows(tmp_path / "dp" / "observations.csv"), rows(tmp_path / "dp" / "media.csv")
    events = [row["eventID"] for row in observations if row["observationLevel"] == "event"]
    boxes = [row for row in observations if row["observationLevel"] == "media"]
    assert (len(events), len(boxes), len(media)) == (5, 10, 7)
    assert {row["eventID"] for row in boxes} == set(events)
    assert all(float(row["bboxY"]) + float(row["bboxHeight"]) <= 1 for row in boxes)
    assert not any(row["scientificName"].startswith("=") for row in observations)


@needs_real_data
def test_camtrap_dp_validates(survey, tmp_path):
    package(survey, folder := tmp_path / "dp")
    validate_package(folder)
    (folder / "media.csv").write_text((folder / "media.csv").read_text().replace("+02:00", ""))
    assert table_faults(folder)


def test_megadetector_json_gives_a_failed_video_its_keys(recording, card):
    (card / "20250701220000.mp4").write_bytes(b"garbled")
    recording.run(card, status=1)
    [video] = json.loads(recording.report("megadetector").read_text())["images"]
    assert video.items() >= {"frames_processed": [], "frame_rate": 0, "detections": None}.items()
    assert video["failure"]


@pytest.mark.parametrize("form", ["megadetector", "camtrap-dp"])
def test_a_report_that_names_files_warns_when_two_cards_gave_them_one_path(recording, card, tmp_path, form):
    recording.run(save_resting(card, [0, 60]), "--trap", "north")
    recording.run(card, "--trap", "north")
    recording.report(form, "--deployment", describe(tmp_path, "north"), *DRAWN_NAMES)
    assert "several files" not in recording.log
    recording.run(save_resting(card, [0, 60], OTHERS), "--trap", "south")
    recording.report(form, "--deployment", describe(tmp_path, "north", "south"), *DRAWN_NAMES)
    assert f"{card / name_at(0)} is the path of several files" in recording.log


def test_camtrap_dp_has_what_gbif_asks_for_and_a_deployment_for_each_trap(recording, card, tmp_path):
    save_resting(card / "north", [0, 60])
    recording.run(save_resting(card / "south", [0, 60], OTHERS).parent)
    assert "add a [[trap]] table" in package(recording.db, tmp_path / "dp", status=1).stderr
    tables = "".join(
        f'[[trap]]\nname = "{n}"\nlatitude = {y}\nlongitude = 10\n' for n, y in (("north", 57), ("south", 56))
    )
    (tmp_path / "traps.toml").write_text(DEPLOYMENT.read_text() + tables)
    folder = recording.report("camtrap-dp", "--deployment", tmp_path / "traps.toml", *DRAWN_NAMES)
    descriptor = json.loads((folder / "datapackage.json").read_text())
    assert descriptor["id"]
    assert {licence["scope"] for licence in descriptor["licenses"]} == {"data", "media"}
    assert {"title": "Example Field Station", "role": "rightsHolder"} in descriptor["contributors"]
    places = [(row["deploymentID"], row["latitude"]) for row in rows(folder / "deployments.csv")]
    assert places == [("north", "57.0"), ("south", "56.0")]
    events = [row["deploymentID"] for row in rows(folder / "observations.csv") if row["observationLevel"] == "event"]
    assert events == ["north"] * 3 + ["south"] * 2
    visits = rows(recording.report("csv", "--deployment", tmp_path / "traps.toml"), "utf-8-sig")
    assert [(visit["trap"], visit["latitude"]) for visit in visits] == [places[0]] * 3 + [places[1]] * 2


def test_camtrap_dp_says_what_it_lacks(survey, equivariant_bundle, tmp_path):
    assert "--deployment" in call("pstn-report", survey, "--format", "camtrap-dp", "--out", "dp", status=2).stderr
    Image.fromarray(scene()).save(tmp_path / "untimed.png")
    call("pstn-infer", "--model", equivariant_bundle, "--db", tmp_path / "n.sqlite", tmp_path / "untimed.png")
    assert "needs times" in package(tmp_path / "n.sqlite", tmp_path / "dp", status=1).stderr
    assert not (tmp_path / "dp").exists()


def test_a_report_replaces_only_a_report(survey, tmp_path):
    db = shutil.copy(survey, tmp_path / "night.sqlite")
    photo = shutil.copy(survey.parent / "frames" / "20250701220000.jpg", tmp_path)
    for out in (db, survey, Path(photo)):
        before = out.read_bytes()
        assert "another file name" in call("pstn-report", db, "--out", out, status=1).stderr
        assert out.read_bytes() == before
    for name, start in {"a.csv": "visit,", "a.JSON": "{", "a.html": "<!"}.items():
        for _ in range(2):
            call("pstn-report", db, "--out", tmp_path / name)
        assert (tmp_path / name).read_text(encoding="utf-8-sig").startswith(start)
    assert "Not a folder" in call("pstn-report", db, "--out", tmp_path / "a.csv" / "b.html", status=1).stderr
    package(db, tmp_path / "dp")
    (tmp_path / "dp" / ".DS_Store").touch()
    package(db, tmp_path / "dp")
    (tmp_path / "dp" / "notes.txt").write_text("mine")
    assert "notes.txt" in package(db, tmp_path / "dp", status=1).stderr


def test_another_programs_package_is_not_replaced(survey, tmp_path):
    theirs = {"datapackage.json": '{"sources": [{"title": "Agouti"}]}', "observations.csv": "observationID\n1\n"}
    (tmp_path / "dp").mkdir()
    for name, text in theirs.items():
        (tmp_path / "dp" / name).write_text(text)
    assert "a package that pstn-report did not write" in package(survey, tmp_path / "dp", status=1).stderr
    assert {path.name: path.read_text() for path in (tmp_path / "dp").iterdir()} == theirs


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("index.html", "<!doctype html>\n<title>My field notes</title>"),
        ("md.json", '{\n "info": {\n  "format_version": "1.6",\n  "detector": "md_v5a.0.0.pt",'),
        ("annotated.csv", ",".join([*csv_columns(with_deployment=False), "my_notes"])),
        ("sites.csv", "visit,site,date\n1,heath,2025-07-01"),
    ],
)
def test_a_users_file_that_begins_like_a_report_is_not_replaced(survey, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert "did not write it" in call("pstn-report", survey, "--out", tmp_path / name, status=1).stderr
    assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize(
    ("line", "replacement", "message"),
    [
        ("latitude = 56.2257", "", "latitude"),
        ("latitude = 56.2257", "latitude = 156", "latitude"),
        ("latitude = 56.2257", "latitude = nan", "latitude"),
        ("latitude = 56.2257", "latitude = 56,2257", "line 3"),
        ('id = "heath-2024"', 'id = "NA"', "id"),
        ("habitat", "habitats", "habitats"),
        ('media_license = "CC-BY-4.0"', "", "both or neither"),
    ],
)
def test_a_faulty_deployment_is_refused_by_field(tmp_path, line, replacement, message):
    (tmp_path / "d.toml").write_text(DEPLOYMENT.read_text().replace(line, replacement))
    with pytest.raises(PstnError, match=message):
        read_deployments(tmp_path / "d.toml", HEATH)


def test_a_deployment_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "d.toml").write_text(DEPLOYMENT.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_deployments(tmp_path / "d.toml", HEATH) == read_deployments(DEPLOYMENT, HEATH)
