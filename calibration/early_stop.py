"""Fits the lead from which a crop's first sample is answer enough, so that a node spares the others."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np

from pstn.calibration.scores import Scores
from pstn.calibration.top1_loss import Top1Loss, margins, top1_loss
from pstn.runtime.bundle.parity import PROOF_CONFIDENCE, PROVEN_TOP1_LOSS

logger = logging.getLogger(__name__)

FEWEST_INSECTS = 300
"""A first sample that is sure and wrong is rare, and fewer held-out insects could well show none."""
ALLOWED_LOSS = PROVEN_TOP1_LOSS / 2
"""The most top-1 that stopping may lose. A reduced precision may lose more on top of it."""
_MOST_WORK = 0.75
"""As a share of running all samples. A smaller gain is not worth a second graph in a node's memory."""
_STOPPING_SHARES = np.arange(1, 101) / 100


@dataclass(frozen=True)
class EarlyStopFit:
    """A lead, and what stopping at it does to the held-out views."""

    lead: float
    stopping_share: float
    samples: int
    loss: Top1Loss

    @property
    def mean_passes(self) -> float:
        """The backbone's passes for a view. One that does not stop has its first sample run twice."""
        return 1 + self.samples * (1 - self.stopping_share)

    def log(self) -> None:
        logger.info(
            "%.0f%% of the held-out views stop after one of %d samples, so a view takes %.1f on average. "
            "That loses %.2f points of top-1, and at most %.2f with %.0f%% confidence.",
            100 * self.stopping_share,
            self.samples,
            self.mean_passes,
            100 * self.loss.estimate,
            100 * self.loss.bound,
            100 * PROOF_CONFIDENCE,
        )


def fit_early_stop(scores: Scores) -> EarlyStopFit | None:
    """Lower the lead for as long as the loss of top-1 stays proven. Return None where no stop is worth having.

    The search ends at the first lead that fails, so that trying many does not let one pass by luck.
    """
    samples = scores.logits.shape[1]
    listed = scores.select(scores.has_own_class())
    if samples == 1 or len(set(listed.views.insects)) < FEWEST_INSECTS:
        return None
    with_all = listed.answers()
    exact = margins(with_all.probabilities, with_all.labels)
    with_first = margins(listed.stopping_at(0.0).answers().probabilities, with_all.labels)
    first_leads = listed.first_leads()

    best = None
    for lead in np.quantile(first_leads, 1 - _STOPPING_SHARES).tolist():
        stops = first_leads >= lead
        loss = top1_loss(exact, np.where(stops, with_first, exact), with_all.photos)
        if loss.bound > ALLOWED_LOSS:
            break
        best = EarlyStopFit(lead=lead, stopping_share=float(stops.mean()), samples=samples, loss=loss)
    if best is None or best.mean_passes > _MOST_WORK * samples:
        return None
    return best
