"""From an ONNX file to a serialized engine."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pstn.runtime.backends.base import BuildFailedError
from pstn.runtime.backends.trt.library import clear_log, shared_logger, start, take_failure
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import BackendUnavailableError
from pstn.runtime.settings import Capacity

logger = logging.getLogger(__name__)

_REMEDY = "Export again with this pstn, or use another --backend or backbone."


class BuildOutOfMemoryError(BackendUnavailableError):
    """A build ran out of memory, which the next one may not. It is no BuildFailedError, since FP32 needs more still."""


def build_engine(trt: Any, graph: Graph, capacity: Capacity, timings: bytes) -> tuple[bytes, bytes]:
    """Return an engine and its timing cache. Short of memory, build again with a smaller batch and workspace."""
    reason = ""
    for attempt in _capacities_to_try(capacity):
        sizes = f"a batch of {attempt.max_batch} and a workspace of {attempt.workspace_mb} MB"
        if reason:
            logger.warning("The GPU is short of memory for this build. Building again with %s.", sizes)
        try:
            return EngineBuilder(trt, graph.path_or_bytes(), attempt).build(timings)
        except (BuildOutOfMemoryError, MemoryError) as error:
            reason = str(error) or "out of memory"  # Only its text: its traceback would keep the builder's memory.
        except BuildFailedError:
            if not reason:
                raise
            break  # The smaller workspace is too small, which says nothing against the graph.
    raise BuildOutOfMemoryError(
        f"The GPU is short of memory to build {graph.path}, even with {sizes}: {reason}. "
        "Stop other programs, such as a Jetson's desktop, or export fewer --samples. The next start tries again."
    )


def _capacities_to_try(capacity: Capacity) -> list[Capacity]:
    """List ever smaller batches and workspaces. They are few, since each build may take minutes."""
    half = replace(capacity, max_batch=max(1, capacity.max_batch // 2), workspace_mb=max(1, capacity.workspace_mb // 2))
    least = replace(capacity, max_batch=1, workspace_mb=max(1, capacity.workspace_mb // 4))
    return list(dict.fromkeys([capacity, half, least]))


class EngineBuilder:
    """Parses a graph and builds its engine.

    The network is strongly typed: its precision is the graph's own, which is all that TensorRT 11 offers.
    """

    def __init__(self, trt: Any, graph: Path | bytes, capacity: Capacity) -> None:
        self._trt = trt
        self._graph = graph
        self._graph_name = "the first sample's graph" if isinstance(graph, bytes) else str(graph)
        self._builder = start(trt, trt.Builder)
        self.network = self._builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        # The parser owns the weights, so it has to outlive the build.
        self._parser = trt.OnnxParser(self.network, shared_logger(trt))
        is_parsed = self._parser.parse(graph) if isinstance(graph, bytes) else self._parser.parse_from_file(str(graph))
        if not is_parsed:
            errors = "; ".join(str(self._parser.get_error(index)) for index in range(self._parser.num_errors))
            if take_failure(trt).is_short_of_memory:
                raise BuildOutOfMemoryError(errors)
            raise BuildFailedError(f"TensorRT cannot parse {self._graph_name}: {errors}. {_REMEDY}")
        self.config = self._builder.create_builder_config()
        # TF32 has a 10-bit mantissa, which would spoil the geometry of an FP16 graph too.
        self.config.clear_flag(trt.BuilderFlag.TF32)
        self.config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, capacity.workspace_mb << 20)
        image = self.network.get_input(0)
        image_shape = tuple(image.shape)[1:]
        single = (1, *image_shape)
        full_batch = (capacity.max_batch, *image_shape)
        profile = self._builder.create_optimization_profile()
        profile.set_shape(image.name, min=single, opt=full_batch, max=full_batch)
        self.config.add_optimization_profile(profile)

    def build(self, timings: bytes = b"") -> tuple[bytes, bytes]:
        """Return the engine, and the timing cache with what this build added to it."""
        cache = self.config.create_timing_cache(timings)
        if cache is None or not self.config.set_timing_cache(cache, ignore_mismatch=False):
            clear_log(self._trt)  # A damaged or foreign cache only costs time.
            cache = self.config.create_timing_cache(b"")
            self.config.set_timing_cache(cache, ignore_mismatch=False)
        with _signals_deferred() as interrupted, tqdm(desc="Building", unit=" steps", mininterval=2) as bar:
            self._monitor = _monitor(self._trt, bar, interrupted)  # Kept, since TensorRT does not own it.
            self.config.progress_monitor = self._monitor
            engine = self._builder.build_serialized_network(self.network, self.config)
        if engine is None:
            failure = take_failure(self._trt)
            if failure.is_short_of_memory:
                raise BuildOutOfMemoryError(failure.reason)
            cause = f"TensorRT could not build {self._graph_name}: {failure.reason}."
            raise BuildFailedError(f"{cause} Raise --workspace if it names that. {_REMEDY}")
        return bytes(engine), bytes(cache.serialize())


def _monitor(trt: Any, bar: tqdm[Any], interrupted: Callable[[], bool]) -> Any:
    """Return a progress monitor that moves the bar, and ends the build once it is interrupted."""

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            bar.set_postfix_str(phase_name, refresh=False)

        def step_complete(self, phase_name: str, step: int) -> bool:
            bar.update()
            return not interrupted()

        def phase_finish(self, phase_name: str) -> None:
            pass

    return Monitor()


@contextmanager
def _signals_deferred() -> Iterator[Callable[[], bool]]:
    """Hold back Ctrl-C and SIGTERM until the block ends, and yield a test for whether one came.

    TensorRT would swallow an exception that a handler raised inside one of its callbacks.
    """
    received: list[int] = []
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            before[number] = signal.signal(number, lambda got, _: received.append(got))
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
