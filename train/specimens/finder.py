"""Finds the specimen in each photo with a pretrained backbone, and crops the photo where it is small."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pstn.runtime.arrays import Pixels
from pstn.runtime.io.images import fit_square
from pstn.train.data.findings import Finding, Window, cut_window
from pstn.train.data.outlines import Outline
from pstn.train.fitting.precision import mixed_precision
from pstn.train.model.network import Model
from pstn.train.model.specimen_mask import body_weights, fit_specimen_line, neighbourhood, token_places
from pstn.train.specimens.edges import trace_outline
from pstn.train.specimens.heading import fit_head_line, head_angles

logger = logging.getLogger(__name__)

PHOTOS_TO_FIT = 128
_AT_ONCE = 8
_SMALL_SPECIMEN = 0.4
"""A specimen whose box is under this share of the photo's longer side is cropped, and looked for again."""
_MARGIN = 1.7
"""The crop's side over its specimen's box."""
_SMALLEST_CROP = 0.15
"""As a share of the photo's longer side."""


@dataclass(frozen=True)
class TokenLines:
    """Two linear classifiers, or lines, on one backbone's tokens: for the specimen, and for its head."""

    specimen: Tensor
    """C weights and a bias: high for the specimen, and low for its background."""
    head: Tensor | None
    """C weights: high at the head. None if the backbone does not tell head from tail."""

    @classmethod
    def from_stored(cls, stored: dict[str, Any] | None) -> TokenLines | None:
        return cls(**stored) if stored else None


def can_find_specimens(model: Model) -> bool:
    """Say whether a model's backbone is a pretrained DINOv2. A Swin's tokens give ragged outlines, and wrong heads."""
    recipe = model.recipe
    return "dinov2" in recipe.backbone and recipe.weights != "none" and model.backbone.token_layer is not None


@torch.no_grad()
def fit_lines(model: Model, photos: Pixels) -> TokenLines:
    """Fit both lines on up to `PHOTOS_TO_FIT` square photos, N×H×W×3."""
    upside_down = photos[:, ::-1, ::-1]
    tokens = _tokens(model, np.concatenate([photos, upside_down]))
    specimen = fit_specimen_line(tokens)
    head = fit_head_line(tokens, _body_weights(_scores(tokens, specimen)))
    if head is None:
        logger.info("%s does not tell head from tail in these photos.", model.recipe.backbone)
    return TokenLines(specimen, head)


@torch.no_grad()
def find_specimens(model: Model, lines: TokenLines, photos: Sequence[Pixels]) -> list[Finding]:
    """Find the specimen in each photo, H×W×3 of any shape and size."""
    size = model.recipe.input_size
    outlines = _outlines(model, lines, [fit_square(photo, size) for photo in photos])
    findings = [Finding.of(None, outline) for outline in outlines]
    windows = {}
    for index, outline in enumerate(outlines):
        window = _window_around(outline, photos[index].shape) if outline else None
        if window:
            windows[index] = window
    crops = [fit_square(cut_window(photos[index], window), size) for index, window in windows.items()]
    for (index, window), outline in zip(windows.items(), _outlines(model, lines, crops), strict=True):
        if outline:
            findings[index] = Finding.of(window, outline)
    return findings


def _outlines(model: Model, lines: TokenLines, photos: list[Pixels]) -> list[Outline | None]:
    if not photos:
        return []
    tokens = _tokens(model, np.stack(photos))
    scores = _scores(tokens, lines.specimen)
    side = round(scores.shape[1] ** 0.5)
    angles = (
        [None] * len(photos) if lines.head is None else head_angles(tokens, _body_weights(scores), lines.head).tolist()
    )
    maps = scores.reshape(-1, side, side).numpy()
    return [
        trace_outline(photo, score_map, angle) for photo, score_map, angle in zip(photos, maps, angles, strict=True)
    ]


def _window_around(outline: Outline, shape: tuple[int, ...]) -> Window | None:
    """Choose the pixels of a photo of that shape to crop to, or None if its specimen is large enough as it is."""
    height, width = shape[:2]
    points = outline.points()
    longer = max(height, width)
    extent = float(np.ptp(points, axis=0).max()) / 2
    if extent >= _SMALL_SPECIMEN:
        return None
    half = longer * max(_SMALLEST_CROP, _MARGIN * extent) / 2
    x, y = (points.min(0) + points.max(0)) / 2 * longer / 2 + (width / 2, height / 2)
    window = Window(
        left=max(0, round(x - half)),
        top=max(0, round(y - half)),
        right=min(width, round(x + half)),
        bottom=min(height, round(y + half)),
    )
    is_within_photo = window.left < window.right and window.top < window.bottom
    return window if is_within_photo else None


def _tokens(model: Model, photos: Pixels) -> Tensor:
    """Return the tokens N×K×C of photos N×H×W×3, on the CPU."""
    device = model.grid.device
    parts = []
    for batch in torch.tensor(photos).split(_AT_ONCE):
        with mixed_precision(device):
            parts.append(model.backbone.tokens(model.normalize(batch.to(device))).float().cpu())
    return torch.cat(parts)


def _scores(tokens: Tensor, line: Tensor) -> Tensor:
    """Score tokens N×K×C with a line's weights and bias, which gives N×K."""
    return tokens @ line[:-1] + line[-1]


def _body_weights(scores: Tensor) -> Tensor:
    return body_weights(scores, neighbourhood(token_places(scores.shape[1])))
