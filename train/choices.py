"""The methods, test sets and the default precision on offer. This imports no torch, since --help lists them."""

from dataclasses import dataclass
from typing import Literal

Reads = Literal["pixels", "polar", "log-polar", "tokens"]
Form = Literal["matrix", "exponential", "components"]
Spread = Literal["point", "gauss", "gamma"]


@dataclass(frozen=True)
class Method:
    localizer: Literal["none", "regression", "equivariant"]
    reads: Reads = "pixels"
    form: Form = "matrix"
    posterior: Spread = "point"
    """These three compose a localizer that regresses."""

    alignment_weight: float = 0.0
    random_poses: bool = True
    """Whether training photos are shown in random poses."""

    warm_up_steps: int = 0
    """The default length of the localizer's warm-up."""

    @property
    def canonicalizes(self) -> bool:
        return self.localizer != "none"

    @property
    def takes_samples(self) -> bool:
        return self.localizer == "equivariant" or self.posterior != "point"


METHODS = {
    "vanilla": Method("none", random_poses=False),
    "augmented": Method("none"),
    "stn": Method("regression", "pixels", "matrix"),
    "head-stn": Method("regression", "pixels", "components"),
    "polar": Method("regression", "polar", "matrix"),
    "log-polar": Method("regression", "log-polar", "matrix"),
    "diffeo": Method("regression", "pixels", "exponential"),
    "pstn-gamma": Method("regression", "pixels", "matrix", "gamma"),
    "pstn-gauss": Method("regression", "pixels", "matrix", "gauss"),
    "token-gamma": Method("regression", "tokens", "components", "gamma", alignment_weight=1.0, warm_up_steps=4000),
    "token-gauss": Method("regression", "tokens", "components", "gauss", alignment_weight=1.0, warm_up_steps=4000),
    "equivariant": Method("equivariant", warm_up_steps=1500),
}

TEST_SETS = ("plain", "roto_scaled", "sheared", "degraded", "loose")
ORBIT = 16
"""Poses in which a turned test set shows each photo."""

WANTED_PRECISION = 0.97
