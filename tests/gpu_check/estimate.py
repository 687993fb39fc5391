"""Comparing the gaps of real half precision with those that export estimated on a CPU."""

from pstn.runtime.bundle.parity import LIMITS, Gaps
from tests.gpu_check.errors import CheckFailedError


def against_estimate(gaps: Gaps, at_export: dict[str, float]) -> str:
    """Describe both. Raise beyond a node's limits, or where the features' gap is over twice the larger estimate.

    The estimate is judged by the features, since the gap in probability rests on a few images and varies by chance.
    """
    if fault := gaps.fault(LIMITS["fp16"]):
        raise CheckFailedError(f"In FP16, {fault}.")
    text = f"Largest gap {gaps.probabilities:.1e} in probability and {gaps.features:.1e} in features."
    if "rounded_features" not in at_export:
        return f"{text} The bundle has no estimate to compare with: export it again."
    text += (
        " Export estimated {rounded_probabilities:.1e} and {rounded_features:.1e}, "
        "or {accumulation_factor:.1f} times that with sums in FP16."
    ).format_map(at_export)
    if gaps.features > 2 * at_export["accumulation_factor"] * at_export["rounded_features"]:
        raise CheckFailedError(f"The gap is within a node's limits, but over twice the estimate. {text}")
    return text
