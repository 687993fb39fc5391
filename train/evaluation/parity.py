"""The parity gate's question, over whole test sets."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.parity import GEOMETRY_ONLY, INT8_TOP1_LIMIT, LIMITS, PROVEN_TOP1_LOSS, Gaps
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos
from pstn.train.device import best_device
from pstn.train.evaluation.predictors import Predictor
from pstn.train.evaluation.scoring import Answers, answers_of, trial_chunks
from pstn.train.model.eager import Eager

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parity:
    top1_difference: dict[str, float]
    """The bundle's top-1 less PyTorch's, by test set."""
    equal_labels: float
    largest_gap: float
    largest_pose_gap: float
    ties: int
    limit: float | None
    """Of the gap. INT8 has none, and is held to its top-1."""
    fault: str | None


def top1_fault(fall: float) -> str | None:
    if round(fall, 9) > INT8_TOP1_LIMIT:
        return f"top-1 falls by {100 * fall:.1f} points, where the limit is {100 * INT8_TOP1_LIMIT:g}"
    if round(fall, 9) > PROVEN_TOP1_LOSS:
        logger.warning("In INT8, top-1 falls by %.1f points. --precision fastest may choose it.", 100 * fall)
    return None


def eager_twin(path: Path, bundle: Bundle) -> Eager:
    """The checkpoint under the bundle's noise."""
    checkpoint, manifest = Checkpoint.load(path), bundle.manifest
    ours = (checkpoint.classes, checkpoint.model.recipe.input_size, checkpoint.calibration)
    if ours != (manifest.classes, manifest.input_size, manifest.calibration):
        raise PstnError(
            f"{path} and {bundle.path} differ in classes, input size or calibration. "
            "Name the checkpoint that was exported, or export this one."
        )
    checkpoint.model.to(best_device())
    return checkpoint.eager(manifest.samples, manifest.seed)


def compare(
    predictor: Predictor, eager: Eager, photos: Photos, test_sets: Sequence[str], turns: int
) -> tuple[dict[str, Answers], Parity]:
    """The bundle's answers by test set, and how they differ from PyTorch's."""
    answers, differences, equal, gaps, ties = {}, {}, [], [], 0
    for test_set in test_sets:
        ours, theirs = [], []
        for chunk, pixels in trial_chunks(photos, test_set, turns):
            found, expected = predictor.answer(pixels), eager(pixels)
            gap, tied = eager.gaps(pixels, expected, found)
            gaps.append(gap)
            ties += tied
            ours.append(answers_of(chunk, photos, found))
            theirs.append(answers_of(chunk, photos, expected))
        answers[test_set], pytorch = Answers.join(ours), Answers.join(theirs)
        differences[test_set] = answers[test_set].top1() - pytorch.top1()
        equal.append(answers[test_set].named() == pytorch.named())
    worst = Gaps(*np.max([(gap.pose, gap.features, gap.probabilities) for gap in gaps], axis=0).tolist())
    limit, fault = None, worst.fault(LIMITS.get(predictor.precision, GEOMETRY_ONLY))
    if predictor.precision in LIMITS:
        limit = LIMITS[predictor.precision].probabilities
    else:
        fault = fault or top1_fault(-float(np.mean(list(differences.values()))))
    share = float(np.concatenate(equal).mean())
    return answers, Parity(differences, share, worst.probabilities, worst.pose, ties, limit, fault)
