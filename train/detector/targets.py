"""What the network should answer for a scene, and the loss that measures how far it is from that.

A map has h×w cells, each of STRIDE×STRIDE pixels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pstn.runtime.detection.learned.decoding import STRIDE
from pstn.train.detector.scene import Scene

_BUMP_SPREAD_SHARE = 1 / 7
"""The spread of the Gaussian bump at an insect's centre, as a share of its box."""
_MIN_BUMP_SPREAD_CELLS = 0.45
_MIN_BUMP_FOR_SCORE = 0.05
_MIN_BUMP_FOR_EXTENTS = 0.2
"""Where the bump is higher than this, a cell learns the insect's extents."""
_FULL_WEIGHT_CELLS = 3
"""A bump that sums to more is weighted down, so that a large insect's many cells do not outweigh a small one's few."""
_CENTRE_LOSS_WEIGHT = 2
_EXTENT_LOSS_WEIGHTS = (2.0, 2.0, 1.0, 1.0)
_SMOOTH_L1_BETA = 0.03


class DetectorExample(NamedTuple):
    """One scene with its targets, or a batch of them with N in front."""

    pixels: Tensor
    """H×W×3, uint8"""
    scores: Tensor
    """h×w, with 1 at each insect's centre."""
    score_weights: Tensor
    """h×w, with 0 where the scene is unsure."""
    extents: Tensor
    """4×h×w: the x and y offset of the centre as shares of the box, and the log of its width and height in cells."""
    extent_weights: Tensor
    """h×w, summing to 1 over each insect."""

    def to(self, device: torch.device) -> DetectorExample:
        return DetectorExample._make(tensor.to(device) for tensor in self)


def as_example(scene: Scene) -> DetectorExample:
    """Compute the targets for a scene."""
    height, width = scene.pixels.shape[:2]
    rows = height // STRIDE
    columns = width // STRIDE
    cell_centres = np.stack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float32) + 0.5  # 2×h×w
    scores = np.zeros((rows, columns), np.float32)
    score_weights = np.ones((rows, columns), np.float32)
    extents = np.zeros((4, rows, columns), np.float32)
    extent_weights = np.zeros((rows, columns), np.float32)
    for left, top, right, bottom in (scene.unsure / STRIDE).clip(0):
        score_weights[math.floor(top) : math.ceil(bottom), math.floor(left) : math.ceil(right)] = 0
    for corners in scene.insects[:, :, None, None] / STRIDE:
        size = corners[2:] - corners[:2]  # 2×1×1
        centre = (corners[:2] + corners[2:]) / 2
        offset = centre - cell_centres
        spread = np.maximum(_BUMP_SPREAD_SHARE * size, _MIN_BUMP_SPREAD_CELLS)
        squared_distance = np.square(offset / spread).sum(axis=0)
        # The nearest cell gets 1, wherever within it the centre lies.
        bump = np.exp((squared_distance.min() - squared_distance) / 2)
        is_own = bump > np.maximum(scores, _MIN_BUMP_FOR_SCORE)
        scores[is_own] = bump[is_own]
        score_weights[is_own] = min(1, _FULL_WEIGHT_CELLS / bump.sum()) ** 0.5
        learns_extents = is_own & (bump > _MIN_BUMP_FOR_EXTENTS)
        extents[:2, learns_extents] = (offset / size)[:, learns_extents]
        extents[2:, learns_extents] = np.log(size[:, 0])
        extent_weights[learns_extents] = bump[learns_extents] / bump[learns_extents].sum()
    return DetectorExample(
        pixels=torch.from_numpy(scene.pixels),
        scores=torch.from_numpy(scores),
        score_weights=torch.from_numpy(score_weights),
        extents=torch.from_numpy(extents),
        extent_weights=torch.from_numpy(extent_weights),
    )


def detection_loss(maps: Tensor, batch: DetectorExample) -> Tensor:
    """Return the loss per insect of N×5×h×w: quality focal loss on the logits, and smooth L1 on the extents."""
    logits = maps[:, 0].float()
    extents = maps[:, 1:].float()
    cross_entropy = F.binary_cross_entropy_with_logits(logits, batch.scores, reduction="none")
    focus = (logits.sigmoid() - batch.scores).square()
    centre_loss = (batch.score_weights * focus * cross_entropy).sum()
    errors = F.smooth_l1_loss(extents, batch.extents, reduction="none", beta=_SMOOTH_L1_BETA)
    channel_weights = errors.new_tensor(_EXTENT_LOSS_WEIGHTS)[:, None, None]
    extent_loss = (batch.extent_weights[:, None] * errors * channel_weights).sum()
    insect_count = batch.extent_weights.sum().clamp(min=len(maps))
    return (_CENTRE_LOSS_WEIGHT * centre_loss + extent_loss) / insect_count
