"""Dividing visits into groups that look alike, so that one name can be given to many at once."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats

LARGEST_GROUP = 120
_FEWEST_TO_DIVIDE = 10
_EXPLAINED, _BY_CHANCE = 0.1, 1.5
"""A division must explain `_EXPLAINED + _BY_CHANCE / count` of the spread. The second term is what chance gives."""
_SAMPLE, _ROUNDS = 400, 6

_Rows = NDArray[np.intp]


def group_lookalikes(embeddings: Floats) -> list[list[int]]:
    """Divide the rows of N×K by bisecting k-means. Like groups follow each other, each with its most typical first."""
    return [rows.tolist() for rows in _groups(embeddings, np.arange(len(embeddings)))] if len(embeddings) else []


def _groups(embeddings: Floats, every: _Rows) -> Iterator[_Rows]:
    waiting = [every]
    while waiting:
        points = embeddings[rows := waiting.pop()]
        points -= points.mean(0)
        lengths = np.einsum("nk,nk->n", points, points)
        is_far, explained = _bisect(points, lengths) if len(rows) >= _FEWEST_TO_DIVIDE else (None, 0.0)
        if is_far is not None and (len(rows) > LARGEST_GROUP or explained > _EXPLAINED + _BY_CHANCE / len(rows)):
            waiting += sorted((rows[is_far], rows[~is_far]), key=len)
        else:
            ordered = rows[np.argsort(lengths, kind="stable")]
            yield from np.array_split(ordered, -(-len(rows) // LARGEST_GROUP))


def _bisect(points: Floats, lengths: Floats) -> tuple[NDArray[np.bool_] | None, float]:
    """Divide centred N×K in two, and give the share of their spread that this explains. None if all are the same."""
    some, direction = points[:: 1 + len(points) // _SAMPLE], points[lengths.argmax()]
    for _ in range(_ROUNDS):  # Toward the direction of most spread.
        direction = (some @ direction) @ some
        direction /= np.linalg.norm(direction) + 1e-12
    # The best cut along it. A cut at the mean would halve the middle one of three species.
    order = np.argsort(along := points @ direction)
    before = np.arange(1, len(points))
    gains = np.cumsum(along[order], dtype=np.float64)[:-1] ** 2 * len(points) / (before * before[::-1])
    is_far = along > along[order[gains.argmax()]]
    if is_far.all() or not is_far.any():
        return None, 0.0
    far, near = points[is_far].mean(0), points[~is_far].mean(0)
    nearer = points @ (far - near) > (far @ far - near @ near) / 2
    is_far = nearer if nearer.any() and not nearer.all() else is_far
    return is_far, float(-len(points) * (far @ near) / (lengths.sum() + 1e-12))
