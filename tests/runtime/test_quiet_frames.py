"""Frames are searched at a fraction of their size, or not at all, and their crops are named in batches."""

import shutil
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from examples.drawn_moths import SPECIES, draw_specimen, place
from pstn.runtime import Pipeline, read_visits
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.crops import cut_crop, cut_original_crops
from pstn.runtime.detection.sheet import detector as sheet_detector
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.detection.stillness import Stillness
from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io import images
from pstn.runtime.io.images import read_image, read_reduced
from pstn.runtime.io.threads import Threads
from tests.helpers import REAL_DATA, finish, needs_real_data, start
from tests.runtime.cards import OTHERS, THREE, ZONE, at, name_at, query, save, save_resting
from tests.runtime.scenes import scene


def large(*moths):
    return cv2.resize(scene(*moths), (3840, 2880), interpolation=cv2.INTER_CUBIC)


def noisy(frame, seed):
    return cv2.add(frame, np.random.default_rng(seed).integers(0, 4, frame.shape, np.uint8))


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (counts.update([name]), real(*given))[1])

    count(images.Original, "decode_parts")
    count(SheetDetector, "detect")
    return counts


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_reduced_frame_is_turned_and_sized_as_the_whole_is(tmp_path, orientation):
    path = save(tmp_path / "a.jpg", large(*THREE), Orientation=orientation)
    whole, (reduced, original) = read_image(path), read_reduced(path, SheetDetector().least_side)
    assert (max(reduced.shape), original.size) == (960, whole.shape[1::-1])
    assert (
        np.abs(cv2.resize(whole, reduced.shape[1::-1], interpolation=cv2.INTER_AREA) - reduced.astype(int)).mean() < 1
    )
    path.write_bytes(path.read_bytes()[:-2000])
    height, width = whole.shape[:2]
    for box in (
        Box(0.2, 0.3, 0.1, 0.1),
        Box(0, 0, 0.05, 0.2),
        Box(0.9, 0.9, 0.1, 0.1),
        Box(0.3, 0.2, 30 / width, 30 / height),
    ):
        [crop] = cut_original_crops(original, [box])
        assert np.array_equal(crop, cut_crop(whole, box))
    with pytest.raises(UnreadableInputError, match="truncated"):
        read_reduced(path, SheetDetector().least_side)


@pytest.mark.parametrize(
    "options", [{"subsampling": 0}, {"subsampling": 2}, {"progressive": True}, {"restart_marker_rows": 1}]
)
def test_the_upper_rows_of_a_jpeg_decode_as_in_the_whole(tmp_path, options):
    pixels = np.random.default_rng(0).integers(0, 256, (100, 64, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.jpg", **options)
    whole = read_image(path)
    _, original = read_reduced(path, lambda *_: 25)
    for bottom in range(1, 101):
        [part] = original.decode_parts([images.Bounds(0, 0, 64, bottom)])
        assert np.array_equal(part, whole[:bottom])


def test_damage_that_a_whole_decode_survives_stops_no_crop(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (160, 64, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.jpg", restart_marker_rows=1)
    jpeg = path.read_bytes()
    middle = jpeg.index(b"\xff\xd3") + 100
    path.write_bytes(jpeg[:middle] + b"\xff\x37" + jpeg[middle + 2 :])
    whole = read_image(path)
    _, original = read_reduced(path, lambda *_: 40)
    for bottom in range(1, 160, 8):
        [part] = original.decode_parts([images.Bounds(0, 0, 64, bottom)])
        assert np.array_equal(part, whole[:bottom])


def test_no_box_is_kept_from_a_frame_of_another_shape():
    earlier = SheetDetector().detect(scene(*THREE[:2]))
    shorter = scene(*THREE[:2])[:360]
    assert SheetDetector().detect(shorter, earlier) == SheetDetector().detect(shorter)


def test_only_the_patches_that_changed_are_cut_into_insects_again(monkeypatch):
    detector = SheetDetector()
    earlier = detector.detect(noisy(scene(*THREE), 0))
    examined = []
    insects_in = sheet_detector._insects_in
    monkeypatch.setattr(sheet_detector, "_insects_in", lambda *given: examined.append(1) or insects_in(*given))
    turned = (*THREE[1][:3], THREE[1][3] + 180)  # Its box is nearly the same.
    frame = noisy(scene(THREE[0], turned, OTHERS[0]), 1)
    found = detector.detect(frame, earlier)
    assert (len(examined), [one.is_unchanged for one in found]) == (2, [False, True, False])
    assert np.allclose([one.box for one in found], [one.box for one in detector.detect(frame)], atol=0.004)


def test_a_small_insect_beside_a_resting_moth_ends_its_patchs_rest():
    frame = scene(THREE[0])
    [resting] = SheetDetector().detect(frame)
    place(frame, draw_specimen(SPECIES["streaked_green"], np.random.default_rng(0)), (150, 150), 16, 40)
    assert not any(one.is_unchanged for one in SheetDetector().detect(frame, [resting]))


def test_a_faint_or_an_old_detection_is_not_kept():
    detector = SheetDetector()
    faint = [replace(one, score=0.3) for one in detector.detect(scene(*THREE))]
    assert not any(one.is_unchanged for one in detector.detect(scene(*THREE), faint))
    stillness, kept = Stillness(), []
    for step in range(12):
        stillness = stillness.after(scene(THREE[0], ("banded_brown", 300 + 20 * step, 350, 0)), detector)
        kept.append(stillness.found[0].is_unchanged)
    assert kept == [False] + [True] * 8 + [False, True, True]


def test_a_frame_is_decoded_whole_only_for_a_crop_and_searched_only_if_it_moved(recording, card, calls):
    for seconds, moths in enumerate([THREE] * 4 + [THREE + OTHERS[:1]] * 3):
        save(card / name_at(seconds), noisy(large(*moths), seconds))
    found = recording.run(card)
    assert calls == {"decode_parts": 2, "detect": 4}
    assert [len(record["detections"]) for record in found] == [3, 3, 3, 3, 4, 4, 4]
    assert not any(record["health"] for record in found)
    assert query(recording.db, "SELECT DISTINCT width FROM frames") == [(3840,)]
    assert min(side for [side] in query(recording.db, "SELECT side FROM crops")) > 300


def trembling(detect):
    """Let the boxes depend on a frame's noise, and on what the detector was not told to forget."""

    def with_tremble(self, frame, earlier=()):
        with_tremble.memory += int(frame.sum()) % 97
        shift = 1e-5 * (with_tremble.memory % 97)
        return [replace(one, box=one.box._replace(x=one.box.x + shift)) for one in detect(self, frame, earlier)]

    with_tremble.memory = 0
    return with_tremble


@pytest.mark.parametrize("frames_a_run", [1, 4])
def test_a_run_that_is_stopped_anywhere_stores_what_an_unbroken_one_does(
    equivariant_bundle, card, tmp_path, monkeypatch, calls, frames_a_run
):
    monkeypatch.setattr(SheetDetector, "detect", detect := trembling(SheetDetector.detect))
    monkeypatch.setattr(SheetDetector, "forget", lambda _: setattr(detect, "memory", 0))
    for seconds, moths in enumerate([THREE] * 14 + [THREE + OTHERS[:1]] * 2 + [THREE[:2]] * 8):
        save(card / name_at(seconds), noisy(scene(*moths), seconds))

    tables = [f"* FROM {table}" for table in ("frame_facts", "detection_facts", "readings", "crops", "links")]

    def stored(db, limit):
        for _ in range(0, 24, limit):
            with Pipeline(equivariant_bundle, timezone=ZONE, db=db) as pipeline:
                list(pipeline.run(card, max_frames=limit))
        return calls.pop("detect"), [query(db, f"SELECT {what}") for what in (*tables, "* FROM night_visits")]

    searches, unbroken = stored(tmp_path / "unbroken.sqlite", 24)
    assert searches < 12
    assert stored(tmp_path / "stopped.sqlite", frames_a_run) == (searches, unbroken)


@pytest.mark.parametrize("landing", range(1, 14))
def test_one_miss_hides_an_insect_for_one_frame_whenever_it_lands(landing):
    class MissingOnce(SheetDetector):
        def detect(self, frame, earlier=()):
            return [None] * (1 if number <= landing else 2)

    stillness, counts = Stillness(), []
    for number in range(landing + 4):
        frame = np.full((64, 96, 3), 200 - 20 * min(number, 3) - 50 * (number >= landing), np.uint8)
        counts.append(len((stillness := stillness.after(frame, MissingOnce())).found))
    assert counts[landing:] == [1, 2, 2, 2]


def test_unreadable_files_do_not_use_up_a_limit_of_frames(recording, card):
    save_resting(card, [20, 30])
    for seconds in (0, 10):
        (card / name_at(seconds)).touch()
    recording.run(card, "--max-frames", 1, status=1)
    assert [visit.frames for visit in recording.visits] == [1, 1, 1]


def test_a_stored_search_serves_only_its_own_settings_and_one_is_kept_for_a_trap(recording, card):
    sheet = scene(*THREE)
    for seconds in range(3):
        save(card / name_at(seconds), noisy(sheet, seconds))
    recording.run(card)
    save(card / name_at(3), noisy(sheet, 3))
    assert len(recording.run(card, "--region", "0,0,0.4,1")[0]["detections"]) == 1
    save(card / name_at(86400), noisy(sheet, 4))
    recording.run(card)
    assert query(recording.db, "SELECT DISTINCT night FROM progress WHERE part LIKE 'search%'") == [("2025-07-02",)]


def test_a_retagged_large_frame_counts_once(recording, card):
    save(path := card / name_at(0), large(*THREE))
    recording.run(card)
    save(path, large(*THREE), Artist="Ada")
    assert recording.run(card) == []


def test_the_smallest_insect_ends_a_stillness_and_so_does_time(equivariant_bundle, calls):
    arrived = (sheet := scene(*THREE)).copy()
    place(arrived, draw_specimen(SPECIES["banded_brown"], np.random.default_rng(0)), (560, 420), 13, 40)
    assert len(SheetDetector().detect(arrived)) == 4
    with Pipeline(equivariant_bundle, timezone=ZONE) as pipeline:
        counts = [len(pipeline.process(noisy(f, n), at(n)).detections) for n, f in enumerate([sheet] * 12 + [arrived])]
    assert counts == [3] * 12 + [4]
    assert calls["detect"] == 1 + 4


@needs_real_data
@pytest.mark.parametrize("folder", ["denmark-2s", "ami-irregular"])
def test_a_real_card_has_the_lasting_tracks_of_its_whole_frames(equivariant_bundle, folder, monkeypatch):
    """A wing in flight, seen once, is at the edge of a threshold, which a JPEG's rounding can cross."""
    # Each track is then a visit. Whether a tiny model joins two real ones is a close call.
    monkeypatch.setattr("pstn.runtime.tracking.likeness.Yardstick.is_beyond_chance", lambda *_, **__: False)
    with Pipeline(equivariant_bundle, timezone=ZONE) as pipeline:
        reduced = list(pipeline.run(REAL_DATA / "frames" / folder))
    with Pipeline(equivariant_bundle, timezone=ZONE) as pipeline:
        whole = [pipeline.process(read_image(Path(record.source)), record.time) for record in reduced]
    assert lasting_visits(reduced) == lasting_visits(whole)
    assert len(lasting_visits(whole)) >= 10


def lasting_visits(records):
    frames = defaultdict(list)
    for number, record in enumerate(records):
        for found in record.detections:
            frames[found.visit].append(number)
    return sorted(seen for seen in frames.values() if len(seen) > 1)


@needs_real_data
def test_a_crane_fly_with_one_wing_out_is_one_insect():
    frame, _ = read_reduced(REAL_DATA / "frames/denmark-2s/141-20190901033240-00.jpg", SheetDetector().least_side)
    boxes = [found.box for found in SheetDetector().detect(frame)]
    assert sum(0.8 < box.x < 0.9 and 0.44 < box.y < 0.5 for box in boxes) == 1


@pytest.fixture
def own(equivariant_bundle, tmp_path):
    """A copy, into which engines are built."""
    return shutil.copytree(equivariant_bundle, tmp_path / "own.pstn")


def test_on_a_gpu_batches_fill_from_several_frames_and_copies_overlap(own, card, stand_in_gpu, tmp_path):
    places = [("narrow_red", 80 + 120 * (n % 5), 80 + 160 * (n // 5), 0) for n in range(12)]
    for count in range(12):
        save_resting(card, [count], places[: count + 1])
    with Pipeline(own, timezone=ZONE, db=tmp_path / "night.sqlite", backend="tensorrt") as pipeline:
        pipeline.process(scene(), at(-86400))  # The engine is checked.
        stand_in_gpu.batches.clear()
        stand_in_gpu.overlaps = 0
        found = list(pipeline.run(card))
    assert stand_in_gpu.batches[:3] == [4, 4, 4]
    assert stand_in_gpu.overlaps >= 2
    with Pipeline(own, timezone=ZONE, backend="cpu", max_batch=1) as pipeline:
        pairs = zip(found[-1].detections, list(pipeline.run(card))[-1].detections, strict=True)
    assert all(a.visit == b.visit and abs(a.confidence - b.confidence) < 0.02 for a, b in pairs)


def test_frames_that_wait_for_a_batch_are_read_again_after_an_early_end(own, card, stand_in_gpu, tmp_path):
    for count in range(1, 4):
        save_resting(card, [count], THREE[:count])
    with Pipeline(own, timezone=ZONE, db=tmp_path / "night.sqlite", backend="tensorrt") as pipeline:
        next(records := pipeline.run(card))
        records.close()
        assert len(list(pipeline.run(card))) == 2
    assert [visit.frames for visit in read_visits(tmp_path / "night.sqlite")] == [3, 2, 1]


@pytest.mark.parametrize("backend", ["cpu", "openvino"])
def test_one_thread_takes_no_more_than_one_core(bundle, card, backend):
    for seconds in range(30):
        Image.fromarray(noisy(scene(*THREE[: seconds % 4]), seconds)).resize((1600, 1200)).save(card / name_at(seconds))
    process = start("pstn-infer", "--model", bundle, "--timezone", ZONE, "--threads", 1, "--backend", backend, card)
    busy = []
    for count, _ in enumerate(process.stdout):
        if count in (1, 25):
            busy.append({task: ticks_of(task) for task in Path(f"/proc/{process.pid}/task").iterdir()})
    finish(process)
    assert sum(ticks - busy[0].get(task, 0) > 2 for task, ticks in busy[1].items()) <= 1 + (backend == "openvino")


def ticks_of(task):
    return sum(map(int, (task / "stat").read_text().rpartition(")")[2].split()[11:13]))


@pytest.mark.parametrize("limit", range(1, 9))
def test_helpers_and_engines_stay_within_the_limit(limit, monkeypatch):
    monkeypatch.setattr("pstn.runtime.io.threads.single_threaded_libraries", lambda: None)
    helpers, engine = Threads.within(limit)
    assert helpers + engine == limit
    helpers, engine = Threads.within(limit, has_learned_detector=True)
    assert 1 <= helpers + engine + (engine - 1) * (helpers > 0) <= limit
