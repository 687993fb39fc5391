"""The methods, test sets and the default precision on offer. This imports no torch, since --help lists them."""

from dataclasses import dataclass
from typing import Literal

Reads = Literal["pixels", "polar", "log-polar", "tokens"]
Form = Literal["matrix", "exponential", "components"]
Posterior = Literal["point", "gauss", "gamma"]


@dataclass(frozen=True)
class Method:
    """How a --method finds a specimen's pose, and how it trains by default."""

    localizer: Literal["none", "regression", "equivariant"]
    reads: Reads = "pixels"
    form: Form = "matrix"
    posterior: Posterior = "point"
    """With `reads` and `form`, this describes a localizer that regresses."""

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
    "stn": Method("regression", reads="pixels", form="matrix"),
    "head-stn": Method("regression", reads="pixels", form="components"),
    "polar": Method("regression", reads="polar", form="matrix"),
    "log-polar": Method("regression", reads="log-polar", form="matrix"),
    "diffeo": Method("regression", reads="pixels", form="exponential"),
    "pstn-gamma": Method("regression", reads="pixels", form="matrix", posterior="gamma"),
    "pstn-gauss": Method("regression", reads="pixels", form="matrix", posterior="gauss"),
    "token-gamma": Method(
        "regression", reads="tokens", form="components", posterior="gamma", alignment_weight=1.0, warm_up_steps=4000
    ),
    "token-gauss": Method(
        "regression", reads="tokens", form="components", posterior="gauss", alignment_weight=1.0, warm_up_steps=4000
    ),
    "equivariant": Method("equivariant", warm_up_steps=1500),
}

TEST_SETS = ("plain", "roto_scaled", "sheared", "degraded", "loose")
END_TO_END = "whole_way"
"""The name of the end-to-end test set in pstn-eval's output."""
ORBIT = 16
"""The number of poses in which a turned test set shows each photo."""

WANTED_PRECISION = 0.97
