"""Which traps, times and left-out files the plan finds on a card, and when it asks."""

import shutil
from datetime import date, datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest

from pstn.runtime import PstnError
from pstn.runtime.sources.media import inspect_file
from tests.helpers import REAL_DATA, needs_real_data
from tests.runtime.cards import OTHERS, THREE, Recording, at, name_at, save, save_resting
from tests.runtime.plans import plan_of
from tests.runtime.scenes import scene
from tests.runtime.videos import encode

DAY = 86400
ONE_TRAPS_FOLDERS = [
    ("card-1", "card-2"),
    ("SD card A", "SD card B"),
    ("2025-07-01", "2025-07-05"),
    ("1 July", "5th July"),
    ("DCIM/100MEDIA", "DCIM/101MEDIA"),
    ("heath_2025-07-01", "heath_2025-07-05"),
    ("heath 01.07.2025", "heath 05.07.2025"),
    ("heath card 1", "heath card 2"),
    ("heath/card-1/DCIM", "heath/card-2/DCIM"),
]
TWO_TRAPS_FOLDERS = [
    ("heath", "forest"),
    ("heath/2025-07-01", "forest/2025-07-05"),
    ("heath/card", "forest/card"),
    ("2025-07-01/heath", "2025-07-05/forest"),
]


@pytest.fixture
def recording(tmp_path):
    """Runs without a model, which counting does not need."""
    return Recording("none", tmp_path / "night.sqlite")


def clocks(plan):
    return [f"{file.time:%T}" for file in plan.files]


def save_four_nights_apart(card, first, second):
    return save_resting(card / first, [0]), save_resting(card / second, [4 * DAY], OTHERS)


@pytest.mark.parametrize(("first", "second"), TWO_TRAPS_FOLDERS)
def test_folders_with_different_names_are_two_traps(card, caplog, first, second):
    save_four_nights_apart(card, first, second)
    assert {(file.trap, file.night.day) for file in plan_of(card).files} == {("heath", 1), ("forest", 5)}
    assert "--trap NAME makes them one" in caplog.text
    assert {file.trap for file in plan_of(card, trap="moor").files} == {"moor"}


@pytest.mark.parametrize(("first", "second"), TWO_TRAPS_FOLDERS)
def test_a_later_card_with_another_name_is_asked_about(recording, card, first, second):
    heath, forest = save_four_nights_apart(card, first, second)
    [trap] = {record["trap"] for record in recording.run(heath)}
    assert recording.run(forest, status=1) == []
    assert f"pass --trap {trap}." in recording.log
    recording.run(forest, "--trap", "forest")
    assert recording.visits_by_trap == {trap: 3, "forest": 2}


@pytest.mark.parametrize(("first", "second"), ONE_TRAPS_FOLDERS)
def test_cards_and_dates_are_one_trap(card, caplog, first, second):
    save_four_nights_apart(card, first, second)
    assert len({file.trap for file in plan_of(card).files}) == 1
    assert caplog.text.count("WARNING") == 0


@pytest.mark.parametrize(("first", "second"), ONE_TRAPS_FOLDERS)
def test_a_later_card_or_date_continues_the_only_trap(recording, card, first, second):
    earlier, later = save_four_nights_apart(card, first, second)
    recording.run(earlier, "--trap", "north")
    shutil.rmtree(earlier)
    recording.run(later)
    assert recording.visits_by_trap == {"north": 5}


def test_a_folder_continues_the_trap_that_a_person_gave_its_name(recording, card, tmp_path):
    recording.run(save_resting(tmp_path / "earlier", [0]), "--trap", "card")
    assert [record["trap"] for record in recording.run(save_resting(card, [DAY]))] == ["card"]


def test_a_folder_beside_two_that_were_made_one_trap_is_asked_about(recording, card):
    save_four_nights_apart(card, "dry", "wet")
    recording.run(card, "--trap", "heath")
    save_resting(card / "wet", [5 * DAY], OTHERS)
    assert [record["trap"] for record in recording.run(card)] == ["heath"]
    save_resting(card / "windy", [9 * DAY])
    assert recording.run(card, status=1) == []
    assert "pass --trap heath." in recording.log


def test_cards_that_overlap_in_time_are_two_traps(card):
    save_resting(card / "card-1", [0, 60, 120])
    save_resting(card / "card-2", [5, 65, 125], OTHERS)
    assert [file.trap for file in plan_of(card).files] == ["card-1"] * 3 + ["card-2"] * 3


@pytest.mark.parametrize(
    ("second_times", "second_moths", "traps"),
    [
        pytest.param([360, 420], THREE, 1, id="carries on its scene"),
        pytest.param([360, 420], OTHERS, 2, id="follows with another scene"),
        pytest.param([3600, 3660], THREE, 2, id="has its scene an hour later"),
        pytest.param([120, 180], THREE, 1, id="fills its hole"),
        pytest.param([120, 180], OTHERS, 2, id="fills its hole with another scene"),
    ],
)
def test_a_folder_with_another_name_is_the_same_trap_only_if_it_continues_one(card, second_times, second_moths, traps):
    save_resting(card / "dry", [0, 60, 240, 300])
    save_resting(card / "wet", second_times, second_moths)
    assert len(plan_of(card).trap_reasons) == traps


def film(path, *scenes, created=None):
    return encode(path, [scene(*moths, seed=len(path.name) + n) for n, moths in enumerate(scenes)], created=created)


def test_numbered_videos_of_different_scenes_are_two_traps(recording, card):
    film(card / "20240601220000_1.mp4", THREE, THREE, THREE)
    film(card / "20240601220000_2.mp4", OTHERS, OTHERS, OTHERS)
    assert clocks(plan_of(card, trap="heath")) == ["22:00:00", "22:00:03"]
    assert [record["time"][11:19] for record in recording.run(card)] == ["22:00:00", "22:00:01", "22:00:02"] * 2
    assert recording.visits_by_trap == {"1": 3, "2": 2}


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_chapter_begins_as_the_last_ended(card, suffix):
    film(card / f"20240601220000_1.{suffix}", THREE, THREE, OTHERS)
    film(card / f"20240601220000_2.{suffix}", OTHERS, OTHERS, OTHERS)
    plan = plan_of(card)
    assert (clocks(plan), list(plan.trap_reasons)) == (["22:00:00", "22:00:03"], ["card"])


def test_chapters_that_show_nothing_stay_chapters(card):
    for number in (1, 2):
        noise = np.random.default_rng(number).integers(0, 30, (3, 240, 320, 3), np.uint8)
        encode(card / f"20240601220000_{number}.mp4", list(noise))
    assert clocks(plan_of(card)) == ["22:00:00", "22:00:03"]


def test_numbered_videos_of_different_scenes_without_a_time_in_their_names_are_asked_about(card):
    film(card / "cam1.mp4", THREE, THREE, created="2025-07-01T20:00:00Z")
    film(card / "cam2.mp4", OTHERS, OTHERS, created="2025-07-01T20:00:00Z")
    with pytest.raises(PstnError, match="pass --trap NAME"):
        plan_of(card)
    assert clocks(plan_of(card, trap="heath")) == ["22:00:00", "22:00:02"]


@pytest.mark.parametrize("resumed", [datetime(2026, 1, 1, 22), datetime(2026, 1, 1, 0, 10)])
def test_numbered_photos_that_resume_on_new_years_day_keep_their_night(card, resumed):
    times = [start + timedelta(minutes=step) for start in (datetime(2025, 12, 10, 22), resumed) for step in range(3)]
    for number, taken in enumerate(times):
        save(card / f"IMG_{number:04}.JPG", scene(*THREE, seed=number), taken)
    assert [(file.time.replace(tzinfo=None), file.faults) for file in plan_of(card).files] == [(t, ()) for t in times]


def test_a_photo_that_was_edited_later_stays_between_its_neighbours(card):
    save(card / "IMG_1.jpg", scene(seed=1), at(0))
    save(card / "IMG_2.jpg", scene(seed=2), DateTime="2025:09:01 12:00:00")
    save(card / "IMG_3.jpg", scene(seed=3), DateTime="2025:07:01 22:02:30")
    save(card / "IMG_4.jpg", scene(seed=4), at(180))
    times = [file.time.replace(tzinfo=None) for file in plan_of(card).files]
    assert at(0) < times[1] < times[2] == at(150)


def test_a_logo_with_the_time_of_its_editing_is_no_frame(card):
    save(save_resting(card, [0, 60, 120]) / "logo.jpg", cv2.resize(scene(), (900, 700)), DateTime="2020:01:05 12:00:00")
    assert [Path(entry.source).name for entry in plan_of(card).left_out] == ["logo.jpg"]


CROPS = {
    "square": lambda frame, step: frame[90:210, 90:210],
    "enlarged": lambda frame, step: cv2.resize(frame[90:210, 90:210], (224, 224)),
    "of many sizes": lambda frame, step: frame[90 : 210 + 7 * step, 90:210],
    "of a camera's shape": lambda frame, step: frame[90:210, 70:230],
}


@pytest.mark.parametrize("cut", CROPS.values(), ids=CROPS)
def test_crops_a_second_after_their_frames_are_left_out(card, cut):
    crops = []
    for step in range(4):
        frame = scene(*THREE, seed=step)
        save(card / "frames" / name_at(60 * step), frame)
        crops.append(save(card / "insects" / name_at(60 * step + 1), cut(frame, step)))
    plan = plan_of(card)
    assert sorted(plan.left_out) == [(str(crop), "cut out of frames") for crop in crops]
    assert (len(plan.files), len(plan.trap_reasons)) == (4, 1)


def test_a_small_camera_a_second_after_a_large_one_is_a_trap(card):
    save_resting(card / "north", range(0, 240, 60))
    for seconds in range(1, 240, 60):
        save(card / "south" / name_at(seconds), cv2.resize(scene(*OTHERS, seed=seconds), (320, 240)))
    assert [file.trap for file in plan_of(card).files] == ["north"] * 4 + ["south"] * 4


def minutes_since_first(files):
    return [(file.seconds - files[0].seconds) / 60 for file in files]


def save_spring_night(folder, minutes):
    """Save frames at those minutes after 01:40 on a camera's clock, in the night in which Auckland skips 02:00."""
    for minute in minutes:
        save(
            folder / f"{datetime(2025, 9, 28, 1, 40) + timedelta(minutes=minute):%Y%m%d%H%M%S}.jpg", scene(seed=minute)
        )


def test_a_camera_that_stays_on_standard_time_keeps_its_order(card, caplog):
    save_spring_night(card / "north" / "100MEDIA", range(0, 90, 15))
    save_spring_night(card / "north" / "101MEDIA", [90, 105])
    save_spring_night(card / "south", [1, 16, 91, 106])
    files = plan_of(card, "Pacific/Auckland").files
    assert minutes_since_first(files[:8]) == list(range(0, 120, 15))
    assert minutes_since_first(files[8:]) == [0, 15, 30, 45]
    assert "Etc/GMT-12" in caplog.text
    assert [file.seconds for file in plan_of(card / "north", "Etc/GMT-12").files] == [f.seconds for f in files[:8]]


@pytest.mark.parametrize("name", ["#recycle", "@Recycle", "#snapshot/GMT+02-2025.07.03", "@Recently-Snapshot"])
def test_a_shares_bins_and_snapshots_are_left_out(card, name):
    save_resting(card / "heath", [0, 60])
    deleted = save_resting(card / name / "heath", [DAY])
    plan = plan_of(card)
    assert [file.folder for file in plan.files] == [str(card / "heath")] * 2
    assert plan.left_out == [(str(card / name.split("/")[0]), "a recycle bin or a snapshot")]
    assert len(plan_of(deleted).files) == 1


def test_planning_leaves_what_the_camera_wrote(card):
    for number, taken in enumerate([at(0), at(20), datetime(2000, 1, 1)]):
        path = save(card / f"IMG_{number}.JPG", scene(seed=number), taken)
    file = plan_of(card).files[-1]
    assert (file.time.replace(tzinfo=None), file.header) == (at(40), inspect_file(path).header)
    assert "reset" in file.time_reason


@needs_real_data
def test_a_real_night_on_standard_time(recording):
    found = recording.run(REAL_DATA / "cases" / "dst-camera-never-shifts" / "card", "--timezone", "Pacific/Auckland")
    assert [record["source"] for record in found] == sorted(record["source"] for record in found)
    assert {visit.watched_seconds for visit in recording.visits} == {1.75 * 3600}


@needs_real_data
@pytest.mark.parametrize("trap", [None, "heath"])
def test_a_real_share(trap):
    share = REAL_DATA / "cases" / "nas-recycle-bin" / "share"
    found = [(file.trap, file.night, file.path.parent) for file in plan_of(share, trap=trap).files]
    assert found == [("heath", date(2025, 7, 1), share / "heath")] * 4


@needs_real_data
@pytest.mark.parametrize(
    ("name", "starts"),
    [
        ("chapters", ["22:00:00", "22:01:30", "22:03:00"]),
        ("late-start-mkv", ["22:00:00"]),
        ("offset-in-name", ["04:00:00", "04:01:00", "04:02:00"]),
    ],
)
def test_the_times_of_real_cards(name, starts):
    assert clocks(plan_of(REAL_DATA / "cards" / name)) == starts


@needs_real_data
def test_two_real_traps(recording):
    assert not any(record["health"] for record in recording.run(REAL_DATA / "cards" / "two-traps"))
    assert recording.visits_by_trap == {"trapA": 9, "trapB": 21}
    assert {visit.watched_seconds for visit in recording.visits} == {1800}
