"""A trap that is moved: each night keeps its own position and time zone. And corrections of what was read."""

import csv
import json
import shutil
import zipfile

import pytest

from pstn.runtime import read_visits
from tests.helpers import REAL_DATA, call, needs_real_data
from tests.runtime.cards import OTHERS, RED, THREE, ZONE, at, name_at, query, save, save_resting
from tests.runtime.scenes import scene, write_video
from tests.runtime.seasons import DRAWN_NAMES, PROJECT, table, use_inline_workers
from tests.runtime.stored import by_uid, name

DAY = 86400
GARDEN, FOREST = ("56.1", "10.1"), ("57.2", "9.2")


@pytest.fixture
def season(equivariant_bundle, tmp_path, monkeypatch):
    use_inline_workers(monkeypatch)

    def run(*tables, db="season", status=0):
        (tmp_path / "season.toml").write_text(PROJECT + "".join(tables))
        flags = ("--db", tmp_path / f"{db}.sqlite", "--model", equivariant_bundle, "--workers", 1)
        run.log = call("pstn-season", tmp_path / "season.toml", *flags, status=status).stderr
        return tmp_path / f"{db}.sqlite"

    save_resting(tmp_path / "cards" / "garden", [0, 60], [RED])
    (tmp_path / "project.toml").write_text(PROJECT)
    return run


def box(frames, position, more=""):
    return f'[[trap]]\nname = "box"\nframes = "{frames}"\nlatitude = {position[0]}\nlongitude = {position[1]}\n{more}\n'


def positions(db, deployment="project.toml"):
    rows = table(db, flags=("--deployment", db.with_name(deployment)))
    return sorted({(row["night"], row["deployment"], row["latitude"], row["longitude"]) for row in rows})


BOTH = [("2025-07-01", "box", *GARDEN), ("2025-07-11", "box-2025-07-11", *FOREST)]


def test_a_new_position_is_for_the_new_nights_and_dates_correct_a_stored_one(season, tmp_path):
    season(box("cards", GARDEN))
    save_resting(tmp_path / "cards" / "forest", [10 * DAY], [RED])
    db = season(box("cards", FOREST))
    assert "1 nights of the trap box, from 2025-07-01 on, keep the position" in season.log
    assert positions(db) == positions(db, "season.toml") == BOTH
    (tmp_path / "third.toml").write_text(PROJECT + "latitude = 1\nlongitude = 1\n")
    flags = ("--deployment", tmp_path / "third.toml", "--out", tmp_path / "a.csv")
    assert "stood at 2 positions" in call("pstn-report", db, *flags, status=1).stderr
    season(box("cards", ("56.5", "10.5"), "last_night = 2025-07-05"), box("cards", FOREST, "first_night = 2025-07-06"))
    assert positions(db) == [("2025-07-01", "box", "56.5", "10.5"), BOTH[1]]


def test_dates_give_each_place_its_zone_and_its_deployment_in_both_archives(season, tmp_path):
    save_resting(tmp_path / "cards" / "forest", [10 * DAY, 10 * DAY + 60, 30 * DAY], [RED])
    later = 'first_night = 2025-07-10\nlast_night = 2025-07-20\ntimezone = "Europe/London"\nid = "forest"'
    db = season(box("cards", GARDEN, "last_night = 2025-07-09"), box("cards", FOREST, later))
    assert "left out 1 files from before `first_night` or after `last_night`" in season.log
    assert [visit.first_seen.isoformat()[-14:] for visit in read_visits(db)] == ["22:00:00+02:00", "22:00:00+01:00"]
    flags = (db, "--deployment", tmp_path / "season.toml", *DRAWN_NAMES, "--out")
    call("pstn-report", *flags, tmp_path / "dp", "--format", "camtrap-dp")

    def column(text, *names):
        return [tuple(row[name] for name in names) for row in csv.DictReader(text.splitlines())]

    deployments = column((tmp_path / "dp/deployments.csv").read_text(), "deploymentID", "latitude", "deploymentStart")
    assert deployments == [
        ("box", "56.1", "2025-07-01T22:00:00+02:00"),
        ("forest", "57.2", "2025-07-11T22:00:00+01:00"),
    ]
    assert column((tmp_path / "dp/media.csv").read_text(), "deploymentID") == [("box",)] * 2 + [("forest",)] * 2
    call("pstn-report", *flags, tmp_path / "dwc.zip")
    events = zipfile.ZipFile(tmp_path / "dwc.zip").read("event.csv").decode()
    assert column(events, "eventID", "decimalLatitude") == [("box:2025-07-01", "56.1"), ("forest:2025-07-11", "57.2")]


def test_tables_of_one_trap_must_not_overlap(season):
    season(box("cards", GARDEN, "last_night = 2025-07-09"), box("cards", FOREST, "first_night = 2025-07-09"), status=1)
    assert "If the trap was moved" in season.log


@pytest.mark.parametrize("order", [("garden", "forest"), ("forest", "garden")])
def test_seasons_of_two_places_are_merged_in_either_order(season, tmp_path, order):
    save_resting(tmp_path / "cards" / "forest", [10 * DAY], [RED])
    season(box("cards/garden", GARDEN), db="garden")
    season(box("cards/forest", FOREST), db="forest")
    call("pstn-season", "--db", tmp_path / "all.sqlite", "--merge", *(tmp_path / f"{one}.sqlite" for one in order))
    assert positions(tmp_path / "all.sqlite") == BOTH


@needs_real_data
def test_a_real_box_that_was_moved(equivariant_bundle, tmp_path, monkeypatch):
    use_inline_workers(monkeypatch)
    case = shutil.copytree(REAL_DATA / "cases" / "trap-moved", tmp_path / "case")
    for place in ("garden", "forest"):
        call("pstn-season", case / f"{place}.toml", "--db", case / "all.sqlite", "--model", equivariant_bundle)
    for file in ("project.toml", "garden.toml", "forest.toml"):
        rows = table(case / "all.sqlite", form="matrix", flags=("--deployment", case / file))
        watched = [(row["night"], row["latitude"]) for row in rows if row["frames"] != "0"]
        assert watched == [("2024-07-07", "9.12"), ("2024-08-29", "8.88")]


def test_a_trap_may_change_its_zone_between_nights_and_not_within_one(recording, card):
    recording.run(save_resting(card / "a", [0], [RED]), "--trap", "box")
    recording.run(save_resting(card / "b", [60], [RED]), "--trap", "box", "--timezone", "Europe/London", status=1)
    assert f"Pass --timezone {ZONE}" in recording.log
    recording.run(save_resting(card / "c", [5 * DAY], [RED]), "--trap", "box", "--timezone", "Europe/London")
    assert [visit.first_seen.isoformat()[-6:] for visit in recording.visits] == ["+02:00", "+01:00"]


def test_a_wrong_reading_of_the_time_is_corrected_and_names_stay(recording, card, tmp_path):
    for seconds in (0, 60):
        save(card / name_at(seconds), scene(*THREE, seed=seconds), taken=at(seconds - 3 * DAY))
    recording.run(card)
    name(recording.db, 2, "Aglia tau")
    call("pstn-season", "--db", season := tmp_path / "season.sqlite", "--merge", recording.db)
    recording.run(card, "--time-from", "filename")
    assert "--correct" in recording.log
    assert {visit.night.day for visit in recording.visits} == {28}
    assert recording.run(card, "--time-from", "filename", "--correct") == []
    assert [(visit.night.day, visit.frames, visit.verified) for visit in recording.visits] == [
        (1, 2, False),
        (1, 2, True),
        (1, 2, False),
    ]
    call("pstn-season", "--db", season, "--merge", recording.db)
    assert by_uid(season) == by_uid(recording.db)


def test_a_wrong_zone_is_corrected_in_a_videos_frames_too(recording, card):
    write_video(card / name_at(0, ".avi"), [scene(RED, seed=seed) for seed in range(3)])
    recording.run(card)
    recording.run(card, "--timezone", "Europe/London", "--correct")
    assert query(recording.db, "SELECT time FROM frames") == [(f"2025-07-01T22:00:0{n}+01:00",) for n in range(3)]


def test_files_that_were_given_to_the_wrong_trap_are_moved(recording, card):
    recording.run(save_resting(card / "a", [0, 60], [RED]), "--trap", "heath")
    recording.run(save_resting(card / "b", [DAY], OTHERS), "--trap", "heath")
    recording.run(card / "b", "--trap", "wood")
    assert "--correct moves them to wood" in recording.log
    recording.run(save_resting(card / "b", [DAY + 60], OTHERS), "--trap", "wood", "--correct")
    assert [(visit.trap, visit.frames) for visit in recording.visits] == [("heath", 2), ("wood", 2), ("wood", 2)]


def test_two_traps_that_were_each_read_as_card_have_distinct_paths(recording, card, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for trap, moths in {"heath": THREE, "wood": OTHERS}.items():
        save_resting(card, [0], moths)
        recording.run("card", "--trap", trap)
    files = [image["file"] for image in json.loads(recording.report("megadetector").read_text())["images"]]
    assert files == [f"heath/card/{name_at(0)}", f"wood/card/{name_at(0)}"]
    tables = "".join(f'[[trap]]\nname = "{trap}"\nlatitude = 1\nlongitude = 1\n' for trap in ("heath", "wood"))
    (tmp_path / "d.toml").write_text(PROJECT + tables)
    media = (recording.report("camtrap-dp", "--deployment", "d.toml", *DRAWN_NAMES) / "media.csv").read_text()
    assert [row["filePath"] for row in csv.DictReader(media.splitlines())] == [f"media/{file}" for file in files]
