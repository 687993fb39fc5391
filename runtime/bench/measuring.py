"""Timing one backend in one precision. A new process is used, so that start-up and memory can be measured."""

from __future__ import annotations

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.errors import PstnError
from pstn.runtime.io.images import fit_square, read_image

PHOTO_SIDE = 1000


@dataclass(frozen=True)
class Timed:
    """An opened model, ready to be timed."""

    backend: str
    precision: str
    answer: Callable[[Pixels], Outputs]
    images: Pixels
    """Real images at its input size, N×H×W×3."""
    max_batch: int


Opener = Callable[[], AbstractContextManager[Timed]]


@dataclass(frozen=True)
class Measurement:
    backend: str
    precision: str
    latency_ms: dict[str, float]
    """For one insect: `median` and `p95`."""
    insects_per_second: dict[int, float]
    """By batch size."""
    start_up_seconds: float
    """From a new process to its first answer."""
    peak_memory_mb: float
    """Host memory. GPU memory is not counted."""
    stages_ms: dict[str, float]
    is_default: bool = False
    """Whether this node takes it when no backend or precision is named."""


def measure_in_new_process(opener: Opener, repeats: int) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(_measure, opener, repeats, time.time()).result()
        except BrokenProcessPool:
            raise PstnError("The timed process was killed. If memory ran out, lower --max-batch.") from None


def _measure(opener: Opener, repeats: int, launched: float) -> Measurement:
    with opener() as model:
        model.answer(model.images[:1])
        start_up = time.time() - launched
        single = _milliseconds(partial(model.answer, model.images[:1]), repeats)
        latency = {"median": float(np.median(single)), "p95": float(np.percentile(single, 95))}
        throughput = {1: 1000 / latency["median"]}
        for size in sorted({min(2**power, model.max_batch) for power in range(1, 9)} - {1}):
            call = partial(model.answer, model.images[np.arange(size) % len(model.images)])
            call()
            throughput[size] = 1000 * size / float(np.median(_milliseconds(call, max(1, repeats // size))))
        stages = _reading_stages(model.images[0], repeats) | {"model": latency["median"]}
    return Measurement(model.backend, model.precision, latency, throughput, start_up, _peak_megabytes(), stages)


def _reading_stages(image: Pixels, repeats: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "photo.jpg")
        Image.fromarray(fit_square(image, PHOTO_SIDE)).save(path, quality=92)
        calls = {"decode": partial(read_image, path), "resize": partial(fit_square, read_image(path), len(image))}
        return {stage: float(np.median(_milliseconds(call, repeats))) for stage, call in calls.items()}


def _milliseconds(call: Callable[[], object], repeats: int) -> list[float]:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - began))
    return times


def _peak_megabytes() -> float:
    if sys.platform == "linux":
        # Linux's ru_maxrss is inherited from the parent process.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
