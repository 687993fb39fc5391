"""Fits the naming model and its thresholds, so that the wanted share of stated names is right."""

from __future__ import annotations

import msgspec
import numpy as np
from numpy.typing import NDArray

from pstn.calibration.cases import LISTED, NOT_MOTH, UNLISTED, Cases
from pstn.calibration.logistic import fit_logistic
from pstn.calibration.support import Outcome, Support, precision_bound
from pstn.runtime.bundle.calibration import CLUES, UNLISTED_SHARE, UNLISTED_SHARES, Clue, Logistic, NamingModel
from pstn.runtime.classification.choice import NO_RANK, Judge, Kinds, choose_rank, limits_row, sigmoid
from pstn.runtime.classification.clues import Doubles
from pstn.runtime.classification.mixture import listed_shift
from pstn.runtime.names.ranks import RANKS, SPECIES_LEVEL, Rank

ERRORS_ELSEWHERE = 5.0
"""An unlisted moth in a stranger's photo gets a false genus or family so many times as often as a left-out one."""
_FITTED_TOGETHER: tuple[tuple[Rank, ...], ...] = (SPECIES_LEVEL, ("genus",), ("family",), ("order",))
"""A model has too few aggregates to fit on, and they are mistaken as species are."""
_THRESHOLDS = sigmoid(np.arange(0, 10, 0.05)).tolist()
"""None is below a half, so no name is stated that is more likely wrong than right."""
_DISTANCES: tuple[Clue, ...] = ("novelty", "remoteness")
_LIMIT_QUANTILES = (1.0, 0.75, 0.5, 0.35, 0.2, 0.1)
_WITHIN_REACH = 0.99
"""The share of moths' cases that lie within a naming model's `reach`."""
_NO_EVIDENCE = 20.0
"""Log odds against a kind of which there is no case."""


def fit_naming_model(cases: Cases, wanted: float, by_strangers: float) -> tuple[NamingModel, Support]:
    """Fit the model that states as many names as the cases support at the wanted precision. That may be none."""
    model = _fit_probabilities(cases, by_strangers)
    support = _support(model, cases, wanted, UNLISTED_SHARE)
    model = msgspec.structs.replace(model, wanted_precision=wanted)
    assumed = support.most_names_at(wanted)
    if assumed is None:
        return model, support
    thresholds: list[float] = []
    for unlisted in UNLISTED_SHARES:
        tried = support if unlisted == UNLISTED_SHARE else _support(model, cases, wanted, unlisted)
        outcome = tried.most_names_at(wanted)
        # Names that each have the wanted probability need no further evidence.
        thresholds.append(outcome.threshold if outcome else max([wanted, *thresholds]))
    return msgspec.structs.replace(model, threshold=assumed.threshold, thresholds=tuple(thresholds)), support


def _fit_probabilities(cases: Cases, by_strangers: float) -> NamingModel:
    """Fit a naming model's logistic models, and no threshold yet."""
    weights = cases.weights()
    insects = len(set(cases.insects[cases.is_as_seen]))
    clues = cases.likeliest.clues[:, 0]
    is_other = cases.kinds == NOT_MOTH

    not_moth = Logistic(-_NO_EVIDENCE)
    # A model with a class for flies would otherwise learn that a fly is a moth.
    is_named_as_other_order = cases.likeliest.is_other_order[:, 0] & cases.is_right.any(1)
    rows = is_other | ~is_named_as_other_order
    if weights[is_other].any() and weights[rows & ~is_other].any():
        not_moth = fit_logistic(
            clues[rows], is_other[rows], weights[rows], insects, rising=["otherness"], free=["resolution"]
        )
    listed, limits = _fit_listed(cases, insects)
    name_weights = _name_weights(cases, by_strangers)
    return NamingModel(
        threshold=None,
        not_moth=not_moth,
        listed=listed,
        limits=limits,
        right_if_listed=_fit_ranks(cases, cases.kinds == LISTED, name_weights, insects),
        right_if_unlisted=_fit_ranks(cases, cases.kinds == UNLISTED, name_weights, insects),
        reach=float(np.quantile(clues[~is_other, CLUES.index("novelty")], _WITHIN_REACH, method="higher")),
        by_strangers=by_strangers,
    )


def _fit_listed(cases: Cases, insects: int) -> tuple[Logistic, dict[Clue, float]]:
    """Fit whether a moth is listed, with the limits on its distances that give the least log loss."""
    is_moth = cases.kinds != NOT_MOTH
    clues = cases.likeliest.clues[is_moth, 0]
    weights = cases.weights()[is_moth]
    is_listed = cases.kinds[is_moth] == LISTED
    fits = []
    losses = []
    for quantile in _LIMIT_QUANTILES:
        limits = {name: float(np.quantile(clues[:, CLUES.index(name)], quantile)) for name in _DISTANCES}
        limited = np.minimum(clues, limits_row(limits))
        logistic = fit_logistic(limited, is_listed, weights, insects, falling=_DISTANCES)
        log_odds = limited @ logistic.as_row()
        losses.append(weights @ np.logaddexp(0, np.where(is_listed, -log_odds, log_odds)))
        fits.append((logistic, limits))
    return fits[int(np.argmin(losses))]


def _name_weights(cases: Cases, by_strangers: float) -> Doubles:
    """Give N×R how many times each name counts. A model that has seen one studio must expect more mistakes."""
    is_coarse = ~np.isin(RANKS, SPECIES_LEVEL)
    is_understated = (cases.kinds == UNLISTED)[:, None] & is_coarse & ~cases.is_right
    return np.where(is_understated, ERRORS_ELSEWHERE ** (1 - by_strangers), 1.0)


def _fit_ranks(cases: Cases, rows: NDArray[np.bool_], name_weights: Doubles, insects: int) -> dict[Rank, Logistic]:
    """Fit whether each rank's likeliest name is right, on those rows. A rank at which none is gets no model."""
    weights = cases.shares[:, None] * name_weights
    fitted: dict[Rank, Logistic] = {}
    for ranks in _FITTED_TOGETHER:
        cells = cases.likeliest.is_named & rows[:, None] & np.isin(RANKS, ranks) & (weights > 0)
        if cases.is_right[cells].any():
            logistic = fit_logistic(
                cases.likeliest.clues[cells],
                cases.is_right[cells],
                weights[cells],
                insects,
                rising=["odds", "vote"],
                falling=["novelty", "shortfall"],
            )
            fitted |= dict.fromkeys(ranks, logistic)
    return fitted


def _support(model: NamingModel, cases: Cases, wanted: float, unlisted: float) -> Support:
    """Try each threshold on a trap that has learned that this share of its moths is unlisted."""
    judge = Judge(model)
    assumed = judge.kinds(cases.likeliest)
    kinds = Kinds(assumed.not_moth, assumed.listed + listed_shift(unlisted))
    probabilities = judge.probabilities(cases.likeliest, kinds)
    weights = cases.weights(unlisted)
    name_weights = _name_weights(cases, model.by_strangers)
    highest = probabilities[weights > 0].max()
    thresholds = [threshold for threshold in _THRESHOLDS if threshold <= highest]
    return Support(
        wanted=wanted,
        insects=len(set(cases.insects[cases.is_as_seen])),
        views=int(cases.is_as_seen.sum()),
        outcomes=[_outcome(cases, weights, name_weights, probabilities, threshold) for threshold in thresholds],
    )


def _outcome(
    cases: Cases, weights: Doubles, name_weights: Doubles, probabilities: Doubles, threshold: float
) -> Outcome:
    """Count and judge the names that one threshold lets through."""
    ranks = choose_rank(probabilities, threshold)
    is_stated = ranks != NO_RANK
    is_species = is_stated & (ranks < len(SPECIES_LEVEL))
    is_right = cases.is_right[is_stated, ranks[is_stated]]
    stated_weights = weights[is_stated]
    precision = float(np.average(is_right, weights=stated_weights * name_weights[is_stated, ranks[is_stated]]))
    return Outcome(
        threshold=threshold,
        named=int(is_stated[cases.is_as_seen].sum()),
        species=int(is_species[cases.is_as_seen].sum()),
        precision=precision,
        bound=precision_bound(precision, stated_weights, cases.insects[is_stated]),
    )
