"""Reads a stored calibration. One with several thresholds becomes a naming model that gives the same answers."""

from __future__ import annotations

import math
from typing import Any

import msgspec

from pstn.runtime.bundle.calibration import Calibration, Logistic, NamingModel, QualityTemperature
from pstn.runtime.names.ranks import RANKS, Rank

_STEEP = 1e9
"""The slope at which a logistic model is a threshold."""
_CERTAIN_LOG_ODDS = 100.0
_ANY_PROBABILITY = 1e-6


class _Backoff(msgspec.Struct):
    wanted_precision: float
    weights: dict[Rank, tuple[float, float, float]]
    """The weight of a name's log odds, the weight of its crop's novelty, and a constant."""
    least_log_odds: float


class _Thresholds(msgspec.Struct):
    """The calibration of a checkpoint up to format 6, and of a bundle or a database up to format 4."""

    temperature: float = 1.0
    unknown_threshold: float | None = None
    backoff: _Backoff | None = None
    softening: QualityTemperature | None = None


def with_present_calibration(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the `calibration` among the plain values of a checkpoint, a manifest or a database's model."""
    calibration = stored.get("calibration")
    if not isinstance(calibration, dict) or "naming" in calibration:
        return stored
    old = msgspec.convert(calibration, _Thresholds)
    present = Calibration(temperature=old.temperature, naming=_naming_model(old))
    return stored | {"calibration": msgspec.to_builtins(present)}


def _naming_model(old: _Thresholds) -> NamingModel | None:
    if old.unknown_threshold is None and old.backoff is None:
        return None
    threshold: float | None = _ANY_PROBABILITY
    right = dict.fromkeys(RANKS, Logistic(0.0, {"odds": 1.0}))
    if old.backoff:
        threshold = 1 / (1 + math.exp(-old.backoff.least_log_odds)) if old.backoff.weights else None
        right = {
            rank: Logistic(constant, {"odds": of_odds, "novelty": of_novelty})
            for rank, (of_odds, of_novelty, constant) in old.backoff.weights.items()
        }
    return NamingModel(
        wanted_precision=old.backoff.wanted_precision if old.backoff else None,
        threshold=threshold,
        not_moth=Logistic(-_STEEP, {"otherness": _STEEP}),
        listed=Logistic(_CERTAIN_LOG_ODDS, {"shortfall": -_STEEP * _STEEP}),  # A speck was never named.
        reach=old.unknown_threshold,
        right_if_listed=right,
        quality=old.softening or QualityTemperature(),
    )
