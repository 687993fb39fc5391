"""How high a precision some held-out photos support, allowing for how few they are."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from pstn.runtime.bundle.calibration import UNLISTED_SHARE

CONFIDENCE = 0.95
LOWEST_PRECISION = 0.5


@dataclass(frozen=True)
class Outcome:
    """What one threshold does to the held-out views."""

    threshold: float
    named: int
    """How many views of moths get a name at any rank."""
    species: int
    """How many get a species."""
    precision: float
    """The share of right names in a trap's mixture of listed species, unlisted ones and other things."""
    bound: float
    """The precision that this supports."""


@dataclass(frozen=True)
class Support:
    """The evidence for a wanted precision."""

    wanted: float
    insects: int
    views: int
    outcomes: list[Outcome]
    """From the threshold that states the most names to the one that states the fewest."""

    def most_names_at(self, precision: float) -> Outcome | None:
        """Find the outcome with the most names that supports a precision."""
        return next((outcome for outcome in self.outcomes if outcome.bound >= precision), None)

    @property
    def is_reached(self) -> bool:
        return self.most_names_at(self.wanted) is not None

    def within_reach(self) -> float:
        """Give the highest precision that is supported, rounded down to a hundredth."""
        highest = max((outcome.bound for outcome in self.outcomes), default=0)
        return math.floor(100 * highest) / 100

    def describe(self, command: str) -> str:
        """Say what is claimed and on what counts, or else what is within reach by `command`, and what would help."""
        evidence = f"{self.views} views of {self.insects} held-out insects"
        if outcome := self.most_names_at(self.wanted):
            return (
                f"states names for a precision of {self.wanted:g}. Of {evidence}, {outcome.named} get a name and "
                f"{outcome.species} a species. Where {UNLISTED_SHARE:.0%} of moths are of unlisted species, "
                f"{outcome.precision:.1%} of names should be right, which supports {outcome.bound:.1%}."
            )
        reach = self.within_reach()
        outcome = self.most_names_at(reach)
        if outcome and reach >= LOWEST_PRECISION:
            offer = (
                f"Within reach is {reach:g}, at which {outcome.named} of those views get a name: "
                f"{command} --wanted-precision {reach:g}"
            )
        else:
            offer = f"Not even {LOWEST_PRECISION:g} is within reach."
        return (
            f"states no name, and gives only candidates: {evidence} do not support a precision of {self.wanted:g}. "
            f"{self._what_would_help()} {offer}"
        )

    def _what_would_help(self) -> str:
        needed = math.ceil(math.log(1 - CONFIDENCE) / math.log(self.wanted))
        if self.insects < needed:
            return f"Even without a mistake that takes {needed}, so add photos."
        return "More photos of each species would help, as would a --taxonomy with families, or joining look-alikes."


def precision_bound(precision: float, weights: NDArray[np.float64], insects: NDArray[np.int64]) -> float:
    """Give the one-sided Clopper-Pearson bound on the precision of N names, each with a weight and its insect's number.

    Views of one insect err together, so an insect counts as one trial. Where the insects' weights differ, they count
    as fewer trials: Kish's effective sample size.
    """
    by_insect = np.bincount(insects, weights)
    trials = by_insect.sum() ** 2 / np.square(by_insect).sum()
    right = trials * precision
    if right == 0:
        return 0.0
    return float(stats.beta.ppf(1 - CONFIDENCE, right, trials - right + 1))
