"""How much top-1 a shortcut loses, with an upper bound, from answers to the same views with it and without.

The shortcut is a reduced precision or an early stop.

Counting the views that turn wrong is too coarse: none of 300 still allows a loss of 1 point. But a view is right when
its margin is above 0, and a shortcut moves margins. So the step at 0 is smoothed, and each view near it counts by
how far it moved. This is a paired kernel estimate of the margins' distribution function at 0.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from pstn.runtime.arrays import Floats
from pstn.runtime.bundle.early_stop import SMALLEST_PROBABILITY
from pstn.runtime.bundle.parity import PROOF_CONFIDENCE


@dataclass(frozen=True)
class Top1Loss:
    """A loss of top-1, as a share of the views. A gain is negative."""

    estimate: float
    bound: float
    """The loss is at most this, with `PROOF_CONFIDENCE`."""


def margins(probabilities: Floats, labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the log odds of the true class against its best rival, from N×classes and N."""
    logs = np.log(np.maximum(probabilities.astype(np.float64), SMALLEST_PROBABILITY))
    rows = np.arange(len(labels))
    of_truth = logs[rows, labels]
    logs[rows, labels] = -np.inf
    return np.asarray(of_truth - logs.max(1))


def top1_loss(exact: NDArray[np.float64], reduced: NDArray[np.float64], photos: NDArray[np.int64]) -> Top1Loss:
    """Compare the margins of N views. `photos` numbers their photos from 0, since views of one are not independent."""
    if not np.isfinite(reduced).all():
        return Top1Loss(estimate=1.0, bound=1.0)
    width = _kernel_width(exact)
    by_view = stats.norm.cdf(exact / width) - stats.norm.cdf(reduced / width)
    by_photo = np.bincount(photos, by_view) / np.bincount(photos)
    estimate = float(by_photo.mean())
    allowance = stats.t.ppf(PROOF_CONFIDENCE, len(by_photo) - 1) * stats.sem(by_photo)
    # A shortcut does not improve a model, so a gain is luck and earns no credit.
    return Top1Loss(estimate=estimate, bound=max(estimate, 0.0) + float(allowance))


def _kernel_width(exact: NDArray[np.float64]) -> float:
    """Apply Silverman's rule. The width follows the margins' spread, so a temperature does not change the result."""
    spread = min(exact.std(), stats.iqr(exact, scale="normal"))
    return max(float(0.9 * spread * exact.size**-0.2), 1e-12)
