"""The bound on a loss of top-1, against simulated models whose true loss is known."""

import numpy as np
import pytest

from pstn.calibration import top1_loss as bounding
from pstn.calibration.top1_loss import margins
from pstn.runtime.bundle.parity import PROVEN_TOP1_LOSS

TRIALS = 200


def top1_loss(exact, reduced):
    """Compare margins that are photos×views."""
    photos, views = exact.shape
    return bounding.top1_loss(exact.ravel(), reduced.ravel(), np.arange(photos).repeat(views))


def simulated(random, photos, disturb):
    """Both graphs' margins for three views of each photo, from a model that is right 93% of the time."""
    exact = 6 + 3.4 * random.standard_normal((photos, 1)) + 2.1 * random.standard_normal((photos, 3))
    return exact, exact + disturb(random, exact.shape)


def true_loss_and_share_proven(disturb):
    random = np.random.default_rng(0)
    exact, reduced = simulated(random, 300_000, disturb)
    bounds = np.array([top1_loss(*simulated(random, 165, disturb)).bound for _ in range(TRIALS)])
    return (exact > 0).mean() - (reduced > 0).mean(), (bounds <= PROVEN_TOP1_LOSS).mean()


@pytest.mark.parametrize(
    "disturb",
    [
        lambda random, shape: 1.1 * random.standard_normal(shape),
        lambda random, shape: 1.1 * random.standard_normal((shape[0], 1)),
        lambda random, shape: 0.7 * random.standard_t(3, shape),
        lambda random, shape: 0.2 * random.standard_normal(shape) - 0.2,
        lambda random, shape: -30 * (random.random(shape) < 0.008),
    ],
    ids=["noise", "noise by photo", "heavy tails", "drift", "rare and total"],
)
def test_a_loss_just_beyond_the_limit_is_seldom_proven(disturb):
    loss, proven = true_loss_and_share_proven(disturb)
    assert PROVEN_TOP1_LOSS < loss < 2 * PROVEN_TOP1_LOSS
    assert proven < 0.1


def test_slight_rounding_is_proven_on_photos_that_are_too_few_to_count_flips():
    assert true_loss_and_share_proven(lambda random, shape: 0.2 * random.standard_normal(shape))[1] > 0.95


def test_a_model_with_nearly_uniform_answers_gets_the_same_bound():
    exact, reduced = simulated(np.random.default_rng(0), 165, lambda random, shape: random.standard_normal(shape))
    assert top1_loss(exact / 1000, reduced / 1000).bound == pytest.approx(top1_loss(exact, reduced).bound)


def test_a_gain_does_not_lower_the_bound():
    exact, reduced = simulated(np.random.default_rng(0), 165, lambda *_: 0.5)
    loss = top1_loss(exact, reduced)
    assert loss.estimate < 0 < loss.bound


def test_an_answer_that_is_not_finite_is_a_total_loss():
    exact, reduced = simulated(np.random.default_rng(0), 165, lambda *_: 0)
    reduced[0, 0] = np.nan
    assert top1_loss(exact, reduced).bound == 1


def test_a_margin_is_against_the_best_other_class():
    probabilities = np.float32([[0.6, 0.3, 0.1], [0.6, 0.3, 0.1], [1, 0, 0]])
    found = margins(probabilities, np.array([0, 2, 0]))
    assert found[:2] == pytest.approx(np.log([2, 1 / 6]))
    assert 0 < found[2] < np.inf
