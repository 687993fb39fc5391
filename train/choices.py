"""The methods and test sets on offer. This imports no torch, since --help lists them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Method:
    localizer: Literal["none", "token-gauss"]
    random_poses: bool = True
    """Whether training photos are shown in random poses."""

    @property
    def takes_samples(self) -> bool:
        return self.localizer != "none"


METHODS = {
    "vanilla": Method("none", random_poses=False),
    "augmented": Method("none"),
    "token-gauss": Method("token-gauss"),
}

TEST_SETS = ("plain", "roto_scaled", "sheared")
ORBIT = 16
"""Poses in which a turned test set shows each photo."""
