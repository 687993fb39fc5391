"""Timing a bundle on every backend and in every precision that this node can run."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from pstn.runtime.bench.measuring import PHOTO_SIDE, Measurement, Timed, measure_in_new_process
from pstn.runtime.bench.profile import op_times, stage_shares
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import BACKENDS

logger = logging.getLogger(__name__)


def time_bundle(
    path: Path, backend: str, precision: str | None, max_batch: int, repeats: int
) -> tuple[list[Measurement], dict[str, str]]:
    """Return the measurements, and the reason for each backend and precision that was skipped."""
    bundle, results, skipped = Bundle.open(path), [], {}
    for file in bundle.manifest.hashes:
        bundle.verified(file)
    default = _default_path(path, max_batch) if backend == "auto" and precision is None else None
    for name in BACKENDS[1:] if backend == "auto" else [backend]:
        for one in [precision] if precision else [*bundle.precisions, *["bf16"] * (name == "openvino")]:
            opener = partial(_opened, path, name, one, max_batch)
            try:
                # Any engine is built now, and is no part of the start-up that is measured.
                with opener() as model:
                    image = model.images[:1]
                found = measure_in_new_process(opener, repeats)
            except PstnError as error:
                skipped[f"{name} in {one}"] = str(error)
                continue
            if name == "cpu":
                shares = stage_shares(op_times(bundle.graph(found.precision), found.precision, image))
                inside = {stage: share * found.stages_ms["model"] for stage, share in shares.items()}
                found = replace(found, stages_ms=found.stages_ms | inside)
            results.append(replace(found, is_default=(name, one) == default))
    if not results:
        raise PstnError("Nothing could be timed." + "".join(f"\n  {name}: {why}" for name, why in skipped.items()))
    return results, skipped


def _default_path(path: Path, max_batch: int) -> tuple[str, str] | None:
    """Return the backend and precision that this node takes with no flags, if any works."""
    try:
        with Classifier(path, max_batch=max_batch) as classifier:
            return classifier.backend, classifier.precision
    except PstnError as error:
        logger.warning("This node has no default: %s", error)
        return None


@contextmanager
def _opened(path: Path, backend: str, precision: str, max_batch: int) -> Iterator[Timed]:
    with Classifier(path, backend, precision, max_batch=max_batch) as classifier:
        yield Timed(backend, classifier.precision, classifier.outputs, Bundle.open(path).reference().images, max_batch)


def as_lines(results: list[Measurement], skipped: dict[str, str]) -> Iterator[str]:
    for found in results:
        note = ", the default on this node" if found.is_default else ""
        yield f"{found.backend} in {found.precision}{note}"
        yield "  latency     {median:.1f} ms median, {p95:.1f} ms at the 95th percentile".format_map(found.latency_ms)
        yield "  insects/s   " + ", ".join(
            f"{rate:.1f} in batches of {n}" for n, rate in found.insects_per_second.items()
        )
        yield f"  start-up    {found.start_up_seconds:.2f} s"
        yield f"  memory      {found.peak_memory_mb:.0f} MB of the host's at the peak"
        yield "  stages, ms  " + ", ".join(f"{stage} {took:.1f}" for stage, took in found.stages_ms.items())
    yield f"Decoding is of a {PHOTO_SIDE} px JPEG. Stages after `model` are its parts."
    for why, names in groupby(skipped, skipped.__getitem__):
        yield f"Not timed, {', '.join(names)}: {why}"
