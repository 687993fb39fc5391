"""Our bundle against other ways of running its checkpoint: one insect at a time, interleaved, on the same threads.

python -m benchmarks.peers CHECKPOINT BUNDLE [OTHER_BUNDLE...]
"""

from __future__ import annotations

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

from pstn.runtime import Classifier
from pstn.runtime.arrays import Pixels
from pstn.runtime.backends.onnx_runtime import load_onnx_runtime
from pstn.runtime.backends.open_vino import load_openvino
from pstn.runtime.bundle.bundle import Bundle
from pstn.train.checkpoint import Checkpoint

ROUNDS = 7
HOPELESS = 5
"""A peer this many times slower than the first is timed once. Emulated bf16 would take up the whole run."""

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
    yield "torch.compile, FP32", partial(in_pytorch, torch.compile(module), "cpu", torch.float32)
    torch.onnx.export(module, (torch.tensor(image),), plain, input_names=["image"], verbose=False)
    yield "Plain export in ONNX Runtime, FP32", in_onnx_runtime(plain, "CPUExecutionProvider")
    yield "Plain export in OpenVINO, its own choice of float", in_openvino(plain)
    if torch.cuda.is_available():
        yield "PyTorch CUDA, FP16", partial(in_pytorch, Probabilities(checkpoint, "cuda"), "cuda", torch.float16)
        yield "Plain export in the CUDA provider, FP32", in_onnx_runtime(plain, "CUDAExecutionProvider")


def ours(path: Path) -> Contenders:
    for precision in Bundle.open(path).precisions:
        for backend in ["cpu", "openvino"] * (precision != "fp16") + ["tensorrt"] * torch.cuda.is_available():
            yield f"{path.name} on {backend}, {precision}", partial(classified, Classifier(path, backend, precision))


def classified(classifier: Classifier, images: Pixels) -> Any:
    return classifier.outputs(images)["probabilities"]


def timed(run: Callable[[Pixels], Any], image: Pixels) -> float:
    time.sleep(0.2)  # The last contender's threads are still spinning.
    began = time.perf_counter()
    run(image)
    return 1000 * (time.perf_counter() - began)


def main(checkpoint: Path, bundle: Path, *others: Path) -> None:
    reference = Bundle.open(bundle).reference()
    image, expected = reference.images[:1], reference.outputs["probabilities"][:1]
    with tempfile.TemporaryDirectory() as scratch:
        contenders = dict([*peers(checkpoint, image, Path(scratch)), *ours(bundle)])
        gaps = {name: f"{np.abs(run(image) - expected).max():.0e}" for name, run in contenders.items()}
        contenders |= {name: run for other in others for name, run in ours(other)}
        times = {name: [timed(run, image)] for name, run in contenders.items()}
        [first], *_ = times.values()
        for _round in range(ROUNDS - 1):
            for name in (name for name in contenders if times[name][0] < HOPELESS * first):
                times[name].append(timed(contenders[name], image))
    print(
        f"| {torch.get_num_threads()} threads | median ms | fastest | gap in probability |\n| --- | --: | --: | --: |"
    )
    for name, taken in times.items():
        print(f"| {name} | {statistics.median(taken):.0f} | {min(taken):.0f} | {gaps.get(name, '')} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
