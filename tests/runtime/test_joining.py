"""Joining tracks by their embeddings, which are drawn here so that the right answer is known."""

import numpy as np
import pytest

from pstn.runtime.tracking.joining import Joiner
from pstn.runtime.tracking.likeness import Glimpse

RESTING = list(range(1, 9))
"""The tracks of eight insects that stay throughout, each its own species."""


class Night:
    """An insect is a point, and each view of it lies near that. A track gets a view in its first frame."""

    def __init__(self, seed=0, width=64, noise=0.4, scale=1.0, offset=0.0):
        self.joiner = Joiner()
        self.random = np.random.default_rng(seed)
        self.width, self.noise, self.scale, self.offset = width, noise, scale, offset
        self.insects = {}
        self.begun = set()

    def show(self, seconds, insects=None, size=0.05, model="ours"):
        """`insects` gives by track what each shows, beside the resting ones."""
        shown = {track: track for track in RESTING} | (insects or {})
        glimpses = {}
        for track in shown.keys() - self.begun:
            point = self.insects.setdefault(shown[track], self.random.normal(size=self.width))
            embedding = (point + self.noise * self.random.normal(size=self.width)) * self.scale + self.offset
            glimpses[track] = Glimpse(model, embedding.astype(np.float32), size, is_cut=False)
        self.begun |= shown.keys()
        return self.joiner.advance(seconds, list(shown), glimpses)

    def visits(self, *tracks):
        return [self.joiner.first_track_of(track) for track in tracks]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, 0), (300, 0), (1, 50)])
def test_a_hopping_moth_is_one_visit_and_a_stranger_another_at_any_scale(scale, offset):
    night = Night(scale=scale, offset=offset)
    for seconds, insects in enumerate([{10: "a"}, {11: "a"}, {}, {12: "b"}, {13: "a"}, {14: "b", 15: "a"}]):
        night.show(2 * seconds, insects)
    assert night.visits(10, 11, 12, 13, 14, 15) == [10, 10, 12, 10, 12, 10]
    assert night.visits(*RESTING) == RESTING


@pytest.mark.parametrize(
    ("times", "is_joined"),
    [((0, 2, 30), True), ((0, 2, 31), False), ((0, 150), True), ((0, 151), False), ((0, -5), False)],
    ids=["soon", "too late", "in the next frame", "frames too far apart", "clock set back"],
)
def test_a_return_is_joined_only_if_it_is_soon(times, is_joined):
    night = Night()
    night.show(1000, {10: "a"})
    for seconds in times[1:-1]:
        night.show(1000 + seconds)
    night.show(1000 + times[-1], {11: "a"})
    assert night.visits(11) == [10 if is_joined else 11]


@pytest.mark.parametrize("doubt", [{"size": 0.1}, {"model": "another"}, {"seconds": None}], ids=str)
def test_another_size_another_model_or_an_unknown_time_joins_nothing(doubt):
    night = Night()
    night.show(0, {10: "a"})
    night.show(**{"seconds": 2} | doubt, insects={11: "a"})
    assert not night.joiner.joins


def test_a_stranger_is_not_joined_for_its_size_alone():
    """All are equally unlike, and the resting ones have other sizes, so the two are the likest pair of the night."""
    joiner = Joiner()
    embeddings = np.eye(12, dtype=np.float32)
    resting = {track: Glimpse("ours", embeddings[track], 0.01 * 1.2**track, is_cut=False) for track in RESTING}
    joiner.advance(0, [*RESTING, 10], resting | {10: Glimpse("ours", embeddings[10], 0.1, is_cut=False)})
    joiner.advance(2, [*RESTING, 11], {11: Glimpse("ours", embeddings[11], 0.1, is_cut=False)})
    assert not joiner.joins


def test_look_alikes_that_are_seen_together_stay_two_and_only_one_takes_over_a_visit():
    night = Night()
    night.show(0, {10: "a"})
    night.show(2, {10: "a", 11: "a"})
    night.show(4, {12: "b"})
    night.show(6, {13: "b", 14: "b"})
    assert night.visits(10, 11) == [10, 11]
    assert len(set(night.visits(13, 14))) == 2


def test_the_weakest_join_is_withdrawn_when_the_first_insect_proves_to_be_there_still():
    night = Night(noise=0.2)
    night.show(0, {10: "a"})
    night.insects["like a"] = night.insects["a"] + 0.5 * night.random.normal(size=night.width)
    night.show(2, {11: "like a"})
    night.show(4, {12: "like a"})
    assert night.visits(11, 12) == [10, 10]
    assert night.show(6, {10: "a", 12: "like a"}) == [[11, 12]]
    night.show(8, {10: "a", 13: "like a"})
    assert night.visits(10, 11, 12, 13) == [10, 11, 11, 11]


def test_a_moth_that_hops_away_and_back_to_its_place_is_one_visit():
    night = Night()
    parted = [night.show(2 * step, {track: "a"}) for step, track in enumerate([10, 11, 10, 12, 11])]
    assert (night.visits(11, 12), any(parted)) == ([10, 10], False)


@pytest.mark.parametrize("width", [1, 3, 32, 256])
def test_under_one_in_twenty_strangers_is_joined_where_none_returns(width):
    """Each newcomer takes the place of another that has just left, which is when joining is likeliest."""
    joined = 0
    for seed in range(5):
        night = Night(seed, width)
        for step in range(200):
            night.show(2 * step, {10 + step: 10 + step})
        joined += len(night.joiner.joins)
    assert joined < 5 * 200 / 20


def test_embeddings_that_are_all_the_same_join_nothing():
    night = Night(scale=0)
    for step in range(50):
        night.show(2 * step, {10 + step: "a"})
    assert not night.joiner.joins
