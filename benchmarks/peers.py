"""Our bundle against other ways of running its checkpoint: one insect at a time, interleaved, on the same threads.

python -m benchmarks.peers DATA CHECKPOINT BUNDLE [OTHER_BUNDLE...] [--rounds N] [--one-thread]

The insects are the test photos of DATA, roto-scaled. A bundle may spend more on one than on another, so it names them
all, a share in each round, and its time is the mean. The others take as long for any photo, and name one in a round.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor, nn

from pstn.runtime import Classifier
from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend, load_onnx_runtime
from pstn.runtime.backends.open_vino import load_openvino
from pstn.runtime.bundle.bundle import Bundle
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.test_views import trials

_HOPELESS = 5
"""A peer this many times slower than the first is timed once. Emulated bf16 would take up the whole run."""
_SPINNING_SECONDS = 0.2
"""For so long the last contender's threads may still spin."""
_REFERENCE = "Our graph with all samples in ONNX Runtime, FP32"

Answer = Callable[[Pixels], Floats]
"""Takes one image, 1×H×W×3, to its probabilities."""


@dataclass
class Contender:
    """One way of naming insects, with what was measured of it."""

    name: str
    answer: Answer
    is_bundle: bool = False
    milliseconds: list[float] = field(default_factory=list)
    """An insect's mean time in each round."""
    named: list[int] = field(default_factory=list)

    def run_round(self, images: Pixels, clock: Callable[[], float]) -> None:
        began = clock()
        self.named += [int(self.answer(image[None]).argmax()) for image in images]
        self.milliseconds.append(1000 * (clock() - began) / len(images))


class Probabilities(nn.Module):
    """The model with all its samples, as anyone would export it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        eager = checkpoint.eager()
        self.model = eager.model
        self.temperature = eager.temperature
        self.register_buffer("noise", eager.noise)

    def forward(self, image: Tensor) -> Any:
        return self.model(image, self.noise).outputs(self.temperature)["probabilities"]


def in_pytorch(module: Callable[[Tensor], Tensor], device: str, dtype: torch.dtype, images: Pixels) -> Any:
    with torch.no_grad(), torch.autocast(device, dtype, enabled=dtype != torch.float32):
        return module(torch.tensor(images, device=device)).float().cpu().numpy()


def in_onnx_runtime(graph: Path, provider: str, threads: int | None) -> Answer:
    library = load_onnx_runtime("cpu")
    options = library.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = library.InferenceSession(graph, options, providers=[provider])
    if provider not in session.get_providers():
        sys.exit(f"{provider} did not start.")
    return lambda images: session.run(None, {"image": images})[0]


def in_openvino(graph: Path, threads: int | None = None) -> Answer:
    settings = {"PERFORMANCE_HINT": "LATENCY"}
    if threads:
        settings |= {"INFERENCE_NUM_THREADS": str(threads), "ENABLE_CPU_PINNING": "NO"}
    compiled = load_openvino().Core().compile_model(graph, "CPU", settings)
    return lambda images: compiled(images)[0]


def classified(classifier: Classifier, images: Pixels) -> Floats:
    return classifier.outputs(images)["probabilities"]


def peers(path: Path, image: Pixels, scratch: Path, threads: int | None) -> Iterator[Contender]:
    """Yield the ways in which a user could run a checkpoint without pstn's export and runtime."""
    module = Probabilities(Checkpoint.load(path)).eval()
    yield Contender("PyTorch eager, FP32", partial(in_pytorch, module, "cpu", torch.float32))
    yield Contender("PyTorch eager, bf16", partial(in_pytorch, module, "cpu", torch.bfloat16))
    if os.environ.get("WITH_TORCH_COMPILE"):  # It compiles for minutes.
        yield Contender("torch.compile, FP32", partial(in_pytorch, torch.compile(module), "cpu", torch.float32))
    plain = scratch / "plain.onnx"
    torch.onnx.export(module, (torch.tensor(image),), plain, input_names=["image"], verbose=False)
    yield Contender("Plain export in ONNX Runtime, FP32", in_onnx_runtime(plain, "CPUExecutionProvider", threads))
    yield Contender("Plain export in OpenVINO, its own choice of float", in_openvino(plain, threads))
    if torch.cuda.is_available():
        on_gpu = Probabilities(Checkpoint.load(path)).eval().cuda()
        yield Contender("PyTorch CUDA, FP16", partial(in_pytorch, on_gpu, "cuda", torch.float16))
        yield Contender("Plain export in CUDA's provider, FP32", in_onnx_runtime(plain, "CUDAExecutionProvider", None))


def with_all_samples(path: Path, threads: int | None) -> Contender:
    backend = OnnxRuntimeBackend(Bundle.open(path).graph("fp32"), "fp32", threads=threads)
    return Contender(_REFERENCE, lambda images: backend.run(images)["probabilities"])


def by_default(path: Path, threads: int | None) -> Contender:
    classifier = Classifier(path, threads=threads)
    name = f"{path.name} by default: {classifier.backend} in {classifier.precision}"
    return Contender(name, partial(classified, classifier), is_bundle=True)


def roto_scaled_photos(data: Path, path: Path) -> tuple[Pixels, NDArray[np.int64]]:
    """Return the checkpoint's test photos as `pstn-eval --set roto_scaled --turns 1` shows them, shuffled."""
    checkpoint = Checkpoint.load(path)
    collection = Collection.read(data, classes=checkpoint.classes, split=checkpoint.split)
    held_out = held_out_photos(collection, checkpoint.split, "test")
    photos = load_photos(held_out, checkpoint.classes, checkpoint.model.recipe.input_size)
    images = np.stack([view.pixels for view in trials(photos.pixels, "roto_scaled", 1)])
    order = np.random.default_rng(0).permutation(len(images))
    return images[order], photos.labels[order]


def run_rounds(contenders: list[Contender], images: Pixels, rounds: int, *, is_one_thread: bool) -> None:
    """Time the contenders in turn. On one thread the clock is CPU time, which other programs disturb far less."""
    clock = time.process_time if is_one_thread else time.perf_counter
    for contender in contenders:
        contender.answer(images[:1])  # The first call allocates and compiles.
    for share in np.array_split(images, rounds):
        for contender in contenders:
            if contender.milliseconds and contender.milliseconds[0] > _HOPELESS * contenders[0].milliseconds[0]:
                continue
            if not is_one_thread:
                time.sleep(_SPINNING_SECONDS)
            contender.run_round(share if contender.is_bundle else share[:1], clock)


def speed_up(contender: Contender, over: Contender) -> str:
    """Describe the ratio of two mean times, with its 95% interval from resampling the rounds."""
    if len(contender.milliseconds) != len(over.milliseconds) or contender is over:
        return ""

    def ratio(slower: NDArray[np.float64], faster: NDArray[np.float64]) -> float:
        return float(np.mean(slower) / np.mean(faster))

    times = (np.array(over.milliseconds), np.array(contender.milliseconds))
    low, high = stats.bootstrap(times, ratio, paired=True, method="percentile").confidence_interval
    return f"{ratio(*times):.3g}× ({low:.3g}–{high:.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+", help="The checkpoint's own, and others of the same classes.")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--one-thread", action="store_true", help="Use one thread, and measure CPU time.")
    flags = parser.parse_args()
    threads = 1 if flags.one_thread else None
    if threads:
        torch.set_num_threads(threads)

    images, labels = roto_scaled_photos(flags.data, flags.checkpoint)
    with tempfile.TemporaryDirectory() as scratch:
        others = list(peers(flags.checkpoint, images[:1], Path(scratch), threads))
        reference = with_all_samples(flags.bundles[0], threads)
        contenders = [*others, reference, *(by_default(path, threads) for path in flags.bundles)]
        run_rounds(contenders, images, flags.rounds, is_one_thread=flags.one_thread)

    best_peer = min(others, key=lambda peer: np.mean(peer.milliseconds))
    print(f"| {flags.rounds} rounds | ms | against the best peer | against all samples in FP32 | top-1 |")
    print("| --- | --: | --: | --: | --: |")
    for contender in contenders:
        top1 = f"{np.mean(contender.named == labels):.1%} of {len(labels)}" if contender.is_bundle else ""
        ratios = f"{speed_up(contender, best_peer)} | {speed_up(contender, reference)}"
        print(f"| {contender.name} | {np.mean(contender.milliseconds):.1f} | {ratios} | {top1} |")


if __name__ == "__main__":
    main()
