"""Linking boxes into visits, and counting drawn and real nights through the whole pipeline."""

import copy
import math

import cv2
import msgspec
import numpy as np
import pytest

from examples.drawn_night import Night
from pstn.runtime import Pipeline
from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.naming import Reading
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.io.images import read_image
from pstn.runtime.tracking.appearance import Appearance, has_changed, picture_of
from pstn.runtime.tracking.boxes import BoxIndex, covered_share, overlap_of, overlaps
from pstn.runtime.tracking.linking import Sheet, link
from pstn.runtime.tracking.state import FrameFacts, TrackerState, advance
from tests.helpers import REAL_DATA, needs_real_data
from tests.runtime.cards import THREE, ZONE, at, name_at, save
from tests.runtime.scenes import scene

BROWN, GREEN = (0.6, 0.4, 0.25), (0.25, 0.7, 0.5)


def moth(x, y=0.5, colour=BROWN, width=0.05):
    return Box(x, y, width, 0.05), Appearance((width * 0.05) ** 0.5 * 0.7, colour)


def follow(timeline, **options):
    """The visits of each (seconds, moths)."""
    tracks, next_visit, found = {}, 1, []
    for seconds, moths in timeline:
        sheet = Sheet(seconds, 1, [box for box, _ in moths], [seen for _, seen in moths], **options)
        linked = link(tracks, sheet, next_visit)
        tracks, next_visit = linked.tracks, max([next_visit - 1, *linked.visits]) + 1
        found.append(linked.visits)
    return found


@pytest.fixture
def visits_in(equivariant_bundle):
    """The set of visits in each of some frames, which are `interval` seconds apart."""

    def visits(frames, interval):
        with Pipeline(equivariant_bundle, timezone=ZONE) as pipeline:
            records = (pipeline.process(frame, at(interval * step)) for step, frame in enumerate(frames))
            return [{found.visit for found in record.detections} for record in records]

    return visits


@pytest.mark.parametrize("interval", [0.1, 2, 120, 600])
def test_a_moth_that_rests_and_is_missed_for_a_frame_is_one_visit(interval):
    found = follow((step * interval, [] if step == 7 else [moth(0.3)]) for step in range(40))
    assert {visit for visits in found for visit in visits} == {1}


@pytest.mark.parametrize(("interval", "visit"), [(2, 1), (30, 2)])
def test_absence_is_measured_in_seconds(interval, visit):
    assert follow((step * interval, [] if 0 < step < 10 else [moth(0.3)]) for step in range(11))[-1] == [visit]


@pytest.mark.parametrize(("frames", "visit"), [(9, 1), (20, 2)])
def test_poor_frames_end_a_visit_only_if_they_go_on(frames, visit):
    timeline = [(step * 30, [] if 0 < step <= frames else [moth(0.3)]) for step in range(frames + 2)]
    assert follow(timeline, is_blind=True)[-1] == [visit]


def test_nothing_is_linked_across_hours():
    assert follow([(0, [moth(0.3)]), (3 * 3600, [moth(0.3)])]) == [[1], [2]]


def test_a_walker_is_followed_and_a_stranger_is_not():
    assert follow((2 * step, [moth(0.1 + 0.07 * step)]) for step in range(10)) == [[1]] * 10
    assert follow([(0, [moth(0.1)]), (2, [moth(0.8)])]) == [[1], [2]]
    assert follow([(0, [moth(0.1)]), (2, [moth(0.1, colour=GREEN)])]) == [[1], [2]]
    assert follow([(0, [moth(0.1)]), (2, []), (4, []), (6, [moth(0.17)])])[-1] == [2]


@pytest.mark.parametrize("order", [1, -1])
def test_a_moth_that_walks_over_the_edge_is_one_visit_and_a_smaller_one_inside_is_another(order):
    assert follow(zip((0, 2), [[moth(0, width=0.018)], [moth(0.02)]][::order], strict=True)) == [[1], [1]]
    assert follow(zip((0, 2), [[moth(0.1, width=0.018)], [moth(0.12)]][::order], strict=True)) == [[1], [2]]


def test_two_moths_that_share_a_box_for_an_hour_are_still_two_visits():
    apart, together = [moth(0.3), moth(0.36, colour=GREEN)], [moth(0.3, colour=(0.4, 0.55, 0.4), width=0.11)]
    found = follow((60 * step, together if 0 < step < 60 else apart) for step in range(61))
    assert found[-1] == [1, 2]
    assert {visit for visits in found for visit in visits} == {1, 2}


@pytest.mark.parametrize("seed", range(10))
def test_jittering_moths_keep_their_visits_in_any_order(seed):
    random = np.random.default_rng(seed)
    places = random.permutation([(x, y) for x in np.arange(0, 0.9, 0.1) for y in np.arange(0, 0.9, 0.1)])[:30]
    orders = [np.arange(30), *(random.permutation(30)[: random.integers(25, 31)] for _ in range(15))]
    found = follow(
        (2 * step, [moth(*places[i] + random.normal(0, 0.003, 2)) for i in order]) for step, order in enumerate(orders)
    )
    assert found == [(order + 1).tolist() for order in orders]


def test_a_walker_that_looks_the_same_beats_a_stranger_in_its_place():
    assert follow([(0, [moth(0.3)]), (2, [moth(0.3, colour=(0.7, 0.5, 0.35)), moth(0.37)])])[-1] == [2, 1]


def test_moths_without_colours_are_linked_by_place_and_size():
    unknown = (math.nan,) * 3
    timeline = [(0, [moth(0.3)]), (2, [moth(0.33, colour=unknown)]), (4, [moth(0.33, colour=unknown, width=0.01)])]
    assert follow(timeline) == [[1], [1], [2]]


def test_an_empty_box_continues_no_visit():
    empty = moth(0.32, width=0)
    assert follow([(0, [moth(0.3)]), (2, [empty]), (4, [empty]), (6, [moth(0.3)])]) == [[1], [2], [3], [1]]


@pytest.mark.parametrize("seed", range(3))
def test_boxes_overlap_pair_by_pair_as_they_do_in_arrays(seed):
    """They lie on a grid, so that many share an edge and no area."""
    grid = np.random.default_rng(seed).integers((0, 0, 1, 1), (32, 32, 9, 9), (60, 4)) / 32
    boxes = [Box(*sides) for sides in grid.tolist()]
    index = BoxIndex(enumerate(boxes))
    for box, overlap, cover in zip(boxes, *overlaps(boxes, boxes), strict=True):
        assert sorted(index.touching(box)) == np.flatnonzero(overlap).tolist()
        assert [overlap_of(box, other) for other in boxes] == pytest.approx(overlap)
        assert [covered_share(box, other) for other in boxes] == pytest.approx(cover)


def test_advancing_leaves_its_arguments_alone_and_gives_a_state_that_can_be_stored():
    apart, together = [moth(0.3), moth(0.36)], [moth(0.3, width=0.11)]
    state = TrackerState()
    for seconds, moths in [(10, [moth(0.3)]), (12, together), (14, apart), (16, together), (4, []), (6, apart)]:
        facts = FrameFacts(seconds, (800, 800), None, None, (), [box for box, _ in moths], [seen for _, seen in moths])
        given = copy.deepcopy((state, facts))
        after, _, _ = advance(state, facts, next_track=len(state.tracks) + 1)
        assert (state, facts) == given
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(after), type=TrackerState)
        assert state == after


def test_a_drawn_night_is_counted(visits_in):
    night = Night(seed=0, arrivals_per_frame=0.4, longest_stay=40)
    assert len(set.union(*visits_in(night.frames(150), 10))) == pytest.approx(len(night.arrived), rel=0.05)


@pytest.mark.parametrize(("blown_out", "visits"), [(3, 3), (30, 6)])
def test_a_long_run_of_blown_out_frames_ends_the_visits(visits_in, blown_out, visits):
    frames = [scene(*THREE), *[np.full((480, 640, 3), 255, np.uint8)] * blown_out, scene(*THREE, seed=1)]
    assert len(set.union(*visits_in(frames, 60))) == visits


def noisy(frame, count, seed):
    """Copies with noise of σ = 2."""
    cv2.setRNGSeed(seed)
    noise = np.empty(frame.shape, np.int16)
    for _ in range(count):
        yield cv2.add(frame, cv2.randn(noise, (0, 0, 0), (2, 2, 2)), dtype=cv2.CV_8U)


@pytest.mark.parametrize(
    ("sightings", "visits"),
    [("x...x..xx....x", 3), ("..x...xx....x.", 2), (".xx", 3), (".......xxxxx", 3)],
    ids=["seen at first", "passed over at first", "missed only at first", "found in the end"],
)
@pytest.mark.parametrize("in_instalments", [False, True])
def test_a_detection_at_the_edge_of_a_threshold_does_not_flicker_into_visits(
    recording, card, monkeypatch, sightings, visits, in_instalments
):
    """The picture stays, and the detector is made to give one of three boxes only now and then."""
    monkeypatch.setattr("pstn.runtime.detection.stillness._MOST_IN_A_ROW", 0)  # So that each frame has its turn.
    detect, turns = SheetDetector.detect, iter(sightings)
    monkeypatch.setattr(SheetDetector, "detect", lambda *given: detect(*given)[next(turns) == "." :])
    for step, frame in enumerate(noisy(scene(*THREE), len(sightings), seed=0)):
        save(card / name_at(60 * step), frame)
        if in_instalments and step % 3 == 0:
            recording.run(card)
    recording.run(card)
    assert len(recording.visits) == visits


def test_an_insect_that_the_first_searches_miss_is_found_on_a_still_sheet(recording, card, monkeypatch):
    detect, misses = SheetDetector.detect, iter([1, 1])
    monkeypatch.setattr(SheetDetector, "detect", lambda *given: detect(*given)[next(misses, 0) :])
    for step, frame in enumerate(noisy(scene(*THREE), 16, seed=0)):
        save(card / name_at(60 * step), frame)
    assert [len(record["detections"]) for record in recording.run(card)] == [2] * 15 + [3]


@needs_real_data
def test_a_real_frame_repeated_with_noise_has_each_insect_once(visits_in):
    [path] = (REAL_DATA / "frames" / "stills").glob("20220622000459-108*")
    assert len(set.union(*visits_in(noisy(read_image(path), 40, seed=0), 60))) == 19


@needs_real_data
@pytest.mark.parametrize(("sequence", "resting"), [("denmark-2s", 4), ("ami-irregular", 10)])
def test_each_real_resting_moth_is_one_visit(recording, sequence, resting):
    records = recording.run(REAL_DATA / "frames" / sequence)
    assert len(set.intersection(*({found["visit"] for found in r["detections"]} for r in records))) >= resting


def test_a_picture_changes_with_a_turn_and_not_with_the_lamp():
    def picture(frame):
        return picture_of(frame, Box(0.43, 0.41, 0.14, 0.18))

    resting = picture(scene(("banded_brown", 320, 240, 0)))
    assert not has_changed(resting, picture(scene(("banded_brown", 321, 240, 1), seed=3) // 2))
    assert has_changed(resting, picture(scene(("banded_brown", 320, 240, 60))))


def test_a_whole_view_outweighs_one_cut_by_the_edge():
    cut = Evidence().with_view(Reading(np.float32([0.9, 0.1]), 0, 7), worth=0.2, sharpness=1)
    both = cut.with_view(Reading(np.float32([0.3, 0.7]), 0, 1), worth=1, sharpness=1)
    assert both.reading().probabilities == pytest.approx([0.4, 0.6])
    assert both.reading().novelty == pytest.approx(2)


@pytest.mark.parametrize("order", [1, -1])
def test_a_blurred_view_does_not_make_a_visit_surer(order):
    evidence = Evidence()
    for confidence, sharpness in [(0.46, 0.3), (0.98, 0.12)][::order]:
        evidence = evidence.with_view(Reading(np.float32([confidence, 1 - confidence]), 0, 0), 1, sharpness)
    assert evidence.reading().probabilities[0] == pytest.approx(0.46, abs=0.01)
