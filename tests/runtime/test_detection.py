"""The sheet detector, on sheets drawn here and on real frames where they are at hand."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.detection import read_labels, tally
from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.learned.parts import join_parts
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.io.images import read_image

FRAMES = Path(__file__).parents[3] / "shared" / "data" / "frames"
needs_frames = pytest.mark.skipif(not FRAMES.is_dir(), reason=f"no real frames at {FRAMES}")

Colour = tuple[int, int, int]
WHITE, BLUE, BLACK = (225, 225, 222), (130, 185, 250), (12, 12, 12)
BROWN, CREAM, GREEN = (120, 85, 55), (215, 205, 175), (110, 200, 110)
# A resting moth of length 1, head up.
WINGS = np.array([(0, -0.5), (0.12, -0.4), (0.38, 0.4), (0.22, 0.5), (0, 0.38)])
MOTH = np.concatenate([WINGS, WINGS[-2:0:-1] * (-1, 1)])


class Sheet:
    """Positions are fractions of the frame, and lengths fractions of its width."""

    def __init__(self, colour: Colour = WHITE, width: int = 1280, height: int = 720) -> None:
        self.pixels = np.full((height, width, 3), colour, np.uint8)
        self.size = np.array([width, height])

    def moth(self, x: float, y: float, length: float = 0.05, colour: Colour = BROWN, degrees: float = 0) -> Box:
        turn = cv2.getRotationMatrix2D((0, 0), degrees, length * self.size[0])[:, :2]
        corners = (MOTH @ turn.T + self.size * (x, y)).round().astype(np.int32)
        cv2.fillPoly(self.pixels, [corners], colour)
        low, high = np.clip([corners.min(0), corners.max(0) + 1] / self.size, 0, 1)
        return Box(*low, *(high - low))

    def photo(self, vignette: float = 0.0, seed: int = 0) -> Pixels:
        height, width = self.pixels.shape[:2]
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        light = (1 - vignette * (x * x + y * y) / 2).astype(np.float32)
        grain = np.random.default_rng(seed).integers(-4, 5, (height, width, 1), np.int8)
        return cv2.convertScaleAbs(self.pixels * light[..., None] + grain)


def overlap(one: Box, other: Box) -> float:
    width = min(one.x + one.width, other.x + other.width) - max(one.x, other.x)
    height = min(one.y + one.height, other.y + other.height) - max(one.y, other.y)
    shared = max(width, 0) * max(height, 0)
    return shared / (one.width * one.height + other.width * other.height - shared)


def boxes_in(frame: Pixels, **settings) -> list[Box]:
    return [detection.box for detection in SheetDetector(**settings).detect(frame)]


def assert_finds(frame: Pixels, expected: list[Box], least_overlap: float = 0.7, **settings) -> None:
    found = boxes_in(frame, **settings)
    assert len(found) == len(expected)
    for box in expected:
        assert max(overlap(box, candidate) for candidate in found) >= least_overlap


@pytest.mark.parametrize("colour", [WHITE, BLUE], ids=["white", "blue"])
@pytest.mark.parametrize("vignette", [0.0, 0.7])
def test_finds_dark_and_pale_moths_under_any_light(colour, vignette):
    sheet = Sheet(colour)
    assert_finds(sheet.photo(vignette), [])
    moths = [sheet.moth(0.5, 0.5), sheet.moth(0.06, 0.1, degrees=70), sheet.moth(0.8, 0.7, 0.08, CREAM, 200)]
    assert_finds(sheet.photo(vignette), moths)


def test_finds_a_moth_paler_than_the_sheet():
    sheet = Sheet((150, 150, 150))
    moth = sheet.moth(0.4, 0.4, colour=WHITE)
    assert_finds(sheet.photo(), [moth])


@pytest.mark.parametrize(("x", "y"), [(0.5, 0.5), (0.05, 0.85)], ids=["middle", "corner"])
def test_a_very_large_moth_is_one_box(x, y):
    sheet = Sheet()
    moth = sheet.moth(x, y, 0.28, GREEN)
    assert_finds(sheet.photo(0.4), [moth], 0.85)


def test_boxes_leave_out_legs_and_antennae():
    sheet = Sheet()
    for dx, dy in [(70, -30), (70, 20), (-70, -30), (-70, 20), (30, -90), (-30, -90)]:
        cv2.line(sheet.pixels, (640, 340), (640 + dx, 340 + dy), BROWN, 2)
    moth = sheet.moth(0.5, 0.5, 0.08)
    assert_finds(sheet.photo(), [moth], 0.8)


def test_ignores_a_banner_and_a_black_bar_but_not_the_moths_beside_them():
    sheet = Sheet(BLUE)
    moths = [sheet.moth(0.3, 0.86), sheet.moth(0.92, 0.4)]
    sheet.pixels[650:] = sheet.pixels[:, 1200:] = BLACK
    cv2.putText(sheet.pixels, "12 JUN 2023  03:10 am", (500, 700), cv2.FONT_HERSHEY_SIMPLEX, 1.2, WHITE, 3)
    assert_finds(sheet.photo(), moths, 0.6)


@pytest.mark.parametrize(("x", "y", "degrees"), [(400, 18, 0), (1262, 300, -90), (500, 500, 25)])
def test_ignores_a_clip_but_not_a_black_moth_or_beetle(x, y, degrees):
    sheet, turn = Sheet(), cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    body = np.array([(-40, -20), (40, -20), (40, 20), (-40, 20)])
    handle = np.array([(-20, 0), (-8, 55), (-16, 75), (0, 85), (16, 75), (8, 55), (20, 0)])
    cv2.polylines(sheet.pixels, [(handle @ turn.T + (x, y)).astype(np.int32)], False, (110, 110, 110), 3)
    cv2.fillPoly(sheet.pixels, [(body @ turn.T + (x, y)).astype(np.int32)], BLACK)
    cv2.ellipse(sheet.pixels, (900, 600), (30, 16), 0, 0, 360, BLACK, cv2.FILLED)
    insects = [sheet.moth(0.2, 0.5, colour=BLACK), Box(870 / 1280, 584 / 720, 61 / 1280, 33 / 720)]
    assert_finds(sheet.photo(), insects)


def test_ignores_screws_scale_bars_and_stains():
    sheet = Sheet()
    cv2.circle(sheet.pixels, (900, 500), 30, (170, 165, 150), cv2.FILLED)
    sheet.pixels = cv2.GaussianBlur(sheet.pixels, (0, 0), 8)
    for centre in [(200, 200), (1000, 200), (400, 716)]:
        cv2.circle(sheet.pixels, centre, 18, BLACK, cv2.FILLED)
        cv2.circle(sheet.pixels, centre, 5, WHITE, cv2.FILLED)
    for index in range(12):
        left, top = 500 + 7 * index, 100 + 7 * (index % 2)
        sheet.pixels[top : top + 7, left : left + 7] = BLACK
    moth = sheet.moth(0.5, 0.6)
    assert_finds(sheet.photo(), [moth])


@pytest.mark.parametrize("colour", [BROWN, CREAM], ids=["alike", "unlike"])
def test_separates_a_touching_pair(colour):
    sheet = Sheet()
    moths = [sheet.moth(0.5, 0.5, 0.07), sheet.moth(0.548, 0.5, 0.07, colour)]
    assert_finds(sheet.photo(), moths)


@pytest.mark.parametrize("degrees", [0, 35, 90, 200])
@pytest.mark.parametrize("is_blotched", [False, True], ids=["narrow waist", "blotches"])
def test_a_moth_with_spread_wings_is_one_box(is_blotched, degrees):
    sheet = Sheet()
    turn = cv2.getRotationMatrix2D((0, 0), degrees, 90)[:, :2]

    def paint(right_side, colour):
        both = [(np.array(right_side) * (side, 1) @ turn.T + (640, 360)).round().astype(np.int32) for side in (1, -1)]
        for corners in both:
            cv2.fillPoly(sheet.pixels, [corners], colour)
        return np.concatenate(both)

    if is_blotched:
        corners = paint([(0, -0.4), (1, -0.1), (0.9, 0.2), (0.4, 0.5), (0, 0.45)], (195, 190, 180))
        paint([(0.2, -0.3), (0.9, -0.1), (0.8, 0.2), (0.3, 0.4)], BLACK)
    else:
        corners = paint([(0, -0.1), (0.3, -0.35), (1, -0.55), (0.8, 0), (0.45, 0.05), (0.5, 0.45), (0, 0.1)], BROWN)
    low, high = corners.min(0) / sheet.size, corners.max(0) / sheet.size
    assert_finds(sheet.photo(), [Box(*low, *(high - low))], 0.6)


def test_a_learned_detectors_boxes_are_joined_on_one_moth_and_not_on_two_that_touch():
    sheet = Sheet()
    spread = [(200, 300), (290, 250), (380, 300), (350, 340), (290, 330), (230, 340)]
    cv2.fillPoly(sheet.pixels, [np.array(spread)], BROWN)
    wings = [(200, 250, 300, 340, 0.9), (280, 250, 380, 340, 0.8)]
    pair = [sheet.moth(0.6, 0.5, 0.07), sheet.moth(0.648, 0.5, 0.07)]
    moths = [(1280 * x, 720 * y, 1280 * (x + width), 720 * (y + height), 0.7) for x, y, width, height in pair]
    joined = join_parts(sheet.photo(), np.array([*wings, *moths], np.float32), 1280)
    np.testing.assert_allclose(joined, [*moths, (200, 250, 380, 340, 0.9)], rtol=1e-5)


def test_finds_300_moths_on_one_sheet():
    sheet, random = Sheet(BLUE), np.random.default_rng(0)
    places = (np.mgrid[:25, :12].reshape(2, -1).T + random.uniform(0.4, 0.6, (300, 2))) / (25, 12)
    moths = [sheet.moth(x, y, 0.024, degrees=random.uniform(0, 360)) for x, y in places]
    assert_finds(sheet.photo(0.3), moths, 0.6)


def test_region_limits_the_search_and_boxes_stay_fractions_of_the_frame():
    sheet = Sheet()
    sheet.moth(0.2, 0.5)
    inside = sheet.moth(0.7, 0.6)
    assert_finds(sheet.photo(), [inside], region=Box(0.5, 0.25, 0.4, 0.75))
    assert_finds(sheet.photo(), [], region=Box(0.7, 0.6, 0.0, 0.0))


def test_min_size_sets_the_shortest_insect():
    sheet = Sheet(width=1920, height=1080)
    tiny, small, large = sheet.moth(0.2, 0.5, 0.006), sheet.moth(0.5, 0.5, 0.02), sheet.moth(0.8, 0.5, 0.06)
    frame = sheet.photo()
    assert_finds(frame, [small, large])
    assert_finds(frame, [large], min_size=0.04)
    assert_finds(frame, [tiny, small, large], 0.5, min_size=0.004)


@pytest.mark.parametrize(("width", "height"), [(640, 480), (1081, 1921), (9248, 6936)])
def test_frame_size_does_not_matter(width, height):
    sheet = Sheet(width=width, height=height)
    moths = [sheet.moth(0.3, 0.4, 0.06), sheet.moth(0.99, 0.7, 0.08)]
    assert_finds(sheet.pixels, moths)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 12), (250, 256), (0, 256)])
def test_dark_blown_out_and_noisy_frames_are_empty(low, high):
    assert_finds(np.random.default_rng(0).integers(low, high, (480, 640, 3), np.uint8), [])


@pytest.mark.parametrize("brightest", [60, 255])
def test_blotchy_noise_is_empty(brightest):
    blotches = np.random.default_rng(0).integers(0, brightest, (90, 120, 3), np.uint8)
    assert_finds(cv2.resize(blotches, (640, 480), interpolation=cv2.INTER_CUBIC), [])


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (16, 16), (1, 4000), (4000, 17), (17, 900)])
def test_degenerate_frames_are_empty(shape):
    assert_finds(np.full((*shape, 3), 200, np.uint8), [])


@pytest.mark.parametrize("seed", range(12))
def test_any_scene_gives_valid_ordered_repeatable_detections(seed):
    random = np.random.default_rng(seed)
    sheet = Sheet(tuple(random.integers(0, 256, 3)), *random.integers(20, 900, 2))
    for _ in range(random.integers(30)):
        colour = tuple(random.integers(0, 256, 3).tolist())
        sheet.moth(*random.random(2), random.uniform(0.005, 0.3), colour, random.uniform(0, 360))
    frame = sheet.photo(random.random(), seed)
    frame.flags.writeable = False
    region = Box(*random.uniform(-0.2, 0.3, 2).tolist(), *random.uniform(0.4, 1.2, 2).tolist())
    detector = SheetDetector(region, random.uniform(0, 0.03))
    detections = detector.detect(frame)
    assert detections == detector.detect(frame) == sorted(detections, key=lambda detection: detection.box)
    for detection in detections:
        x, y, width, height = detection.box
        assert {type(value) for value in (*detection.box, detection.score)} == {float}
        assert 0 <= x < x + width <= 1
        assert 0 <= y < y + height <= 1
        assert 0 < detection.score <= 1


@needs_frames
def test_a_real_empty_sheet_gives_nothing():
    assert_finds(read_image(FRAMES / "stills/empty-sheet.jpg"), [])


@needs_frames
def test_a_real_blown_out_frame_gives_no_flood():
    assert len(boxes_in(read_image(FRAMES / "unusable/ManFocus_mothbox08_240309200409.jpg"))) <= 3


@needs_frames
def test_real_frames_keep_their_recall_and_precision():
    counts = Counter()
    for labels in read_labels():
        frame = read_image(FRAMES / labels.file)
        counts += tally(labels, boxes_in(frame), frame.shape[0] / frame.shape[1])
    assert counts["hits"] / (counts["hits"] + counts["missed"]) >= 0.85
    assert counts["hits"] / (counts["hits"] + counts["false"]) >= 0.9


@needs_frames
@pytest.mark.parametrize(
    ("sequence", "resting"),
    [
        ("denmark-2s", [(0.339, 0.376), (0.439, 0.308), (0.196, 0.937)]),
        ("ami-irregular", [(0.412, 0.239), (0.378, 0.42), (0.174, 0.663), (0.422, 0.72), (0.672, 0.385)]),
    ],
)
def test_a_resting_insect_has_one_steady_box_through_a_real_sequence(sequence, resting):
    previous = {}
    for path in sorted((FRAMES / sequence).glob("*.jpg"))[::3]:
        boxes = boxes_in(read_image(path))
        for x, y in resting:
            [box] = [box for box in boxes if 0 <= x - box.x <= box.width and 0 <= y - box.y <= box.height]
            assert overlap(box, previous.get((x, y), box)) > 0.5
            previous[x, y] = box
