"""Cards that are read bit by bit, or that hold a file twice: each frame counts once, and for its own trap."""

import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image

from tests.runtime.cards import GREEN, OTHERS, RED, THREE, Recording, at, name_at, query, save, save_resting
from tests.runtime.plans import plan_of
from tests.runtime.scenes import scene
from tests.runtime.videos import encode

DAY = 86400
BLACK = np.zeros((480, 640, 3), np.uint8)
FRAMES_BY_TRAP = "SELECT name, count() FROM night_frames JOIN traps ON traps.id = trap GROUP BY 1 ORDER BY 1"


@pytest.fixture
def recording(tmp_path):
    """Runs without a model, which counting does not need."""
    return Recording("none", tmp_path / "night.sqlite")


@pytest.mark.parametrize("is_gone", [False, True])
def test_each_part_of_a_visit_that_late_frames_split_is_named_by_its_own_picture(equivariant_bundle, card, is_gone):
    recording = Recording(equivariant_bundle, card.with_name("night.sqlite"))
    recording.allow("narrow_red", "streaked_green")
    recording.run(save_resting(card / "a", [0, 60, 900, 960], [RED]), "--trap", "heath")
    assert len(recording.visits) == 1
    if is_gone:
        shutil.rmtree(card / "a")
    recording.run(save_resting(card / "b", range(120, 900, 60), []), "--trap", "heath")
    assert [visit.frames for visit in recording.visits] == [2, 2]
    assert {visit.label for visit in recording.visits} == ({"narrow_red", None} if is_gone else {"narrow_red"})
    assert ("its file is gone" in recording.log) == is_gone
    assert (
        query(
            recording.db,
            "SELECT id, crop_frame FROM visits WHERE crop NOT NULL EXCEPT SELECT visit, frame FROM detections",
        )
        == []
    )


def test_an_empty_file_is_a_loss_of_each_trap_that_has_it(recording, card):
    for trap, moths in {"north": THREE, "south": OTHERS}.items():
        (save_resting(card / trap, [0, 60, 180], moths) / name_at(120)).write_bytes(b"")
        recording.run(card / trap, status=1)
    assert query(recording.db, FRAMES_BY_TRAP) == [("north", 4), ("south", 4)]


def test_a_black_frame_does_not_join_two_traps(recording, card):
    for trap, moths in {"north": THREE, "south": OTHERS}.items():
        save(save_resting(card / trap, [60, 120], moths) / name_at(0), BLACK)
        recording.run(card / trap, "--trap", trap)
    assert query(recording.db, FRAMES_BY_TRAP) == [("north", 3), ("south", 3)]
    assert recording.visits_by_trap == {"north": 3, "south": 2}


def test_videos_that_both_begin_black_are_both_read(recording, card):
    for trap, moths in {"north": THREE, "south": OTHERS}.items():
        encode(card / trap / name_at(0, ".mp4"), [BLACK, *(scene(*moths, seed=seed) for seed in range(3))])
    recording.run(card)
    assert recording.visits_by_trap == {"north": 3, "south": 2}


def test_known_traps_stay_apart_when_their_new_folders_do_not_overlap(recording, card):
    for trap, moths in {"north": THREE, "south": OTHERS}.items():
        save_resting(card / "week 1" / trap, [0, 60], moths)
    recording.run(card / "week 1")
    save_resting(card / "week 2" / "north", [7 * DAY], [RED])
    save_resting(card / "week 2" / "south", [8 * DAY], [GREEN])
    recording.run(card / "week 2")
    assert recording.visits_by_trap == {"north": 4, "south": 3}


def test_folders_that_were_one_trap_are_asked_about_when_they_overlap(recording, card):
    save_resting(card / "card-1", [0, 60], [RED])
    save_resting(card / "card-2", [DAY, DAY + 60], [GREEN])
    recording.run(card)
    for folder, moths in {"card-1": THREE, "card-2": OTHERS}.items():
        save_resting(card / folder, [2 * DAY, 2 * DAY + 60], moths)
    assert recording.run(card, status=1) == []
    assert "--trap NAME --correct" in recording.log
    assert recording.visits_by_trap == {"card": 2}
    recording.run(card / "card-1", "--trap", "card")
    recording.run(card / "card-2", "--trap", "south")
    assert sorted(recording.visits_by_trap.values()) == [2, 5]


@pytest.mark.parametrize(("ending", "in_a_later_run"), [(".mp4", True), ("_converted.mp4", False)])
def test_a_video_beside_its_conversion_counts_once(recording, card, ending, in_a_later_run):
    frames = [scene(*THREE, seed=seed) for seed in range(3)]
    encode(card / name_at(0, ".avi"), frames, codec="mjpeg")
    if in_a_later_run:
        recording.run(card)
    encode(card / name_at(0, ending), frames)
    recording.run(card)
    assert "Left out 1 files that are conversions" in recording.log
    assert [visit.frames for visit in recording.visits] == [3, 3, 3]


def test_photos_beside_their_conversions_count_once(card):
    for path in list(save_resting(card, [0, 60]).iterdir()):
        Image.open(path).save(path.with_suffix(".png"))
    assert [file.name for file in plan_of(card).files] == [name_at(0), name_at(60)]


def test_a_photo_whose_tags_were_edited_counts_once(recording, card):
    for tags in ({}, {"Artist": "A. Ecologist"}):
        for number in range(3):
            save(card / f"IMG_{number}.JPG", scene(*THREE, seed=number), at(60 * number), **tags)
        recording.run(card)
    assert [visit.frames for visit in recording.visits] == [3, 3, 3]


@pytest.mark.parametrize("factory_date", [datetime(2000, 1, 1), datetime(2025, 1, 1)])
def test_a_reset_clock_is_flagged_in_a_later_instalment(recording, card, factory_date):
    recording.run(save_resting(card / "first", [0]))
    for number in range(2):
        taken = factory_date + timedelta(minutes=number)
        save(card / "second" / f"IMG_{number}.JPG", scene(*THREE, seed=number + 1), taken)
    assert [record["health"] for record in recording.run(card / "second")] == [["clock"]] * 2
