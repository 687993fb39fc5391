"""Fitting when to state a species, a genus or a family, so that the wanted share of stated names is right.

A trap draws species that the model lacks, and validation photos have none. So each validation view counts twice: as it
is, and with its own class taken out of the model, as a moth of an unlisted species would meet it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Outputs
from pstn.runtime.bundle.backoff import Backoff, clues
from pstn.runtime.bundle.novelty import Centres, novelty_at
from pstn.runtime.bundle.taxonomy import RANKS, Lineage, Rank, Tree
from pstn.runtime.errors import PstnError

UNLISTED_SHARE, NOT_MOTHS_SHARE = 0.1, 0.1
"""Of a trap's insects, as fitting assumes."""
_RIDGE = 1e-4
_Mask = NDArray[np.bool_] | bool


class OutOfReachError(PstnError):
    """No threshold gives the wanted precision."""


@dataclass(frozen=True)
class Cases:
    """N crops as the classifier saw them, and what each truly is."""

    probabilities: Floats
    novelty: Floats
    """Infinite for a crop that gets no name in any case."""
    truths: Sequence[Lineage]
    weights: NDArray[np.float64]

    @classmethod
    def of(
        cls, outputs: Outputs, distances: Floats | None, truths: Sequence[Lineage], share: float, lacking: _Mask = False
    ) -> Cases:
        """`lacking` marks, in N×classes, those that are taken out of the model."""
        novelty = np.zeros(len(truths), np.float32)
        if distances is not None:
            novelty = novelty_at(np.where(lacking, np.inf, distances))
        novelty[np.flatnonzero(outputs.get("is_refused", ()))] = np.inf
        floored = np.where(lacking, 1e-30, np.maximum(outputs["probabilities"], 1e-20))
        return cls(floored / floored.sum(1, keepdims=True), novelty, truths, np.full(len(truths), share / len(truths)))

    @classmethod
    def join(cls, parts: Sequence[Cases]) -> Cases:
        return cls(
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate([part.novelty for part in parts]),
            [truth for part in parts for truth in part.truths],
            np.concatenate([part.weights for part in parts]),
        )


def trap_cases(
    views: Outputs,
    labels: NDArray[np.int64],
    not_moths: Outputs | None,
    taxonomy: Sequence[Lineage],
    centres: Centres | None,
) -> Cases:
    """Mix N validation views, the same as unlisted species, and any crops that are no moths."""
    truths, own = [taxonomy[label] for label in labels], np.arange(len(taxonomy)) == labels[:, None]
    distances = centres.distances(views["features"]) if centres else None
    parts = [Cases.of(views, distances, truths, 1 - UNLISTED_SHARE - NOT_MOTHS_SHARE * bool(not_moths))]
    if len(taxonomy) > 2:  # Novelty needs two classes to be left.
        parts.append(Cases.of(views, distances, truths, UNLISTED_SHARE, own))
    if not_moths:
        distances = centres.distances(not_moths["features"]) if centres else None
        nothing = [Lineage()] * len(not_moths["features"])
        parts.append(Cases.of(not_moths, distances, nothing, NOT_MOTHS_SHARE))
    return Cases.join(parts)


def fit_backoff(cases: Cases, taxonomy: Sequence[Lineage], unknown_threshold: float | None, wanted: float) -> Backoff:
    """State as many names as the wanted precision allows, and none that is more likely wrong than right."""
    tree, is_judged = Tree(taxonomy), np.isfinite(cases.novelty)
    is_judged &= cases.novelty <= (np.inf if unknown_threshold is None else unknown_threshold)
    weights: dict[Rank, tuple[float, float, float]] = {}
    log_odds, is_right = np.full((len(RANKS), len(is_judged)), -np.inf), np.zeros((len(RANKS), len(is_judged)), bool)
    for place, rank in enumerate(RANKS):
        names, probabilities = tree.likeliest(cases.probabilities, rank)
        is_right[place] = [name == truth.at(rank) for name, truth in zip(names, cases.truths, strict=True)]
        if (named := is_judged & [name is not None for name in names]).any():
            seen = clues(probabilities[named], cases.novelty[named])
            weights[rank] = _logistic(seen, is_right[place, named], cases.weights[named])
            log_odds[place, named] = (seen * weights[rank]).sum(1)
    best = 0.0
    for least in np.arange(0, 12, 0.05).tolist():
        is_safe = log_odds >= least
        stated = cases.weights * is_safe.any(0)
        if not stated.any():
            break
        precision = float(np.average(is_right[is_safe.argmax(0), np.arange(len(stated))], weights=stated))
        if precision >= wanted:
            return Backoff(wanted, weights, least)
        best = max(best, precision)
    raise OutOfReachError(
        f"On the validation photos at most {best:.1%} of this model's names are right, however few it states. "
        "Lower --wanted-precision, or train on more photos."
    )


def _logistic(seen: Floats, is_right: NDArray[np.bool_], weights: NDArray[np.float64]) -> tuple[float, float, float]:
    """Weighted logistic regression on N×3 clues, of which the last is 1.

    A few validation photos may say that a likelier or a more familiar crop is less safe. Such a clue is left out.
    """
    centre, spread = seen.mean(0) * (1, 1, 0), np.where(seen.std(0) > 1e-6, seen.std(0), 1)
    inputs, targets = torch.from_numpy((seen - centre) / spread).double(), torch.from_numpy(is_right).double()
    slopes, shares = torch.zeros(3, dtype=torch.float64, requires_grad=True), torch.from_numpy(weights / weights.sum())
    optimizer = torch.optim.LBFGS([slopes], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = F.binary_cross_entropy_with_logits(inputs @ slopes, targets, shares, reduction="sum")
        value = value + _RIDGE * slopes.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    of_odds, of_novelty, constant = plain = slopes.detach().numpy() / spread
    if (is_backward := np.array([of_odds < 0, of_novelty > 0, False])).any():
        return _logistic(np.where(is_backward, np.float32(0), seen), is_right, weights)
    return float(of_odds), float(of_novelty), float(constant - plain @ centre)
