"""The methods and test sets on offer. This imports no torch, since --help lists them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Method:
    localizer: Literal["none", "token-gauss", "equivariant"]
    random_poses: bool = True
    """Whether training photos are shown in random poses."""

    warm_up_steps: int = 0
    """Where not 0, the localizer learns in its warm-up alone, and this is the default length of that."""

    @property
    def takes_samples(self) -> bool:
        return self.localizer != "none"


METHODS = {
    "vanilla": Method("none", random_poses=False),
    "augmented": Method("none"),
    "token-gauss": Method("token-gauss"),
    "equivariant": Method("equivariant", warm_up_steps=1500),
}

TEST_SETS = ("plain", "roto_scaled", "sheared", "degraded", "loose")
ORBIT = 16
"""Poses in which a turned test set shows each photo."""
