"""Divides visits into groups that look alike, so that one name can be given to many at once."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats

LARGEST_GROUP = 120
_FEWEST_TO_DIVIDE = 10
_LEAST_EXPLAINED = 0.1
_EXPLAINED_BY_CHANCE = 1.5
"""A division of N points must explain `_LEAST_EXPLAINED + _EXPLAINED_BY_CHANCE / N` of their variance."""
_POWER_ITERATIONS = 6
_POWER_ITERATION_SAMPLE = 400
_EPSILON = 1e-12


class _Division(NamedTuple):
    """N points in two parts."""

    is_second: NDArray[np.bool_]
    explained: float
    """The share of the points' variance that lies between the two parts."""


def group_lookalikes(embeddings: Floats) -> list[list[int]]:
    """Divide the rows of N×K by bisecting k-means. Like groups follow each other, each with its most typical first."""
    if len(embeddings) == 0:
        return []
    groups = []
    pending = [np.arange(len(embeddings))]
    while pending:
        rows = pending.pop()
        points = embeddings[rows]
        points -= points.mean(0)
        squared_distances = np.einsum("nk,nk->n", points, points)
        division = _bisect(points, squared_distances) if len(rows) >= _FEWEST_TO_DIVIDE else None
        if division and _is_worth_making(division, len(rows)):
            pending += sorted((rows[division.is_second], rows[~division.is_second]), key=len)
        else:
            typical_first = rows[np.argsort(squared_distances, kind="stable")]
            parts = np.array_split(typical_first, math.ceil(len(rows) / LARGEST_GROUP))
            groups += [part.tolist() for part in parts]
    return groups


def _is_worth_making(division: _Division, count: int) -> bool:
    return count > LARGEST_GROUP or division.explained > _LEAST_EXPLAINED + _EXPLAINED_BY_CHANCE / count


def _bisect(points: Floats, squared_distances: Floats) -> _Division | None:
    """Divide centred N×K points in two. Return None if all are the same."""
    direction = _principal_direction(points, start=points[squared_distances.argmax()])
    is_second = _best_cut(points @ direction)
    if not _has_two_parts(is_second):
        return None
    first_mean = points[~is_second].mean(0)
    second_mean = points[is_second].mean(0)
    # One step of k-means: each point goes to the nearer mean.
    midpoint = (second_mean @ second_mean - first_mean @ first_mean) / 2
    is_nearer_second = points @ (second_mean - first_mean) > midpoint
    if _has_two_parts(is_nearer_second):
        is_second = is_nearer_second
    between_parts = -len(points) * (second_mean @ first_mean)  # This holds since the points are centred.
    return _Division(is_second, explained=float(between_parts / (squared_distances.sum() + _EPSILON)))


def _principal_direction(points: Floats, start: Floats) -> Floats:
    """Estimate the unit vector, K, along which centred N×K points spread most, by power iteration."""
    sample = points[:: 1 + len(points) // _POWER_ITERATION_SAMPLE]
    direction = start
    for _ in range(_POWER_ITERATIONS):
        direction = (sample @ direction) @ sample
        direction /= np.linalg.norm(direction) + _EPSILON
    return direction


def _best_cut(values: Floats) -> NDArray[np.bool_]:
    """Mark which of N centred values lie above the cut that explains most of their variance.

    A cut at the mean would halve the middle one of three species.
    """
    ordered = np.sort(values)
    count_below = np.arange(1, len(values))
    count_above = count_below[::-1]
    sum_below = np.cumsum(ordered, dtype=np.float64)[:-1]
    between_parts = sum_below**2 * len(values) / (count_below * count_above)
    is_above: NDArray[np.bool_] = values > ordered[between_parts.argmax()]
    return is_above


def _has_two_parts(is_second: NDArray[np.bool_]) -> bool:
    return bool(is_second.any() and not is_second.all())
