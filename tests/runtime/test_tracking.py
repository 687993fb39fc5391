from zoneinfo import ZoneInfo

import numpy as np
import pytest

from examples.drawn_night import Night
from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.naming import Reading
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.sources.paths import read_paths
from pstn.runtime.sources.timestamps import Timekeeper
from pstn.runtime.tracking.appearance import Look, has_changed, look_at
from pstn.runtime.tracking.linking import link
from tests.helpers import REAL_DATA, needs_real_data
from tests.runtime.scenes import scene

BROWN, GREEN = (0.6, 0.4, 0.25), (0.25, 0.7, 0.5)


def moth(x, y=0.5, colour=BROWN, width=0.05):
    return Box(x, y, width, 0.05), Look((width * 0.05) ** 0.5 * 0.7, colour, b"")


def follow(timeline, **options):
    """The visits of each (seconds, moths)."""
    tracks, next_visit, found = {}, 1, []
    for seconds, moths in timeline:
        linked = link(tracks, [box for box, _ in moths], [look for _, look in moths], seconds, 1, next_visit, **options)
        tracks, next_visit = linked.tracks, max([next_visit - 1, *linked.visits]) + 1
        found.append(linked.visits)
    return found


@pytest.mark.parametrize("interval", [0.1, 2, 120, 600])
def test_a_moth_that_rests_and_is_missed_for_a_frame_is_one_visit(interval):
    found = follow((step * interval, [] if step == 7 else [moth(0.3)]) for step in range(40))
    assert {visit for visits in found for visit in visits} == {1}


@pytest.mark.parametrize(("interval", "visit"), [(2, 1), (30, 2)])
def test_absence_is_measured_in_seconds(interval, visit):
    assert follow((step * interval, [] if 0 < step < 10 else [moth(0.3)]) for step in range(11))[-1] == [visit]


def test_poor_frames_end_no_visit():
    timeline = [(step * 30, [] if 0 < step < 10 else [moth(0.3)]) for step in range(11)]
    assert follow(timeline, trust_absence=False)[-1] == [1]


@pytest.mark.parametrize("seconds", [-600, 3 * 3600])
def test_nothing_is_linked_backward_in_time_or_across_hours(seconds):
    assert follow([(0, [moth(0.3)]), (seconds, [moth(0.3)])]) == [[1], [2]]


def test_a_walker_is_followed_and_a_stranger_is_not():
    assert follow((2 * step, [moth(0.1 + 0.07 * step)]) for step in range(10)) == [[1]] * 10
    assert follow([(0, [moth(0.1)]), (2, [moth(0.8)])]) == [[1], [2]]
    assert follow([(0, [moth(0.1)]), (2, [moth(0.1, colour=GREEN)])]) == [[1], [2]]
    assert follow([(0, [moth(0.1)]), (2, []), (4, []), (6, [moth(0.17)])])[-1] == [2]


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


def test_a_drawn_night_is_counted():
    night, detector = Night(seed=0, arrivals_per_frame=0.4, longest_stay=40), SheetDetector()
    frames = (
        [(found.box, look_at(frame, found.box)) for found in detector.detect(frame)] for frame in night.frames(150)
    )
    found = follow((10 * step, moths) for step, moths in enumerate(frames))
    assert max(max(visits, default=0) for visits in found) == pytest.approx(len(night.arrived), rel=0.05)


@needs_real_data
@pytest.mark.parametrize(("sequence", "resting"), [("denmark-2s", 4), ("ami-irregular", 10)])
def test_each_real_resting_moth_is_one_visit(sequence, resting):
    detector = SheetDetector()
    found = follow(
        (frame.time.timestamp(), [(one.box, look_at(frame.pixels, one.box)) for one in detector.detect(frame.pixels)])
        for frame in read_paths([REAL_DATA / "frames" / sequence], Timekeeper(ZoneInfo("UTC")))
    )
    assert len(set.intersection(*map(set, found))) >= resting


def test_a_picture_changes_with_a_turn_and_not_with_the_lamp():
    def picture(frame):
        return look_at(frame, Box(0.43, 0.41, 0.14, 0.18)).picture

    resting = picture(scene(("banded_brown", 320, 240, 0)))
    assert not has_changed(resting, picture(scene(("banded_brown", 321, 240, 1), seed=3) // 2))
    assert has_changed(resting, picture(scene(("banded_brown", 320, 240, 60))))


def test_a_whole_view_outweighs_one_cut_by_the_edge():
    cut = Evidence().with_view(Reading(np.float32([0.9, 0.1]), 0, 7), Box(0, 0.5, 0.1, 0.1), b"")
    both = cut.with_view(Reading(np.float32([0.3, 0.7]), 0, 1), Box(0.2, 0.5, 0.1, 0.1), b"")
    assert both.reading().probabilities == pytest.approx([0.4, 0.6])
    assert both.reading().novelty == pytest.approx(2)
    assert both.best_quality > cut.best_quality
