"""Small frames without a moth, which are quick to draw and to search, for tests of effort and health."""

import numpy as np

from examples.drawn_moths import draw_sheet
from tests.runtime.cards import name_at, save


def bare_sheet(seed):
    return draw_sheet(60, 80, np.random.default_rng(seed))


def save_bare(folder, times, *, is_dark=False):
    """Save a frame at each of the times, which are seconds after `EVENING`."""
    for seconds in times:
        frame = bare_sheet(seconds)
        save(folder / name_at(seconds), frame // 10 if is_dark else frame)
    return folder
