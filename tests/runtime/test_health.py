import cv2
import numpy as np
import pytest

from pstn.runtime.io.images import read_image
from pstn.runtime.sources.health import is_gap, picture_faults
from tests.helpers import REAL_DATA, needs_real_data
from tests.runtime.scenes import scene


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda frame: frame, []),
        (lambda frame: frame // 2, []),
        (lambda frame: frame // 8, ["dark"]),
        (lambda frame: cv2.add(frame, frame), ["blown_out"]),
        (lambda frame: cv2.GaussianBlur(frame, (0, 0), 4), ["blurred"]),
        (lambda _: scene(), []),
    ],
)
def test_a_drawn_frame_is_flagged(spoil, expected):
    assert picture_faults(spoil(scene(("banded_brown", 320, 240, 20)))) == expected


@needs_real_data
def test_real_frames_are_flagged_only_when_unusable():
    frames = REAL_DATA / "frames"
    for path in [
        *(frames / "stills").iterdir(),
        *(min((frames / name).iterdir()) for name in ("denmark-2s", "ami-irregular")),
    ]:
        assert picture_faults(read_image(path)) == [], path
    assert picture_faults(read_image(next((frames / "unusable").glob("ManFocus*")))) == ["blown_out"]
    hazy = cv2.GaussianBlur(
        np.ascontiguousarray(read_image(min((frames / "denmark-2s").iterdir()))[::2, ::2]), (0, 0), 6
    )
    assert picture_faults(hazy) == ["blurred"]


@pytest.mark.parametrize(
    ("interval", "recent", "expected"),
    [(300, [2] * 9, True), (60, [2] * 9, False), (600, [600] * 9, False), (600, [], False), (300, [2, 300] * 4, False)],
)
def test_a_gap_is_long_for_this_trap(interval, recent, expected):
    assert is_gap(interval, recent) == expected
