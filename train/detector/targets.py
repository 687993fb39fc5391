"""What the network should answer for a scene, and the loss that measures how far it is from that."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pstn.runtime.detection.learned.decoding import STRIDE
from pstn.train.detector.scene import Scene

_SPREAD, _LEAST_SPREAD = 1 / 7, 0.45
"""Of the bump at an insect's centre: as a share of its box, and in cells."""
_REGRESSED = 0.2
"""Where the bump is higher than this, a cell learns the insect's extents."""
_EXTENT_WEIGHTS = (2.0, 2.0, 1.0, 1.0)


class Example(NamedTuple):
    """One scene with its targets, or a batch of them with N in front."""

    pixels: Tensor
    """H×W×3, uint8"""
    scores: Tensor
    """h×w"""
    score_weights: Tensor
    extents: Tensor
    """4×h×w"""
    extent_weights: Tensor
    """h×w, summing to 1 over each insect."""


def as_example(scene: Scene) -> Example:
    rows, columns = (side // STRIDE for side in scene.pixels.shape[:2])
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float32) + 0.5
    scores, score_weights = np.zeros((rows, columns), np.float32), np.ones((rows, columns), np.float32)
    extents, extent_weights = np.zeros((4, rows, columns), np.float32), np.zeros_like(scores)
    for left, top, right, bottom in (scene.unsure / STRIDE).clip(0):
        score_weights[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = 0
    for box in scene.insects[:, :, None, None] / STRIDE:
        size = box[2:] - box[:2]
        offset = (box[:2] + box[2:]) / 2 - cells
        distance = np.square(offset / np.maximum(_SPREAD * size, _LEAST_SPREAD)).sum(0)
        # The nearest cell gets 1, wherever within it the centre lies.
        bump = np.exp((distance.min() - distance) / 2)
        is_own = bump > np.maximum(scores, 0.05)
        # A large insect has many cells, which should not outweigh a small one's few.
        scores[is_own], score_weights[is_own] = bump[is_own], min(1, 3 / bump.sum()) ** 0.5
        is_own &= bump > _REGRESSED
        extents[:2, is_own], extents[2:, is_own] = (offset / size)[:, is_own], np.log(size[:, 0])
        extent_weights[is_own] = bump[is_own] / bump[is_own].sum()
    return Example(*map(torch.from_numpy, (scene.pixels, scores, score_weights, extents, extent_weights)))


def detection_loss(maps: Tensor, batch: Example) -> Tensor:
    """Quality focal loss on the logits of N×5×h×w and L1 on its extents, for each insect."""
    logits, extents = maps[:, 0].float(), maps[:, 1:].float()
    entropy = F.binary_cross_entropy_with_logits(logits, batch.scores, reduction="none")
    centres = (batch.score_weights * (logits.sigmoid() - batch.scores).square() * entropy).sum()
    errors = F.smooth_l1_loss(extents, batch.extents, reduction="none", beta=0.03)
    sides = (batch.extent_weights[:, None] * errors * errors.new_tensor(_EXTENT_WEIGHTS)[:, None, None]).sum()
    return (2 * centres + sides) / batch.extent_weights.sum().clamp(min=len(maps))
