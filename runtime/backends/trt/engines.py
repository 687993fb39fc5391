"""An engine for this node: from the cache or newly built, and checked either way."""

from __future__ import annotations

import logging
import time

from pstn.runtime.backends.base import Backend, BuildFailedError, check_backend
from pstn.runtime.backends.trt.backend import TensorRTBackend, UnloadableEngineError
from pstn.runtime.backends.trt.building import build_engine
from pstn.runtime.backends.trt.cache import EngineCacheEntry
from pstn.runtime.backends.trt.gpu import Gpu
from pstn.runtime.backends.trt.library import load_tensorrt
from pstn.runtime.bundle.graph import GraphSource
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, WrongAnswersError
from pstn.runtime.settings import Capacity

logger = logging.getLogger(__name__)


def open_engine(source: GraphSource, precision: str, capacity: Capacity) -> Backend:
    """Start the cached engine if it passes its check, and else build one."""
    opener = _EngineOpener(source, precision, capacity)
    cached = opener.cache_entry.read()
    if backend := opener.start_cached(cached):
        return backend
    with opener.cache_entry.locked():
        latest = opener.cache_entry.read()
        if latest != cached:  # Another process built it while this one waited.
            backend = opener.start_cached(latest)
        return backend or opener.build_and_start()


class _EngineOpener:
    """Starts and builds the engine of one graph on this node's GPU."""

    def __init__(self, source: GraphSource, precision: str, capacity: Capacity) -> None:
        self._trt = load_tensorrt()
        try:
            self._gpu = Gpu()
        except NotInstalledError as error:  # A node that has TensorRT was meant to use it, so `auto` must warn.
            raise BackendUnavailableError(str(error)) from None
        self._graph = source.describe(precision)
        self._capacity = capacity
        self._can_fall_back = precision == "fp16" and "fp32" in source.precisions
        self.cache_entry = EngineCacheEntry(
            self._graph, capacity.max_batch, f"{self._gpu.model} trt{self._trt.__version__}"
        )

    def start_cached(self, engine: bytes | None) -> Backend | None:
        """Start an engine from the cache. Return None if there is none, or if it is of no use."""
        if engine is None:
            return None
        try:
            return self._start(engine)
        except (UnloadableEngineError, WrongAnswersError) as error:
            precision = self._graph.precision
            logger.warning("The cached %s engine is of no use here, and will be rebuilt: %s", precision, error)
            return None

    def build_and_start(self) -> Backend:
        """Build an engine, and cache it once it has passed its check. A failure is remembered, and raised again."""
        rejected = "rejected"
        # A build that failed may succeed with another --workspace.
        unbuilt = f"workspace{self._capacity.workspace_mb}.unbuilt"
        if reason := self.cache_entry.earlier_failure(rejected):
            raise WrongAnswersError(reason)
        if reason := self.cache_entry.earlier_failure(unbuilt):
            raise BuildFailedError(f"{reason}.")
        precision = self._graph.precision
        logger.info(
            "Building the %s engine for %s. This happens once, and may take minutes.", precision, self._gpu.name
        )
        began = time.monotonic()
        try:
            with self._gpu.current():
                engine, timings = build_engine(self._trt, self._graph, self._capacity, self.cache_entry.timings())
            backend = self._start(engine)
        except WrongAnswersError as error:
            self.cache_entry.note_failure(rejected, str(error))
            raise
        except BuildFailedError as error:
            if self._can_fall_back:  # A node that has no engine at all should try again at each start.
                self.cache_entry.note_failure(unbuilt, str(error))
            raise
        try:
            path = self.cache_entry.write(engine, timings)
        except BaseException:
            backend.close()
            raise
        logger.info("Built %s (%.0f MB) in %.0f s.", path, len(engine) / 1e6, time.monotonic() - began)
        return backend

    def _start(self, engine: bytes) -> Backend:
        backend = TensorRTBackend(self._trt, self._gpu, engine, self._graph)
        files = self.cache_entry.files()
        if files and backend.max_batch < self._capacity.max_batch:
            logger.warning(
                "This engine was built short of memory, for a batch of %d. To build it for %d, delete %s.",
                backend.max_batch,
                self._capacity.max_batch,
                files[0],
            )
        return check_backend(backend, self._graph, backend.max_batch)
