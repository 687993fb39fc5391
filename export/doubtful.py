"""Images on which a model is in doubt, for the parity gate and a node's check at start.

A probability near 1 hardly moves however wrong the graph is, and a refitted head gives that to every photo that the
checkpoint carries. Between two photos that the model names differently lies a blend on which it must hesitate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Pixels, join_outputs
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.parity import LIMITS
from pstn.train.model.eager import Eager

DOUBT = 0.8
"""The model is in doubt where its best class has no more than this probability."""

_WANTED_IN_DOUBT = 4
_MOST_BLENDS = 10
_HALVINGS = 9
"""Any finer step would be lost in rounding to uint8."""
_STEADY = LIMITS["fp32"].probabilities / 4
"""The most that rounding may move PyTorch's answer to a blend, for the search to be content with it."""


class GateImages(NamedTuple):
    """The gate's images, with PyTorch's answers."""

    reference: Reference
    """What every graph and every node is held to."""
    for_fp16: Reference
    """Those, and the blends that were passed over. PyTorch's own rounding is nothing beside FP16's."""


class _Blend(NamedTuple):
    reference: Reference
    moved: float
    """How far rounding moves PyTorch's probabilities."""


def in_doubt(reference: Reference) -> NDArray[np.bool_]:
    """Say for each image whether the model is in doubt on it."""
    return np.asarray(reference.outputs["probabilities"].max(1) <= DOUBT)


def with_doubtful_images(eager: Eager, reference: Reference) -> GateImages:
    """Append blends until the model is in doubt on four different images. Those with tied poses do not count.

    PyTorch's own answer moves with rounding, and on some blends by most of FP32's limit. A sound graph would then pass
    here and be refused on the next processor. So the search goes on past such a blend, and the steadiest are taken.
    """
    distinct = reference.select(_first_of_each(reference.images))
    already_counts = in_doubt(distinct) & ~eager.near_ties(distinct.images)
    missing = _WANTED_IN_DOUBT - int(already_counts.sum())
    named = distinct.outputs["probabilities"].argmax(1)
    blends: list[_Blend] = []
    for first, image in enumerate(distinct.images):
        others = np.flatnonzero(named != named[first])
        steady = sum(blend.moved <= _STEADY for blend in blends)
        if steady >= missing or len(blends) >= _MOST_BLENDS or len(others) == 0:
            break
        second = others[first % len(others)]
        found = _doubtful_blend(eager, image, named[first], distinct.images[second])
        if found is None or any(np.array_equal(found.images, blend.reference.images) for blend in blends):
            continue
        if not eager.near_ties(found.images).any():
            blends.append(_Blend(found, moved=float(eager.moved_by_rounding(found.images)[0])))
    blends.sort(key=lambda blend: blend.moved)
    taken = [blend.reference for blend in blends[:missing]]
    spare = [blend.reference for blend in blends[missing:] if blend.moved <= LIMITS["fp32"].probabilities]
    return GateImages(reference=_joined([reference, *taken]), for_fp16=_joined([reference, *taken, *spare]))


def _first_of_each(images: Pixels) -> list[int]:
    """List the rows that repeat no earlier image. A small data set fills the gate's batches with repeats."""
    rows: dict[bytes, int] = {}
    for row, image in enumerate(images):
        rows.setdefault(image.tobytes(), row)
    return list(rows.values())


def _joined(parts: list[Reference]) -> Reference:
    images = np.concatenate([part.images for part in parts])
    return Reference(images, join_outputs([part.outputs for part in parts]))


def _doubtful_blend(eager: Eager, image: Pixels, named: int, other: Pixels) -> Reference | None:
    """Bisect toward the share of `other` at which the name changes. None if the answer jumps there."""
    low = 0.0
    high = 1.0
    for _ in range(_HALVINGS):
        share = (low + high) / 2
        images = np.rint((1 - share) * image + share * other).astype(np.uint8)[None]
        blend = Reference(images, eager(images))
        if in_doubt(blend).all():
            return blend
        if blend.outputs["probabilities"].argmax() == named:
            low = share
        else:
            high = share
    return None
