"""Drawn nights with crossing, touching and vanishing moths. The tracker's settings were chosen on seeds from 100."""

import pytest

from benchmarks.counting import NIGHTS, followed, score


@pytest.mark.parametrize("interval", NIGHTS)
def test_visits_are_told_apart_and_counted(equivariant_bundle, interval):
    result = score(followed(equivariant_bundle, interval, seed) for seed in range(5))
    assert result.counted == pytest.approx(result.drawn, rel=0.03)
    if interval <= 60:
        assert result.idf1 >= 0.95
