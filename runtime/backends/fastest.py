"""`--precision fastest`: timing each backend and precision that passes its check, once, and remembering the winner."""

from __future__ import annotations

import hashlib
import logging
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from importlib.metadata import distributions
from pathlib import Path

import msgspec
import numpy as np
import platformdirs
from filelock import FileLock

from pstn.runtime.arrays import Pixels
from pstn.runtime.backends.base import Backend, is_arm64
from pstn.runtime.backends.open_vino import native_floats
from pstn.runtime.bundle.graph import GraphSource
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, WrongAnswersError
from pstn.runtime.io.files import replacing_file
from pstn.runtime.io.threads import allowed_cores
from pstn.runtime.settings import Capacity

logger = logging.getLogger(__name__)

_ROUNDS, _ENOUGH_SECONDS = 5, 2.0
_LIBRARIES = ("onnxruntime", "openvino", "tensorrt", "pycuda")
_Opener = Callable[[str, str], Backend]
_Choice = tuple[str, str]
"""A backend and a precision."""


def open_fastest(source: GraphSource, names: Sequence[str], opener: _Opener, capacity: Capacity) -> Backend:
    """`opener` takes a backend's name and a precision, and raises unless that reproduces the reference answers."""
    graphs = [source.describe(precision) for precision in source.precisions]
    node = (names, capacity, _processor(), allowed_cores(), _versions(), [graph.sha256 for graph in graphs])
    folder = platformdirs.user_cache_path("pstn") / "fastest"
    path = folder / f"{hashlib.sha256(repr(node).encode()).hexdigest()[:16]}.json"
    with ExitStack() as timing:
        with suppress(OSError):  # Two processes that timed at once would spoil each other's figures.
            timing.enter_context(FileLock(folder / "lock"))
        if (choice := _remembered(path)) is not None:
            timing.close()
            try:
                backend = opener(*choice)
            except (BackendUnavailableError, WrongAnswersError) as error:
                logger.warning("%s in %s was the fastest here, and no longer works: %s", *choice, error)
            else:
                logger.info("The fastest here is %s in %s, as timed before. To time again, delete %s.", *choice, path)
                return backend
        images = graphs[0].reference.images
        choice = _time_all(
            list(_candidates(source, names)), opener, images[np.arange(capacity.max_batch) % len(images)]
        )
        try:
            with replacing_file(path) as draft:
                draft.write_bytes(msgspec.json.encode(choice))
        except OSError as error:
            logger.warning("Cannot remember that in %s (%s), so each start times again.", folder, error.strerror)
    return opener(*choice)


def _candidates(source: GraphSource, names: Sequence[str]) -> Iterator[_Choice]:
    """Leave out FP16 on a processor that would only emulate it, unless the bundle has no other float."""
    for name in names:
        native = ["fp16"] if name in ("tensorrt", "cuda") or is_arm64() else []
        if name == "openvino":
            with suppress(BackendUnavailableError):
                native = native_floats()
        for precision in source.precisions:
            is_emulated = precision == "fp16" and precision not in native and "fp32" in source.precisions
            if not is_emulated and (name, precision) != ("cuda", "int8"):
                yield name, precision
        if "bf16" in native and source.offers_bf16:
            yield name, "bf16"


def _time_all(candidates: Sequence[_Choice], opener: _Opener, images: Pixels) -> _Choice:
    """Only one is open at a time, since a node may lack the memory for two."""
    logger.info("Timing this node's backends and precisions. That happens once.")
    seconds, reasons = {}, {}
    for choice in candidates:
        try:
            with closing(opener(*choice)) as backend:
                seconds[choice] = _best_time(backend, images) / len(images)
        except (BackendUnavailableError, WrongAnswersError) as error:
            reasons[str(error)] = choice
            if not isinstance(error, NotInstalledError):
                logger.warning("Not timing %s in %s: %s", *choice, error)
    if not seconds:
        raise BackendUnavailableError("No backend works on this node." + "".join(f"\n  {why}" for why in reasons))
    ranked = sorted(seconds, key=seconds.__getitem__)
    times = ", ".join(f"{name} in {precision} {1000 * seconds[name, precision]:.1f}" for name, precision in ranked)
    logger.info("The fastest here is %s in %s. Milliseconds an image: %s.", *ranked[0], times)
    return ranked[0]


def _best_time(backend: Backend, images: Pixels) -> float:
    times: list[float] = []
    while len(times) < _ROUNDS and sum(times) < _ENOUGH_SECONDS:
        began = time.perf_counter()
        backend.run(images)
        times.append(time.perf_counter() - began)
    return min(times)


def _remembered(path: Path) -> _Choice | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=tuple[str, str])
    except (OSError, msgspec.DecodeError):
        return None


def _processor() -> list[str]:
    """Describe the CPU and any NVIDIA GPU, since machines may share a home folder."""
    described = [platform.machine(), *sorted(path.name for path in Path("/proc/driver/nvidia/gpus").glob("*"))]
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        described += [line for line in lines if line.startswith(("model name", "flags", "Features", "CPU part"))]
    return described


def _versions() -> list[tuple[str, str]]:
    installed = ((one.name or "", one) for one in distributions())
    return sorted({(name, one.version) for name, one in installed if name.lower().startswith(_LIBRARIES)})
