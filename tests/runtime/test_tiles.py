"""Tiles, scales and seams, behind a stand-in for the network that boxes each dark patch as far as a tile shows it."""

import cv2
import numpy as np
import pytest

from pstn.runtime.detection.base import Box
from pstn.runtime.detection.learned.detector import LearnedDetector
from pstn.runtime.tracking.boxes import overlaps

TILE = (256, 384)


class StandInNetwork:
    passes = 0

    def __call__(self, tiles):
        self.passes += 1
        scores, extents = np.zeros((1, 32, 48), np.float32), np.zeros((1, 4, 32, 48), np.float32)
        is_insect = (tiles[0, ..., 0] > 0) & (tiles[0, ..., 0] < 130)
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(is_insect.astype(np.uint8))[2][1:] / 8:
            if 8 * max(width, height) >= 6:
                column, row = int(x + width / 2), int(y + height / 2)
                offset = ((x - column - 0.5) / width + 0.5, (y - row - 0.5) / height + 0.5)
                scores[0, row, column], extents[0, :, row, column] = 0.9, (*offset, np.log(width), np.log(height))
        return {"scores": scores, "extents": extents}


def frame_with(shape, squares):
    frame = np.full((*shape, 3), 220, np.uint8)
    for left, top, side in squares:
        frame[top : top + side, left : left + side] = 40
    return frame, [Box(x / shape[1], y / shape[0], side / shape[1], side / shape[0]) for x, y, side in squares]


def assert_each_once(found, boxes):
    shares, _ = overlaps(boxes, [detection.box for detection in found])
    assert len(found) == len(boxes)
    assert shares.max(1).min() > 0.65


@pytest.mark.parametrize("seed", range(6))
def test_insects_of_any_size_are_found_once_wherever_the_seams_fall(seed):
    random, squares = np.random.default_rng(seed), []
    shape = tuple(random.integers(1500, 4000, 2))
    for side in [500, 250, *np.geomspace(160, 20, 250).astype(int)]:
        top, left = (int(random.integers(0, length - side)) for length in shape)
        gap = 24 + 0.8 * side
        if all(max(left - x - s, x - left - side, top - y - s, y - top - side) > gap for x, y, s in squares):
            squares.append((left, top, side))
    frame, boxes = frame_with(shape, squares)
    network = StandInNetwork()
    assert_each_once(LearnedDetector(network, TILE, 0.5, min_size=20 / shape[1]).detect(frame), boxes)
    assert network.passes > 6


def test_a_usual_frame_takes_one_pass_and_a_still_one_none():
    network, random = StandInNetwork(), np.random.default_rng(0)
    detector = LearnedDetector(network, TILE, 0.5, min_size=0.02)
    frame, boxes = frame_with((1000, 1500), [(200, 300, 90)])
    found = detector.detect(frame)
    assert detector.detect(frame + random.integers(0, 12, frame.shape, np.uint8)) == found
    assert network.passes == 1
    frame, boxes = frame_with((1000, 1500), [(200, 300, 90), (900, 700, 32)])
    assert_each_once(detector.detect(frame), boxes)


def test_a_change_too_slow_to_show_between_frames_is_still_noticed():
    detector = LearnedDetector(StandInNetwork(), TILE, 0.5, min_size=0.02)
    frame = np.full((256, 384, 3), 220, np.uint8)
    for level in range(220, 60, -4):
        frame[100:130, 100:130] = level
        found = detector.detect(frame)
    assert len(found) == 1


def test_a_region_and_a_least_size_leave_out_the_rest():
    frame, boxes = frame_with((1000, 1500), [(100, 100, 120), (900, 500, 120), (1200, 300, 40)])
    assert_each_once(
        LearnedDetector(StandInNetwork(), TILE, 0.5, Box(0.4, 0.2, 0.6, 0.7), 0.05).detect(frame), boxes[1:2]
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 2)])
def test_a_frame_of_next_to_no_pixels_has_no_insect(shape):
    assert LearnedDetector(StandInNetwork(), TILE, 0.5).detect(frame_with(shape, [])[0]) == []
