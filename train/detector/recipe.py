"""Every setting of a detector's training."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_toml
from pstn.runtime.settings import MAX_SEED
from pstn.train.recipe import Amount, Positive, Recipe

MIN_SIDE = 128
SIDE_MULTIPLE = 32
"""The backbone's coarsest stride, which must divide each side of the network's input."""
_Side = Annotated[int, Meta(ge=MIN_SIDE, le=2048, multiple_of=SIDE_MULTIPLE)]


class DetectorRecipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of a detector and its training. docs/detection.md explains each."""

    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    backbone_options: dict[str, int | float | bool | list[int]] = {}
    weights: str = "pretrained"
    start_from: str | None = None
    width: Annotated[int, Meta(ge=8, le=512)] = 64
    side: _Side | None = None
    threshold: Annotated[float, Meta(gt=0, lt=1)] | None = None

    crop: _Side = 256
    batch: Positive = 8
    epochs: Annotated[int, Meta(ge=1, le=10**5)] = 25
    steps_per_epoch: Positive = 100
    learning_rate: Amount = 2e-3
    seed: Annotated[int, Meta(ge=0, le=MAX_SEED)] = 0
    workers: Annotated[int, Meta(ge=0, le=64)] | None = None

    def as_classifier_recipe(self) -> Recipe:
        """Return the settings that a classifier has too, for the code that serves both."""
        return Recipe(
            backbone=self.backbone, backbone_options=self.backbone_options, weights=self.weights, workers=self.workers
        )


def padded_side(pixels: float) -> int:
    """Round a length up to one that the network takes."""
    return SIDE_MULTIPLE * math.ceil(pixels / SIDE_MULTIPLE)


def load_detector_recipe(source: str | None, **overrides: object) -> DetectorRecipe:
    """Load a TOML file or the defaults, and apply the overrides that are not None."""
    if source is not None and not Path(source).is_file():
        raise PstnError(f"No recipe {source}. For a detector, name a TOML file or leave out --recipe.")
    settings = read_toml(Path(source)) if source else {}
    settings |= {name: value for name, value in overrides.items() if value is not None}
    try:
        return msgspec.convert(settings, DetectorRecipe)
    except msgspec.ValidationError as error:
        raise PstnError(
            f"Recipe {source or 'of the detector'}: {error}. docs/detection.md lists the settings."
        ) from None
