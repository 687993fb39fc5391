"""Where the time goes inside a graph, from ONNX Runtime's profile on a CPU."""

from __future__ import annotations

import json
import tempfile
from collections import defaultdict
from pathlib import Path

from pstn.runtime.arrays import Pixels
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_RUNS = 3


def op_times(graph: Path, precision: str, images: Pixels) -> list[tuple[str, float]]:
    """List each op's type and milliseconds, in the order of running, from the quickest of a few runs."""
    with tempfile.TemporaryDirectory() as folder:
        backend = OnnxRuntimeBackend(graph, precision, profile=Path(folder, "profile"))
        for _ in range(_RUNS):
            backend.run(images)
        backend.close()
        written = next(Path(folder).iterdir())
        events = json.loads(written.read_bytes())
    kernels = [event for event in events if event["name"].endswith("_kernel_time")]
    ops = [(kernel["args"]["op_name"], kernel["dur"] / 1000) for kernel in kernels]
    length = len(ops) // _RUNS
    runs = [ops[start : start + length] for start in range(0, len(ops), length)]
    return min(runs, key=lambda run: sum(took for _, took in run))


def stage_shares(ops: list[tuple[str, float]]) -> dict[str, float]:
    """Return each stage's share of the time. The last GridSample divides the localizer from the backbone."""
    last = max((place for place, (kind, _) in enumerate(ops) if kind == "GridSample"), default=-1)
    total = sum(took for _, took in ops)
    shares: dict[str, float] = defaultdict(float)
    for place, (_, took) in enumerate(ops):
        if place < last:
            stage = "localizer"
        elif place == last:
            stage = "sampling"
        else:
            stage = "backbone"
        shares[stage] += took / total
    return dict(shares)
