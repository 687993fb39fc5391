"""Our bundle against other ways of running its checkpoint: one insect at a time, interleaved, on the same threads.

python -m benchmarks.peers CHECKPOINT BUNDLE [OTHER_BUNDLE...]

Each other bundle has its checkpoint beside it, in which its matrix products are counted.
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pstn.runtime import Classifier, PstnError
from pstn.runtime.arrays import Pixels
from pstn.runtime.backends.onnx_runtime import load_onnx_runtime
from pstn.runtime.backends.open_vino import load_openvino, native_floats
from pstn.runtime.bundle.bundle import Bundle
from pstn.train.checkpoint import Checkpoint

ROUNDS = 7
HOPELESS = 5
"""A peer this many times slower than the first is timed once. Emulated bf16 would take up the whole run."""
_SHORT_SECONDS = 0.15
"""A shorter call is timed again at once, since the first after a pause wakes its threads and fills its caches."""
_PEAK_SIDE, _PEAK = 2048, "A large FP32 product in"

Contenders = Iterator[tuple[str, Callable[[Pixels], Any]]]
"""Each takes 1×H×W×3 to probabilities."""


class Probabilities(nn.Module):
    def __init__(self, path: Path, device: str) -> None:
        super().__init__()
        self.eager = Checkpoint.load(path).eager()
        self.model, self.noise = self.eager.model.to(device), self.eager.noise.to(device)

    def forward(self, image: Tensor) -> Any:
        return self.model(image, self.noise).outputs(self.eager.temperature)["probabilities"]


def in_pytorch(module: Callable[[Tensor], Tensor], device: str, dtype: torch.dtype, images: Pixels) -> Any:
    with torch.no_grad(), torch.autocast(device, dtype, enabled=dtype != torch.float32):
        return module(torch.tensor(images, device=device)).float().cpu().numpy()


def in_onnx_runtime(graph: Path, provider: str) -> Callable[[Pixels], Any]:
    session = load_onnx_runtime("cpu").InferenceSession(graph, providers=[provider])
    if provider not in session.get_providers():
        sys.exit(f"{provider} did not start.")
    return lambda images: session.run(None, {"image": images})[0]


def in_openvino(graph: Path) -> Callable[[Pixels], Any]:
    compiled = load_openvino().Core().compile_model(graph, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    return lambda images: compiled(images)[0]


def peers(checkpoint: Path, image: Pixels, scratch: Path) -> Contenders:
    module, plain = Probabilities(checkpoint, "cpu").eval(), scratch / "plain.onnx"
    yield "PyTorch eager, FP32", partial(in_pytorch, module, "cpu", torch.float32)
    yield "PyTorch eager, bf16", partial(in_pytorch, module, "cpu", torch.bfloat16)
    if os.environ.get("WITH_TORCH_COMPILE"):  # It compiles for minutes.
        yield "torch.compile, FP32", partial(in_pytorch, torch.compile(module), "cpu", torch.float32)
    torch.onnx.export(module, (torch.tensor(image),), plain, input_names=["image"], verbose=False)
    yield "Plain export in ONNX Runtime, FP32", in_onnx_runtime(plain, "CPUExecutionProvider")
    yield "Plain export in OpenVINO, its own choice of float", in_openvino(plain)
    if torch.cuda.is_available():
        yield "PyTorch CUDA, FP16", partial(in_pytorch, Probabilities(checkpoint, "cuda"), "cuda", torch.float16)
        yield "Plain export in the CUDA provider, FP32", in_onnx_runtime(plain, "CUDAExecutionProvider")


def ours(path: Path) -> Contenders:
    stored = Bundle.open(path).precisions
    on_a_cpu = [precision for precision in stored if precision != "fp16"]
    reduced = [precision for precision in native_floats() if precision == "bf16" or precision in stored]
    offered = {"cpu": on_a_cpu, "openvino": on_a_cpu + reduced, "tensorrt": [*stored] * torch.cuda.is_available()}
    for backend, precision in ((backend, one) for backend, own in offered.items() for one in own):
        name = f"{path.name} on {backend}, {precision}"
        try:
            yield name, partial(classified, Classifier(path, backend, precision))
        except PstnError as error:
            print(f"{name} does not pass: {error}")


def operations(checkpoint: Path, image: Pixels) -> int:
    """Count the multiplications and additions in one answer's matrix products and convolutions."""
    model = Probabilities(checkpoint, "cpu")
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.tensor(image))
    return int(counter.get_total_flops())


def large_products() -> Contenders:
    """The fastest of these is the processor's peak in FP32."""
    square = np.random.default_rng(0).random((_PEAK_SIDE, _PEAK_SIDE), np.float32)
    yield f"{_PEAK} numpy", lambda _: square @ square
    yield f"{_PEAK} PyTorch", lambda _: torch.from_numpy(square) @ torch.from_numpy(square)


def classified(classifier: Classifier, images: Pixels) -> Any:
    return classifier.outputs(images)["probabilities"]


def timed(run: Callable[[Pixels], Any], image: Pixels) -> float:
    time.sleep(0.2)  # The last contender's threads are still spinning.
    began = time.perf_counter()
    run(image)
    if (first := time.perf_counter() - began) > _SHORT_SECONDS:
        return 1000 * first
    began = time.perf_counter()
    run(image)
    return 1000 * (time.perf_counter() - began)


def main(checkpoint: Path, bundle: Path, *others: Path) -> None:
    reference = Bundle.open(bundle).reference()
    image, expected = reference.images[:1], reference.outputs["probabilities"][:1]
    with tempfile.TemporaryDirectory() as scratch:
        contenders = dict([*peers(checkpoint, image, Path(scratch)), *ours(bundle)])
        gaps = {name: f"{np.abs(run(image) - expected).max():.0e}" for name, run in contenders.items()}
        contenders |= {name: run for other in others for name, run in ours(other)} | dict(large_products())
        times = {name: [timed(run, image)] for name, run in contenders.items()}
        [first], *_ = times.values()
        for _round in range(ROUNDS - 1):
            for name in (name for name in contenders if times[name][0] < HOPELESS * first):
                times[name].append(timed(contenders[name], image))
    print(
        f"| {torch.get_num_threads()} threads | median ms | fastest | gap in probability |\n| --- | --: | --: | --: |"
    )
    for name, taken in times.items():
        print(f"| {name} | {statistics.median(taken):.1f} | {min(taken):.1f} | {gaps.get(name, '')} |")
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    peak = 2 * _PEAK_SIDE**3 / min(taken for name, taken in medians.items() if name.startswith(_PEAK))
    for other in others:
        best = min(medians[f"{other.name} on {backend}, fp32"] for backend in ("cpu", "openvino"))
        count = operations(other.with_suffix(".pt"), image)
        print(
            f"{other.name}: {count / 1e9:.1f} GFLOP, at {count / best / peak:.0%} of {peak / 1e6:.0f} GFLOP/s in FP32"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
