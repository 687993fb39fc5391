"""An engine for this node: from the cache or newly built, and checked either way."""

from __future__ import annotations

import logging
import time

from pstn.runtime.backends.base import Backend, BuildFailedError, checked
from pstn.runtime.backends.trt.backend import TensorRTBackend, UnloadableEngineError
from pstn.runtime.backends.trt.building import build_engine
from pstn.runtime.backends.trt.cache import EngineSlot
from pstn.runtime.backends.trt.gpu import Gpu
from pstn.runtime.backends.trt.library import load_tensorrt
from pstn.runtime.bundle.graph import GraphSource
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, WrongAnswersError
from pstn.runtime.settings import Capacity

logger = logging.getLogger(__name__)


def open_engine(source: GraphSource, precision: str, capacity: Capacity) -> Backend:
    trt = load_tensorrt()
    try:
        gpu = Gpu()
    except NotInstalledError as error:  # A node that has TensorRT was meant to use it, so `auto` must warn.
        raise BackendUnavailableError(str(error)) from None
    graph = source.describe(precision)
    slot = EngineSlot(graph, capacity.max_batch, f"{gpu.model} trt{trt.__version__}")
    # A build that failed may succeed with another --workspace.
    rejected, unbuilt = "rejected", f"workspace{capacity.workspace_mb}.unbuilt"

    def start(engine: bytes) -> Backend:
        backend = TensorRTBackend(trt, gpu, engine, graph)
        if backend.max_batch < capacity.max_batch and (files := slot.files()):
            logger.warning(
                "This engine was built short of memory, for a batch of %d. To build it for %d, delete %s.",
                backend.max_batch,
                capacity.max_batch,
                files[0],
            )
        return checked(backend, graph, backend.max_batch)

    def start_cached(engine: bytes | None) -> Backend | None:
        try:
            return None if engine is None else start(engine)
        except (UnloadableEngineError, WrongAnswersError) as error:
            logger.warning("The cached %s engine is of no use here, and will be rebuilt: %s", precision, error)
            return None

    cached = slot.read()
    if backend := start_cached(cached):
        return backend
    with slot.locked():
        # Another process may have built it while this one waited.
        if (latest := slot.read()) != cached and (backend := start_cached(latest)):
            return backend
        if reason := slot.earlier_failure(rejected):
            raise WrongAnswersError(reason)
        if reason := slot.earlier_failure(unbuilt):
            raise BuildFailedError(f"{reason}.")
        logger.info("Building the %s engine for %s. This happens once, and may take minutes.", precision, gpu.name)
        began = time.monotonic()
        try:
            with gpu.current():
                engine, timings = build_engine(trt, graph.path, capacity, slot.timings())
            backend = start(engine)
        except WrongAnswersError as error:
            slot.note_failure(rejected, str(error))
            raise
        except BuildFailedError as error:
            # Only where FP32 can take over. A node that has no engine should try again at each start.
            if precision == "fp16" and "fp32" in source.precisions:
                slot.note_failure(unbuilt, str(error))
            raise
        try:
            path = slot.write(engine, timings)
        except BaseException:
            backend.close()
            raise
        logger.info("Built %s (%.0f MB) in %.0f s.", path, len(engine) / 1e6, time.monotonic() - began)
        return backend
