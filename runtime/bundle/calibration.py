"""What calibration fits: the model that gives a name the probability that it is right."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec
import numpy as np

from pstn.runtime.arrays import Floats
from pstn.runtime.names.ranks import Rank

Clue = Literal["odds", "vote", "novelty", "remoteness", "otherness", "resolution", "shortfall"]
CLUES: tuple[Clue, ...] = ("odds", "vote", "novelty", "remoteness", "otherness", "resolution", "shortfall")
"""What is known of a name and its crop. `classification/clues.py` says what each is."""

UNLISTED_SHARE = 0.44
"""The share of a trap's moths that a model is assumed to lack, as one of 200 species does in Denmark."""
NOT_MOTHS_SHARE = 0.1
"""The share of a trap's detections that are assumed to be no moths."""
UNLISTED_SHARES = (0.05, 0.1, 0.2, 0.3, UNLISTED_SHARE, 0.6, 0.7, 0.8, 0.9)
"""The shares of unlisted moths for which a threshold is fitted."""


class Logistic(msgspec.Struct, frozen=True):
    """Log odds, as a weighted sum of clues."""

    constant: float
    weights: dict[Clue, float] = {}

    def as_row(self) -> list[float]:
        """List the weights in the order of `CLUES`, and then the constant."""
        return [*(self.weights.get(clue, 0.0) for clue in CLUES), self.constant]


class QualityTemperature(msgspec.Struct, frozen=True):
    """A temperature for each crop, which is 1 for a picture as good as the photos and rises from there."""

    per_resolution: float = 0.0
    per_focus: float = 0.0
    sharp: float = 0.0
    """The focus from which a crop counts as sharp."""

    def applied(self, probabilities: Floats, resolution: Floats, focus: Floats) -> Floats:
        """Soften N×classes probabilities by their crops' N resolutions and N focuses."""
        blur = np.maximum(0, self.sharp - focus)
        temperatures = 1 - self.per_resolution * resolution + self.per_focus * blur
        softened = probabilities ** (1 / temperatures[:, None])
        return np.asarray(softened / softened.sum(1, keepdims=True), np.float32)


class NamingModel(msgspec.Struct, frozen=True, kw_only=True):
    """Gives the probability that a rank's likeliest name is right.

    That is P(moth) × (P(listed) × P(right if listed) + P(unlisted) × P(right if unlisted)). The first two factors are
    apart from the others so that a trap's own mixture can move them.
    """

    wanted_precision: float | None = None
    threshold: float | None
    """The probability that a name needs. None if the held-out photos did not support the wanted precision."""
    not_moth: Logistic
    listed: Logistic
    """The odds that a moth's species is one of the classes."""
    limits: dict[Clue, float] = {}
    """Beyond these a clue says no more of `listed`: a picture that the model cannot read is far from every class."""
    right_if_listed: dict[Rank, Logistic]
    """A rank that is not here is never stated."""
    right_if_unlisted: dict[Rank, Logistic] = {}
    reach: float | None = None
    """The novelty within which nearly all cases lay. Nothing is known of a crop beyond it, so no name is right."""
    by_strangers: float = 0.0
    """The share of the held-out photos whose photographer their class had not seen."""
    quality: QualityTemperature = QualityTemperature()
    thresholds: tuple[float, ...] = ()
    """One for each of `UNLISTED_SHARES`. Without them, a trap's mixture is not learned."""
    familiar: float | None = None
    """The strangeness within which nearly all held-out views lie."""


class Calibration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model's temperature and naming model, as a checkpoint, a manifest and a database store them."""

    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    """The graph has applied it already."""
    naming: NamingModel | None = None

    @property
    def is_missing(self) -> bool:
        """True for a model that was never calibrated."""
        return self.naming is None

    @property
    def states_names(self) -> bool:
        return self.naming is not None and self.naming.threshold is not None
