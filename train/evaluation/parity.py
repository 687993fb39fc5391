"""Compares a bundle's answers with its checkpoint's over whole test sets, by the parity gate's limits."""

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
    """How a bundle's answers differ from PyTorch's. The fields are the JSON keys under `against`."""

    top1_difference: dict[str, float]
    """The bundle's top-1 less PyTorch's, by test set."""
    equal_labels: float
    largest_gap: float
    largest_pose_gap: float
    ties: int
    limit: float | None
    """The limit on `largest_gap`. INT8 has none, and is held to its top-1."""
    fault: str | None


def top1_fault(fall: float) -> str | None:
    """Describe a fall in top-1 that is beyond INT8's limit. A smaller one gives None, and perhaps a warning."""
    if round(fall, 9) > INT8_TOP1_LIMIT:
        return f"top-1 falls by {100 * fall:.1f} points, where the limit is {100 * INT8_TOP1_LIMIT:g}"
    if round(fall, 9) > PROVEN_TOP1_LOSS:
        logger.warning("In INT8, top-1 falls by %.1f points. --precision fastest may choose it.", 100 * fall)
    return None


def load_exported_checkpoint(path: Path, bundle: Bundle) -> Eager:
    """Load the checkpoint that a bundle was exported from, under the bundle's noise."""
    checkpoint = Checkpoint.load(path)
    manifest = bundle.manifest
    has_same_shape = (
        checkpoint.classes == manifest.classes and checkpoint.model.recipe.input_size == manifest.input_size
    )
    # Export calibrates again for other samples, so a bundle's own source may have another calibration.
    is_its_source = manifest.provenance.get("checkpoint_sha256") == checkpoint.sha256
    if not has_same_shape or not (is_its_source or checkpoint.calibration == manifest.calibration):
        raise PstnError(
            f"{path} and {bundle.path} differ in classes, input size or calibration. "
            "Name the checkpoint that was exported, or export this one."
        )
    checkpoint.model.to(best_device())
    return checkpoint.eager_as_exported(manifest)


def compare(
    predictor: Predictor, eager: Eager, photos: Photos, test_sets: Sequence[str], turns: int
) -> tuple[dict[str, Answers], Parity]:
    """Return the bundle's answers by test set, and how they differ from PyTorch's."""
    answers = {}
    differences = {}
    are_labels_equal = []
    gaps = []
    ties = 0
    for test_set in test_sets:
        bundle_parts = []
        pytorch_parts = []
        for chunk, pixels in trial_chunks(photos, test_set, turns):
            found = predictor.answer(pixels)
            expected = eager(pixels)
            gap, tied = eager.gaps(pixels, expected, found)
            gaps.append(gap)
            ties += tied
            bundle_parts.append(answers_of(chunk, photos, found))
            pytorch_parts.append(answers_of(chunk, photos, expected))
        of_bundle = Answers.join(bundle_parts)
        of_pytorch = Answers.join(pytorch_parts)
        answers[test_set] = of_bundle
        differences[test_set] = of_bundle.top1() - of_pytorch.top1()
        are_labels_equal.append(of_bundle.named() == of_pytorch.named())
    # np.max, unlike max, keeps a NaN.
    worst = Gaps(
        pose=float(np.max([gap.pose for gap in gaps])),
        features=float(np.max([gap.features for gap in gaps])),
        probabilities=float(np.max([gap.probabilities for gap in gaps])),
    )
    if predictor.precision in LIMITS:
        limit = LIMITS[predictor.precision].probabilities
        fault = worst.fault(LIMITS[predictor.precision])
    else:
        limit = None
        fault = worst.fault(GEOMETRY_ONLY) or top1_fault(-float(np.mean(list(differences.values()))))
    parity = Parity(
        top1_difference=differences,
        equal_labels=float(np.concatenate(are_labels_equal).mean()),
        largest_gap=worst.probabilities,
        largest_pose_gap=worst.pose,
        ties=ties,
        limit=limit,
        fault=fault,
    )
    return answers, parity
