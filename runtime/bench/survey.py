"""Timing a bundle on every backend and in every precision that this node can run."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from pstn.runtime.backends.candidates import Candidate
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
    bundle = Bundle.open(path)
    for file in bundle.manifest.hashes:
        bundle.verified(file)
    default = _default_path(path, max_batch) if backend == "auto" and precision is None else None
    results = []
    skipped = {}
    for candidate in _candidates(bundle, backend, precision):
        try:
            measurement = _measure(bundle, candidate, max_batch, repeats)
        except PstnError as error:
            skipped[str(candidate)] = str(error)
            continue
        results.append(replace(measurement, is_default=candidate == default))
    if not results:
        raise PstnError("Nothing could be timed." + "".join(f"\n  {name}: {why}" for name, why in skipped.items()))
    return results, skipped


def _candidates(bundle: Bundle, backend: str, precision: str | None) -> Iterator[Candidate]:
    """Yield each backend and precision that the flags allow."""
    backends = [name for name in BACKENDS if name != "auto"] if backend == "auto" else [backend]
    for name in backends:
        if precision:
            yield Candidate(name, precision)
            continue
        for stored in bundle.precisions:
            yield Candidate(name, stored)
        if name == "openvino":
            yield Candidate(name, "bf16")


def _measure(bundle: Bundle, candidate: Candidate, max_batch: int, repeats: int) -> Measurement:
    opener = partial(_opened, bundle.path, candidate.backend, candidate.precision, max_batch)
    # Any engine is built now, and is no part of the start-up that is measured.
    with opener() as model:
        image = model.images[:1]
    found = measure_in_new_process(opener, repeats)
    if candidate.backend != "cpu":
        return found
    shares = stage_shares(op_times(bundle.graph(found.precision), found.precision, image))
    inside = {stage: share * found.stages_ms["model"] for stage, share in shares.items()}
    return replace(found, stages_ms=found.stages_ms | inside)


def _default_path(path: Path, max_batch: int) -> Candidate | None:
    """Return the backend and precision that this node takes with no flags, if any works."""
    try:
        with Classifier(path, max_batch=max_batch) as classifier:
            return Candidate(classifier.backend, classifier.precision)
    except PstnError as error:
        logger.warning("This node has no default: %s", error)
        return None


@contextmanager
def _opened(path: Path, backend: str, precision: str, max_batch: int) -> Iterator[Timed]:
    with Classifier(path, backend, precision, max_batch=max_batch) as classifier:
        yield Timed(
            backend=backend,
            precision=classifier.precision,
            answer=classifier.outputs,
            images=Bundle.open(path).reference().images,
            max_batch=max_batch,
        )


def as_lines(results: list[Measurement], skipped: dict[str, str]) -> Iterator[str]:
    """Yield the lines that pstn-bench prints."""
    for found in results:
        note = ", the default on this node" if found.is_default else ""
        yield f"{found.backend} in {found.precision}{note}"
        yield "  latency     {median:.1f} ms median, {p95:.1f} ms at the 95th percentile".format_map(found.latency_ms)
        rates = [f"{rate:.1f} in batches of {size}" for size, rate in found.insects_per_second.items()]
        yield "  insects/s   " + ", ".join(rates)
        yield f"  start-up    {found.start_up_seconds:.2f} s"
        yield f"  memory      {found.peak_memory_mb:.0f} MB of the host's at the peak"
        yield "  stages, ms  " + ", ".join(f"{stage} {took:.1f}" for stage, took in found.stages_ms.items())
    yield f"Decoding is of a {PHOTO_SIDE} px JPEG. Stages after `model` are its parts."
    for why, names in groupby(skipped, skipped.__getitem__):
        yield f"Not timed, {', '.join(names)}: {why}"
