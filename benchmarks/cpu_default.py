"""A CPU's default against FP32 in ONNX Runtime and against OpenVINO as it comes: one insect at a time, interleaved.

python -m benchmarks.cpu_default BUNDLE [ROUNDS]

The default is chosen afresh, in a cache folder of its own, so a choice from a busier hour does not count.
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import classified, in_openvino
from pstn.runtime import Classifier
from pstn.runtime.arrays import Pixels
from pstn.runtime.backends.open_vino import load_openvino
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.io.threads import allowed_cores

ROUNDS = 30
_SPINNING_SECONDS = 0.2
"""For so long the last contender's threads may still spin."""
_INSTRUCTIONS = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16", "amx_int8", "asimddp")


def describe_processor() -> str:
    name = load_openvino().Core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    flags = Path("/proc/cpuinfo").read_text().split()
    return f"{name}, {allowed_cores()} cores, with {', '.join(flag for flag in _INSTRUCTIONS if flag in flags)}"


def open_default(path: Path) -> Classifier:
    """Open a bundle with no flags, and print how long its first start and a later one take."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        began = time.perf_counter()
        Classifier(path).close()
        chosen = time.perf_counter()
        classifier = Classifier(path)
    print(f"The first start takes {chosen - began:.1f} s, and the next {time.perf_counter() - chosen:.1f} s.")
    return classifier


def timed(run: Callable[[Pixels], Any], image: Pixels) -> float:
    """Return the milliseconds of the second of two calls. The first after a pause wakes threads and fills caches."""
    time.sleep(_SPINNING_SECONDS)
    run(image)
    began = time.perf_counter()
    run(image)
    return 1000 * (time.perf_counter() - began)


def interleaved(contenders: dict[str, Callable[[Pixels], Any]], images: Pixels, rounds: int) -> dict[str, list[float]]:
    """Return milliseconds by round. Each round has its own image, and begins with another contender."""
    names = list(contenders)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        image = images[[number % len(images)]]
        first = number % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(timed(contenders[name], image))
    return times


def main(path: Path, rounds: int) -> None:
    bundle = Bundle.open(path)
    print(f"{describe_processor()}. Proven: {', '.join(bundle.proven_precisions) or 'only FP32'}.")
    default = open_default(path)
    ours = f"The default: {default.backend} in {default.precision}"
    contenders: dict[str, Callable[[Pixels], Any]] = {
        ours: partial(classified, default),
        "FP32 in ONNX Runtime": partial(classified, Classifier(path, "cpu", "fp32")),
        "OpenVINO as it comes": in_openvino(bundle.graph("fp32")),
    }
    reference = bundle.reference()
    gaps = {}
    for name, run in contenders.items():
        found = np.concatenate([run(image[None]) for image in reference.images])
        gaps[name] = np.abs(found - reference.outputs["probabilities"]).max()
    times = interleaved(contenders, reference.images, rounds)
    print(
        f"\n| {rounds} rounds | median ms | fastest | the default's speed-up, with its quartiles | gap in probability |"
    )
    print("| --- | --: | --: | --: | --: |")
    for name, taken in times.items():
        low, middle, high = np.percentile(np.divide(taken, times[ours]), [25, 50, 75])
        speed_up = f"{middle:.2f}× ({low:.2f}–{high:.2f})"
        print(f"| {name} | {statistics.median(taken):.1f} | {min(taken):.1f} | {speed_up} | {gaps[name]:.0e} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), rounds=int(sys.argv[2]) if len(sys.argv) > 2 else ROUNDS)
