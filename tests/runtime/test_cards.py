"""Cards as cameras and trap software write them. Three moths rest in each, unless a test says otherwise."""

import csv
import pkgutil
import shutil
from collections import Counter
from datetime import datetime

import cv2
import pytest
from PIL import Image

from pstn.runtime.sources.listing import list_files
from tests.helpers import REAL_DATA, ROOT, call, needs_real_data
from tests.runtime.cards import BROWN, OTHERS, RED, THREE, Recording, at, name_at, query, save, save_resting
from tests.runtime.plans import files_by_trap, plan_of
from tests.runtime.scenes import scene
from tests.runtime.seasons import DRAWN_NAMES
from tests.runtime.videos import encode

DAY = 86400


@pytest.fixture
def recording(tmp_path):
    """Runs without a model, which counting does not need."""
    return Recording("none", tmp_path / "night.sqlite")


def resting(count, start=0):
    return [scene(*THREE, seed=start + seed) for seed in range(count)]


def clocks(records):
    return [record["time"][11:19] for record in records]


def test_names_that_begin_with_a_counter_are_taken_by_time(recording, card):
    for night in range(3):
        for event in range(1, 3):
            seconds = night * DAY + 60 * event
            save(card / f"{event}-{name_at(seconds)}", scene(*THREE, seed=seconds))
    times = [record["time"] for record in recording.run(card)]
    assert times == sorted(times)
    assert list(Counter(visit.night.day for visit in recording.visits).items()) == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize("reading", ["at once", "as they come", "each taken off the card"])
def test_chapters_with_one_creation_time_follow_one_another(recording, card, reading):
    found = []
    for chapter in range(3):
        path = card / f"GX0{chapter + 1}0007.MP4"
        encode(path, resting(2, 2 * chapter), rate="1/45", created="2025-07-01T20:00:00Z")
        if reading != "at once" or chapter == 2:
            found += recording.run(card)
        if reading == "each taken off the card":
            path.unlink()
    assert clocks(record for record in found if record["frame"] == 0) == ["22:00:00", "22:01:30", "22:03:00"]
    assert len(recording.visits) == 3


def test_photos_show_that_a_videos_clock_is_local(recording, card):
    save(card / "IMAG0001.JPG", scene(*THREE), at(0))
    encode(card / "IMAG0002.MP4", resting(3, 1), created="2025-07-01T22:00:05Z")
    save(card / "IMAG0003.JPG", scene(*THREE, seed=9), at(20))
    assert clocks(recording.run(card)) == ["22:00:00", "22:00:05", "22:00:06", "22:00:07", "22:00:20"]
    assert "--video-clock utc" in recording.log
    assert len(recording.visits) == 3


@pytest.mark.parametrize(
    ("flags", "clock", "is_doubted"),
    [
        ((), "00:00:05", True),
        (("--video-clock", "local"), "22:00:05", False),
        (("--video-clock", "utc"), "00:00:05", False),
    ],
)
def test_a_lone_videos_clock_is_doubted_until_the_flag_settles_it(recording, card, flags, clock, is_doubted):
    encode(card / "IMAG0002.MP4", resting(1), created="2025-07-01T22:00:05Z")
    assert clocks(recording.run(card, *flags)) == [clock]
    assert ("--video-clock" in recording.log) == is_doubted


def test_a_stream_that_does_not_start_at_zero_starts_at_its_files_time(recording, card):
    encode(card / name_at(0, ".mkv"), resting(3), positions=[3600, 3601, 3602])
    assert clocks(recording.run(card)) == ["22:00:00", "22:00:01", "22:00:02"]


def save_with_a_reset(card, factory_date):
    """Save two photos 20 s apart, and two more after the camera's clock has fallen back to that date."""
    for number, taken in enumerate([at(0), at(20), factory_date, factory_date.replace(second=20)]):
        save(card / f"IMG_{number:04}.JPG", scene(*THREE, seed=number), taken)
    return card


@pytest.mark.parametrize("factory_date", [datetime(1970, 1, 1), datetime(2017, 3, 5, 12), datetime(2025, 1, 1)])
def test_files_after_a_reset_are_flagged_and_placed_after_the_sound_ones(card, factory_date):
    files = plan_of(save_with_a_reset(card, factory_date)).files
    assert [file.faults for file in files] == [(), (), ("clock",), ("clock",)]
    assert [file.time.replace(tzinfo=None) for file in files] == [at(0), at(20), at(40), at(60)]


def test_a_clock_that_is_reset_is_flagged_everywhere(equivariant_bundle, card, tmp_path):
    recording = Recording(equivariant_bundle, tmp_path / "night.sqlite")
    found = recording.run(save_with_a_reset(card, datetime(2000, 1, 1)))
    assert "clock was reset" in recording.log
    assert [record["health"] for record in found] == [[], [], ["clock"], ["clock"]]
    assert (clocks(found)[2], len(recording.visits)) == ("22:00:40", 3)
    package = recording.report("camtrap-dp", "--deployment", ROOT / "examples" / "deployment.toml", *DRAWN_NAMES)
    [deployment] = csv.DictReader((package / "deployments.csv").read_text().splitlines())
    assert deployment["timestampIssues"] == "true"


def test_a_clock_that_is_set_back_is_flagged(card, caplog):
    for number, seconds in enumerate([0, 1200, 2400, 3600, 600, 1800]):
        save(card / f"IMG_{number}.JPG", scene(seed=number), at(seconds))
    assert [file.stem for file in plan_of(card).files if "clock" in file.faults] == ["IMG_4", "IMG_5"]
    assert "clock went back" in caplog.text


@pytest.mark.parametrize(
    ("north", "south", "lag", "moths"),
    [
        ("north", "south", 0, THREE),
        ("north/2025-07-01", "south/2025-07-01", 7, OTHERS),
        ("2025/north", "2025/south", 7, THREE),
    ],
)
def test_folders_that_overlap_in_time_are_two_traps(recording, card, north, south, lag, moths):
    save_resting(card / north, range(0, 1201, 600))
    for seconds in range(lag, lag + 1201, 600):
        save(card / south / name_at(seconds), scene(*moths, seed=seconds + 1))
    assert not any(record["health"] for record in recording.run(card))
    assert "different traps" in recording.log
    assert recording.visits_by_trap == {"north": 3, "south": len(moths)}
    assert {visit.watched_seconds for visit in recording.visits} == {1200}


@pytest.mark.parametrize("pattern", ["{camera}_{time}.jpg", "{time}_{camera}.jpg"])
def test_two_cameras_in_one_folder_are_two_traps(card, pattern):
    for seconds in range(0, 180, 60):
        save(card / pattern.format(camera="cam1", time=name_at(seconds, "")), scene(*THREE, seed=seconds))
        save(card / pattern.format(camera="cam2", time=name_at(seconds + 5, "")), scene(*OTHERS, seed=seconds))
    assert files_by_trap(plan_of(card)) == {"cam1": 3, "cam2": 3}


def test_two_cameras_videos_with_one_start_are_not_chapters(card):
    for camera, moths in {"cam1": THREE, "cam2": OTHERS}.items():
        encode(card / name_at(0, f"_{camera}.mp4"), [scene(*moths)] * 3)
    assert [(file.trap, f"{file.time:%T}") for file in plan_of(card).files] == [
        ("cam1", "22:00:00"),
        ("cam2", "22:00:00"),
    ]


def test_folders_of_dates_above_the_traps_name_no_trap(card):
    for night in range(2):
        for trap, moths in {"north": THREE, "south": OTHERS}.items():
            save_resting(card / f"2025-07-0{night + 1}" / trap, [night * DAY, night * DAY + 60], moths)
    assert files_by_trap(plan_of(card)) == {"north": 4, "south": 4}


def test_a_logo_takes_no_frame_of_a_trap_with_another_size_with_it(card):
    save_resting(card / "north", range(0, 600, 60))
    for seconds in range(5, 240, 60):
        save(card / "south" / name_at(seconds), cv2.resize(scene(*OTHERS, seed=seconds), (800, 600)))
    save(card / "south" / "logo.png", scene()[:64, :64])
    assert files_by_trap(plan_of(card)) == {"north": 10, "south": 4}


def test_a_second_traps_card_is_another_trap_and_a_doubtful_one_is_asked_about(recording, card):
    recording.run(save_resting(card / "north", [0, 60]))
    recording.run(save_resting(card / "south", [5, 65], OTHERS))
    assert recording.visits_by_trap == {"north": 3, "south": 2}
    later = save_resting(card / "DCIM", [DAY])
    assert recording.run(later, status=1) == []
    assert "--trap NAME" in recording.log
    assert [record["trap"] for record in recording.run(later, "--trap", "south")] == ["south"]


def test_folders_that_follow_one_another_are_one_trap(card):
    save_resting(card / "101MEDIA", [0, 60])
    save_resting(card / "100MEDIA", [120, 180])
    assert files_by_trap(plan_of(card)) == {"card": 4}


def test_trap_names_a_card_and_may_be_given_later(recording, card):
    recording.run(save_resting(card, [0, 60]))
    recording.run(save_resting(card, [120]), "--trap", "Heath; DROP TABLE traps")
    recording.run(save_resting(card, [180]))
    assert recording.visits_by_trap == {"Heath; DROP TABLE traps": 3}


@pytest.mark.parametrize("folder", [".", "patches"])
@pytest.mark.parametrize("is_timed", [True, False])
def test_cut_outs_beside_the_frames_are_left_out_and_counted(card, caplog, folder, is_timed):
    for seconds in range(0, 240, 60):
        frame = scene(*THREE, seed=seconds)
        save(card / name_at(seconds), frame)
        for number, (_, x, y, _) in enumerate(THREE):
            name = name_at(seconds, f"_{number}.jpg") if is_timed else f"patch_{seconds}_{number}.jpg"
            save(card / folder / name, frame[y - 60 : y + 60 + number, x - 60 : x + 60])
    assert [file.path for file in plan_of(card).files] == [card / name_at(seconds) for seconds in range(0, 240, 60)]
    assert "Left out 12 images" in caplog.text


def test_thumbnails_and_a_backup_count_once(card):
    shutil.copytree(save_resting(card / "frames", range(0, 240, 60)), card / "backup")
    for seconds in range(0, 240, 60):
        save(card / "thumbs" / name_at(seconds), cv2.resize(scene(*THREE, seed=seconds), (320, 240)))
    assert [file.size for file in plan_of(card).files] == [(640, 480)] * 4


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("drawn", ["a.jpg"]),
        ("DRAWN/", ["a.jpg"]),
        ("*/drawn/*", ["a.jpg"]),
        ("card\\heath\\drawn", ["a.jpg"]),
        ("**/*.png", ["a.jpg", "c.jpg"]),
        ("drawn/c.jpg", ["a.jpg", "b.png"]),
        ("card", ["a.jpg", "b.png", "c.jpg"]),
    ],
)
def test_exclude_matches_any_end_of_a_path_below_the_given_one(card, pattern, left):
    (card / "heath" / "drawn").mkdir(parents=True)
    for name in ("a.jpg", "heath/drawn/b.png", "heath/drawn/c.jpg"):
        (card / name).touch()
    assert [path.name for path in list_files([card], [pattern])] == left


def test_exclude_says_what_each_pattern_left_out(recording, card):
    save_resting(card, [0, 60])
    save(card / "drawn" / name_at(30, ".png"), scene(*OTHERS))
    assert len(recording.run(card, "--exclude", "drawn", "--exclude", "misspelt")) == 2
    assert "Left out 1 files" in recording.log
    assert "No file matches --exclude misspelt" in recording.log


@pytest.mark.parametrize("in_a_later_run", [False, True])
def test_one_late_frame_adds_no_visit(recording, card, in_a_later_run):
    for number, seconds in enumerate([0, 60, 180, 240, 120]):
        save(card / f"IMG_{number}.JPG", scene(*THREE, seed=number), at(seconds))
        if in_a_later_run and number == 3:
            recording.run(card)
    assert {found["visit"] for record in recording.run(card) for found in record["detections"]} == {1, 2, 3}
    assert [visit.frames for visit in recording.visits] == [5, 5, 5]


@pytest.mark.parametrize("size", [(1280, 960), (800, 450), (480, 640)])
@pytest.mark.parametrize("when", [60, 120])
def test_one_frame_of_another_size_adds_no_visit(recording, card, size, when):
    save_resting(card, {0, 60, 120} - {when})
    frame = scene(*THREE, seed=when)
    turned, wide = frame.transpose(1, 0, 2), cv2.resize(frame[60:420], size)
    save(card / name_at(when), {(480, 640): turned, (800, 450): wide}.get(size, cv2.resize(frame, size)))
    assert [record["health"] for record in recording.run(card)].count(["resized"]) == 1
    assert len(recording.visits) == 3


@pytest.mark.parametrize("name", [name_at(0, ".mp4"), name_at(0, ".mkv"), name_at(0, ".avi"), "untimed.mp4"])
def test_a_video_that_has_grown_counts_once(recording, card, name):
    frames = [*resting(2), scene(*THREE, OTHERS[0])]
    recording.run(encode(card / name, frames[:2], codec="mjpeg"))
    assert [record["frame"] for record in recording.run(encode(card / name, frames, codec="mjpeg"))] == [2]
    assert [visit.frames for visit in recording.visits] == [3, 3, 3, 1]


@pytest.mark.parametrize("is_timed", [True, False])
def test_stills_that_were_renamed_count_once(recording, card, is_timed):
    for number in range(3):
        save(card / f"IMG_{number}.JPG", scene(*THREE, seed=number), at(60 * number) if is_timed else None)
    recording.run(card)
    for path in list(card.iterdir()):
        path.rename(card / f"heath_{path.name}")
    assert recording.run(card) == []
    assert [visit.frames for visit in recording.visits] == [3, 3, 3]


def test_a_card_that_was_emptied_and_used_again_is_read(recording, card):
    for night, moths in enumerate([THREE, OTHERS]):
        for number in range(2):
            save(card / f"IMG_{number}.JPG", scene(*moths, seed=number), at(night * DAY + 60 * number))
        recording.run(card)
    assert recording.visits_by_trap == {"card": 5}


def test_a_heic_photo_is_read_with_its_time(recording, card):
    """The file shows the drawn three."""
    shutil.copy(ROOT / "tests" / "runtime" / "three_moths.heic", save_resting(card, [0, 60]) / "IMG_1.HEIC")
    assert clocks(recording.run(card)) == ["22:00:00", "22:00:30", "22:01:00"]
    assert [visit.frames for visit in recording.visits] == [3, 3, 3]


def test_what_is_not_read_whole_is_named_with_the_remedy(recording, card):
    pages = [Image.fromarray(scene(RED, seed=seed)) for seed in range(3)]
    pages[0].save(card / name_at(0, ".tif"), save_all=True, append_images=pages[1:])
    (card / "IMG_1.CR2").write_bytes(b"raw")
    first, rest = recording.run(card, status=1)
    assert len(first["detections"]) == 1
    assert "only the first of its 3 pages is read; save each" in rest["error"]
    assert "1 .cr2. Convert them" in recording.log


@pytest.mark.parametrize("step", ["sources.media.read_reduced", "detection.sheet.detector.SheetDetector.detect"])
def test_an_image_that_exhausts_memory_gets_an_error_and_the_card_goes_on(recording, card, monkeypatch, step):
    real, calls = pkgutil.resolve_name(f"pstn.runtime.{step}"), []

    def short_of_memory_once(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise MemoryError
        return real(*arguments)

    monkeypatch.setattr(f"pstn.runtime.{step}", short_of_memory_once)
    found = recording.run(save_resting(card, [0, 60, 120]), status=1)
    assert ["memory" in (record["error"] or "") for record in found] == [False, True, False]
    assert len(recording.run(card)) == 1
    assert [visit.frames for visit in recording.visits] == [3, 3, 3]


def test_a_new_model_or_region_goes_on_and_is_recorded(equivariant_bundle, bundle, card, tmp_path):
    recording = Recording(equivariant_bundle, tmp_path / "night.sqlite")
    recording.run(save_resting(card, [0, 60]))
    recording.run(save_resting(card, [120]), "--region", "0,0,0.98,1")
    assert "goes on with --region 0,0,0.98,1" in recording.log
    recording.run(save_resting(card, [180], (RED, BROWN)), "--region", "0,0,0.98,1", "--model", bundle)
    assert "goes on with another model" in recording.log
    assert sorted(visit.frames for visit in recording.visits) == [3, 4, 4]
    used = "SELECT json_extract(s.json, '$.region[2]'), m.id FROM placed_frames JOIN settings AS s ON s.key = settings "
    used += "JOIN models AS m ON m.key = s.model ORDER BY seconds"
    assert query(recording.db, used) == [(1, 1), (1, 1), (0.98, 1), (0.98, 2)]
    assert recording.report("html").read_text().count('class="change"') == 2


def test_another_time_zone_is_refused_since_it_would_move_the_files(recording, card):
    recording.run(save_resting(card, [0]))
    result = call("pstn-infer", *recording.flags, "--timezone", "UTC", save_resting(card, [60]), status=1)
    assert "Pass --timezone Europe/Copenhagen" in result.stderr


@needs_real_data
@pytest.mark.parametrize(
    ("name", "visits"),
    [
        ("event-numbers", 27),
        ("chapters", 9),
        ("video-in-local-time", 9),
        ("clock-reset", 9),
        ("patches-beside-frames", 9),
    ],
)
def test_cards_of_real_frames(recording, name, visits):
    recording.run(REAL_DATA / "cards" / name)
    assert len(recording.visits) == visits


def test_an_original_is_read_in_place_of_its_thumbnail(card):
    save_resting(card, [0, 10])
    save(card / name_at(0, "-small.jpg"), scene(*THREE)[::2, ::2])
    assert [file.name for file in plan_of(card).files] == [name_at(0), name_at(10)]


def test_photos_that_lost_their_times_are_spread_between_their_neighbours(card):
    for number in range(5):
        save(card / f"IMG_{number}.jpg", scene(*THREE, seed=number), None if number % 4 else at(60 * number))
    assert [f"{file.time:%M:%S}" for file in plan_of(card).files] == ["00:00", "01:00", "02:00", "03:00", "04:00"]
