"""The checks that need only what a node has: no torch, onnx or pytest."""

import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pstn.runtime import Classifier
from pstn.runtime.arrays import join_outputs, select_outputs
from pstn.runtime.backends.onnx_runtime import load_onnx_runtime, try_provider
from pstn.runtime.backends.trt.gpu import Gpu
from pstn.runtime.backends.trt.library import load_tensorrt, start
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.parity import LIMITS, Gaps, measure_gaps
from pstn.runtime.detection.selection import DetectorChoice
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError
from tests.gpu_check.errors import CheckFailedError, NotRunError
from tests.gpu_check.estimate import against_estimate

BUNDLE = Path("checked.pstn")
TINY_BUNDLE = Path("tiny.pstn")
MOST_GROWTH_MB = 32


def copy_through_gpu(is_rehearsal: bool) -> str:
    """Copy a megabyte to the GPU and back, from this thread and another, as the TensorRT backend does."""

    def copy(seed: int) -> bool:
        with gpu.current():
            sent, received = (gpu.cuda.pagelocked_empty((1 << 20,), np.dtype(np.uint8)) for _ in range(2))
            sent[:] = np.random.default_rng(seed).integers(256, size=len(sent))
            memory = gpu.cuda.mem_alloc(sent.nbytes)
            stream = gpu.cuda.Stream()
            gpu.cuda.memcpy_htod_async(memory, sent, stream)
            gpu.cuda.memcpy_dtoh_async(received, memory, stream)
            stream.synchronize()
            is_same = np.array_equal(sent, received)
            del stream
            for allocation in (memory, sent.base, received.base):
                allocation.free()
        return is_same

    gpu = _gpu()
    if "stand_in_device" in sys.modules and not is_rehearsal:
        raise NotRunError("This pycuda is the tests' stand-in. Take it off PYTHONPATH, or pass --rehearse.")
    with ThreadPoolExecutor(1) as thread:
        if not (copy(0) and thread.submit(copy, 1).result()):
            raise CheckFailedError("A copy to the GPU and back changed the bytes.")
    return f"{gpu.model}, CUDA {gpu.cuda.get_driver_version() // 1000}. Pinned copies work from two threads."


def start_tensorrt() -> str:
    """A TensorRT that is installed beside a working GPU has to start."""
    gpu = _gpu()
    with _not_run_on(NotInstalledError):
        trt = load_tensorrt()
    with gpu.current():
        start(trt, trt.Runtime)
    return f"{trt.__version__} starts."


def start_provider(backend: str) -> str:
    with _not_run_on(BackendUnavailableError):
        try_provider(backend)
    return f"{load_onnx_runtime(backend).__version__} convolves."


def take_bundle(source: str) -> str:
    _link(Path(source), BUNDLE)
    return describe_bundle()


def describe_bundle() -> str:
    bundle = Bundle.open(BUNDLE)
    made = bundle.manifest.provenance
    return f"{made['method']} on {made['backbone']}, S = {bundle.manifest.samples}, in {', '.join(bundle.precisions)}."


def tiny_engine(source: str) -> str:
    _link(Path(source), TINY_BUNDLE)
    return f"At every batch size, {gaps_at_every_batch_size(TINY_BUNDLE, 'tensorrt', 'fp32')}."


def answer_reference(backend: str, precision: str) -> str:
    bundle = bundle_with(precision)
    gaps = gaps_at_every_batch_size(BUNDLE, backend, precision)
    if precision == "fp16":
        return against_estimate(gaps, bundle.manifest.parity["fp16"])
    return f"At every batch size, {gaps}."


def bundle_with(precision: str) -> Bundle:
    bundle = Bundle.open(BUNDLE)
    if precision not in bundle.precisions:
        raise NotRunError(f"The bundle has no {precision} graph.")
    return bundle


def gaps_at_every_batch_size(bundle: Path, backend: str, precision: str) -> Gaps:
    """Return the largest gaps from PyTorch's answers, up to two full batches and one. Raise beyond a node's limits."""
    opened = Bundle.open(bundle)
    reference = opened.reference()
    rows, answers = [], []
    with Classifier(bundle, backend, precision) as classifier:
        for count in range(1, 2 * classifier.max_batch + 2):
            batch = np.arange(len(rows), len(rows) + count) % len(reference.images)
            answers.append(classifier.outputs(reference.images[batch]))
            rows += batch.tolist()
    found = join_outputs(answers)
    expected = select_outputs(reference.outputs, np.array(rows))
    if opened.early_stop:  # Each answer is held to the nearer way, since rounding may decide which it takes.
        first = select_outputs(opened.first_sample_reference().outputs, np.array(rows))
        to_first = np.linalg.norm(found["features"] - first["features"], axis=1)
        stopped = to_first < np.linalg.norm(found["features"] - expected["features"], axis=1)
        for name, values in expected.items():
            values[stopped] = first[name][stopped]
    gaps = measure_gaps(expected, found)
    if fault := gaps.fault(LIMITS[precision]):
        raise CheckFailedError(f"At some batch size, {fault}.")
    return gaps


def detector_engine() -> str:
    """Opening a detector compares its answers with PyTorch's."""
    choice = DetectorChoice.of(Bundle.open(TINY_BUNDLE), "learned")
    with Classifier(TINY_BUNDLE, "tensorrt", "fp32"), choice.open("tensorrt", "fp32"):
        return "A tiny one reproduces PyTorch's answers in FP32, beside the classifier's."


def memory_growth(bundle: Path = TINY_BUNDLE, precision: str = "fp32") -> str:
    def megabytes_after(count: int) -> np.ndarray:
        for step in range(count):
            classifier.outputs(images[: 1 + step % classifier.max_batch])
        with gpu.current():
            free, total = gpu.cuda.mem_get_info()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        return np.array([(total - free) >> 20, resident >> 20])

    gpu = Gpu()
    images = Bundle.open(bundle).reference().images
    with Classifier(bundle, "tensorrt", precision) as classifier:
        settled = megabytes_after(50)
        on_gpu, on_host = megabytes_after(1000) - settled
    text = f"Memory grew by {on_gpu} MB on the GPU, and by {on_host} MB on the host."
    if max(on_gpu, on_host) >= MOST_GROWTH_MB:
        raise CheckFailedError(f"{text} Other programs on the GPU count too.")
    return text


def _gpu() -> Gpu:
    with _not_run_on(BackendUnavailableError):
        return Gpu()


@contextmanager
def _not_run_on(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise NotRunError(str(error)) from None


def _link(source: Path, bundle: Path) -> None:
    """Make a bundle of links without the engines, so that they are built here and the source stays as it is."""
    bundle.mkdir()
    for file in source.iterdir():
        if file.is_file():
            (bundle / file.name).symlink_to(file)
