"""Fitting a calibration to a model's answers: the temperature, the threshold for "unknown", and the backoff."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pstn.calibration.backoff import OutOfReachError, fit_backoff, trap_cases
from pstn.calibration.moths import with_boundary
from pstn.calibration.temperature import HIGHEST, LOWEST, at_temperature, fit_softening, fit_temperature
from pstn.calibration.views import CLEAR_SIDE, Views
from pstn.runtime.bundle.manifest import Calibration
from pstn.runtime.classification.quality import is_speck, resolution_of
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import KEEP, KEEP_WITH_RANKS, WANTED_PRECISION

logger = logging.getLogger(__name__)

Shown = dict[str, Views]
"""Held-out views by kind. `clear` is always there, and `poor`, `at_trap` and `not_moths` may be."""


@dataclass(frozen=True)
class Aim:
    """What the user asked for. None is the default."""

    keep: float | None
    wanted_precision: float | None

    @property
    def has_ranks(self) -> bool:
        return self.keep is None or self.wanted_precision is not None


def fit_calibration(checkpoint: Checkpoint, shown: Shown, aim: Aim) -> Checkpoint:
    temperature = fit_temperature(clear := shown["clear"].answers)
    losses = (clear.log_loss(), at_temperature(clear, temperature).log_loss())
    logger.info("Log loss on %d validation views: %.3f, then %.3f.", len(clear.labels), *losses)
    if not LOWEST < temperature < HIGHEST:
        logger.warning("The temperature is at the end of its range. More validation photos would fit it better.")
    if aim.has_ranks:
        try:
            return _with_ranks(checkpoint, shown, aim, temperature)
        except OutOfReachError as error:
            if aim.wanted_precision:
                raise PstnError(f"{error} The checkpoint is unchanged.") from None
            logger.warning(
                "%s Until then it states species alone, as with --keep %g, and some will be false.", error, KEEP
            )
    threshold = _threshold(checkpoint, _joined(shown, "clear", "poor"), keep := aim.keep or KEEP)
    return replace(checkpoint, calibration=Calibration(temperature, threshold, keep), moths=None)


def knows_traps(checkpoint: Checkpoint) -> bool:
    recipe = checkpoint.model.recipe
    return bool(recipe.trap_views) and recipe.parts.random_poses


def _with_ranks(checkpoint: Checkpoint, shown: Shown, aim: Aim, temperature: float) -> Checkpoint:
    """Fit what tells moths from other things, then the softening, and then the backoff."""
    views, others = _joined(shown, "clear", "poor", "at_trap"), shown.get("not_moths")
    size, moths = checkpoint.model.recipe.input_size, checkpoint.moths
    keep = aim.keep or (KEEP_WITH_RANKS if knows_traps(checkpoint) else KEEP)
    threshold = _threshold(checkpoint, views, keep)
    if moths:
        is_clear = views.answers.resolution >= resolution_of(min(CLEAR_SIDE, size), size)
        moths = with_boundary(
            moths,
            views.features[is_clear | ~is_clear.any()],
            others.features if others else None,
            knows_traps=knows_traps(checkpoint),
        )
    softening = fit_softening(at_temperature(views.answers, temperature))

    def judged(some: Views) -> dict[str, NDArray[Any]]:
        answers = at_temperature(some.answers, temperature)
        is_refused = is_speck(answers.resolution) | (moths.oddness(some.features) > 1 if moths else False)
        probabilities = softening.applied(answers.probabilities, answers.resolution, answers.focus)
        return {"probabilities": probabilities, "features": some.features, "is_refused": is_refused}

    cases = trap_cases(
        judged(views), views.answers.labels, judged(others) if others else None, checkpoint.taxonomy, checkpoint.centres
    )
    backoff = fit_backoff(cases, checkpoint.taxonomy, threshold, aim.wanted_precision or WANTED_PRECISION)
    return replace(checkpoint, calibration=Calibration(temperature, threshold, keep, backoff, softening), moths=moths)


def _joined(shown: Shown, *kinds: str) -> Views:
    return reduce(add, (shown[kind] for kind in kinds if kind in shown))


def _threshold(checkpoint: Checkpoint, views: Views, keep: float) -> float | None:
    return float(np.quantile(views.answers.novelty, keep, method="higher")) if checkpoint.centres else None
