"""What the runtime adds to the bare engine, and what whole commands take on JPEGs of 1,000 px.

python -m benchmarks.commands BUNDLE
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from pstn.runtime import Classifier
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.io.images import fit_square

PHOTOS = 120
CALLS = 80
STARTS = 3


def overhead(bundle: Bundle, precision: str) -> float:
    """Return the time that `classify` spends outside the engine, over the time inside, on a crop that is resized."""
    crop = fit_square(bundle.reference().images[0], 400)
    inside: list[float] = []
    ratios = []

    def note(frame: object, event: str, _: object) -> None:
        if getattr(frame, "f_code", None) is OnnxRuntimeBackend.run.__code__ and event in ("call", "return"):
            inside.append(time.perf_counter())

    with Classifier(bundle.path, "cpu", precision) as classifier:
        sys.setprofile(note)
        for _ in range(CALLS):
            inside.clear()
            began = time.perf_counter()
            classifier.classify([crop])
            in_all = time.perf_counter() - began
            in_engine = sum(inside[1::2]) - sum(inside[::2])  # Returns and calls take turns.
            ratios.append(in_all / in_engine - 1)
        sys.setprofile(None)
    return statistics.median(ratios)


def line_times(bundle: Bundle, precision: str, source: Path) -> list[float]:
    """Return the seconds from the start of pstn-infer to each of its answers."""
    flags = ("--model", str(bundle.path), "--backend", "cpu", "--precision", precision, "--crops", str(source))
    began = time.perf_counter()
    with subprocess.Popen([Path(sys.executable).with_name("pstn-infer"), *flags], stdout=subprocess.PIPE) as run:
        return [time.perf_counter() - began for _ in run.stdout or ()]


def main(bundle: Bundle) -> None:
    images = bundle.reference().images
    with tempfile.TemporaryDirectory() as folder:
        for index in range(PHOTOS):
            Image.fromarray(fit_square(images[index % len(images)], 1000)).save(f"{folder}/{index}.jpg", quality=92)
        for precision in bundle.precisions:
            if precision == "fp16":
                continue
            first = statistics.median(line_times(bundle, precision, Path(folder, "0.jpg"))[0] for _ in range(STARTS))
            whole = line_times(bundle, precision, Path(folder))[-1]
            print(
                f"{precision}: overhead {overhead(bundle, precision):.1%}; first answer after {first:.2f} s; "
                f"{PHOTOS} photos in {whole:.1f} s, or {1000 * whole / PHOTOS:.0f} ms each"
            )


if __name__ == "__main__":
    main(Bundle.open(Path(sys.argv[1])))
