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
from itertools import cycle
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
    """What one backend costs in one precision."""

    backend: str
    precision: str
    latency_ms: dict[str, float]
    """For one insect: `median` and `p95`."""
    insects_per_second: dict[int, float]
    """The throughput, by batch size."""
    start_up_seconds: float
    """From a new process to its first answer."""
    peak_memory_mb: float
    """Host memory. GPU memory is not counted."""
    stages_ms: dict[str, float]
    is_default: bool = False
    """Whether this node takes it when no backend or precision is named."""


def measure_in_new_process(opener: Opener, repeats: int) -> Measurement:
    """Open a model in a new process, and time it there."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(_measure, opener, repeats, time.time()).result()
        except BrokenProcessPool:
            raise PstnError("The timed process was killed. If memory ran out, lower --max-batch.") from None


def _measure(opener: Opener, repeats: int, launched: float) -> Measurement:
    with opener() as model:
        model.answer(model.images[:1])
        start_up = time.time() - launched
        # The images take turns, since a model that stops early spends more on some than on others.
        images = cycle(model.images)
        times = _milliseconds(lambda: model.answer(next(images)[None]), repeats)
        latency = float(np.median(times))
        throughput = {1: 1000 / float(np.mean(times))}
        for size in _larger_batch_sizes(model.max_batch):
            throughput[size] = _insects_per_second(model, size, repeats)
        stages = _reading_stages(model.images[0], repeats) | {"model": latency}
    return Measurement(
        backend=model.backend,
        precision=model.precision,
        latency_ms={"median": latency, "p95": float(np.percentile(times, 95))},
        insects_per_second=throughput,
        start_up_seconds=start_up,
        peak_memory_mb=_peak_megabytes(),
        stages_ms=stages,
    )


def _larger_batch_sizes(max_batch: int) -> list[int]:
    """List 2, 4, 8 and so on, ending with `max_batch`."""
    sizes = []
    size = 1
    while size < max_batch:
        size = min(2 * size, max_batch)
        sizes.append(size)
    return sizes


def _insects_per_second(model: Timed, batch_size: int, repeats: int) -> float:
    images = cycle(model.images)

    def answer_batch() -> None:
        model.answer(np.stack([next(images) for _ in range(batch_size)]))

    answer_batch()  # The first batch of a size is slow.
    times = _milliseconds(answer_batch, max(1, repeats // batch_size))
    return 1000 * batch_size / float(np.mean(times))


def _reading_stages(image: Pixels, repeats: int) -> dict[str, float]:
    """Return the milliseconds that decoding and resizing a photo take."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "photo.jpg")
        Image.fromarray(fit_square(image, PHOTO_SIDE)).save(path, quality=92)
        decoding = _milliseconds(partial(read_image, path), repeats)
        resizing = _milliseconds(partial(fit_square, read_image(path), len(image)), repeats)
    return {"decode": float(np.median(decoding)), "resize": float(np.median(resizing))}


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
        after_label = Path("/proc/self/status").read_text().split("VmHWM:")[1]
        kilobytes = int(after_label.split()[0])
        return kilobytes / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
