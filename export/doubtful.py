"""Images on which a model is in doubt, for the parity gate and a node's check at start.

A probability near 1 hardly moves however wrong the graph is, and a refitted head gives that to every photo that the
checkpoint carries. Between two photos that the model names differently lies a blend on which it must hesitate.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Pixels, join_outputs
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.parity import LIMITS
from pstn.train.model.eager import Eager

DOUBT = 0.8
"""The model is in doubt where its best class has no more than this probability."""

_WANTED, _MOST_BLENDS = 4, 10
_HALVINGS = 9
"""Any finer step would be lost in rounding to uint8."""


def in_doubt(reference: Reference) -> NDArray[np.bool_]:
    return np.asarray(reference.outputs["probabilities"].max(1) <= DOUBT)


def with_doubtful_images(eager: Eager, reference: Reference) -> Reference:
    """Append blends until the model is in doubt on four images. Those with tied poses do not count.

    A blend on which PyTorch's own answer depends on rounding is taken only if there are too few others, and then
    the steadiest first.
    """
    missing = _WANTED - int((in_doubt(reference) & ~eager.near_ties(reference.images)).sum())
    named = reference.outputs["probabilities"].argmax(1)
    blends: list[tuple[float, Reference]] = []
    for first, image in enumerate(reference.images):
        others = np.flatnonzero(named != named[first])
        steady = sum(moved <= LIMITS["fp32"].probabilities for moved, _ in blends)
        if steady >= missing or len(blends) >= _MOST_BLENDS or not len(others):
            break
        blend = _doubtful_blend(eager, image, named[first], reference.images[others[first % len(others)]])
        if blend and not eager.near_ties(blend.images).any():
            blends.append((float(eager.moved_by_rounding(blend.images)[0]), blend))
    parts = [reference, *(blend for _, blend in sorted(blends, key=lambda pair: pair[0])[:missing])]
    return Reference(np.concatenate([part.images for part in parts]), join_outputs([part.outputs for part in parts]))


def _doubtful_blend(eager: Eager, image: Pixels, named: int, other: Pixels) -> Reference | None:
    """Bisect toward the share of `other` at which the name changes. None if the answer jumps there."""
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        share = (low + high) / 2
        images = np.rint((1 - share) * image + share * other).astype(np.uint8)[None]
        blend = Reference(images, eager(images))
        if in_doubt(blend).all():
            return blend
        low, high = (share, high) if blend.outputs["probabilities"].argmax() == named else (low, share)
    return None
