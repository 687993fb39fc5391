"""An engine for this node: from the cache or newly built, and checked either way."""

from __future__ import annotations

import logging
import time

from pstn.runtime.backends.base import Backend, checked
from pstn.runtime.backends.trt.backend import TensorRTBackend, UnloadableEngineError
from pstn.runtime.backends.trt.building import EngineBuilder
from pstn.runtime.backends.trt.cache import EngineSlot
from pstn.runtime.backends.trt.gpu import Gpu
from pstn.runtime.backends.trt.library import load_tensorrt
from pstn.runtime.bundle.bundle import GRAPHS, Bundle
from pstn.runtime.errors import WrongAnswersError
from pstn.runtime.io.files import read_text
from pstn.runtime.settings import Capacity

logger = logging.getLogger(__name__)


def open_engine(bundle: Bundle, precision: str, capacity: Capacity) -> Backend:
    trt, gpu = load_tensorrt(), Gpu()
    graph, reference = bundle.graph(precision), bundle.reference()
    node = "{} sm{}{} trt{}".format(gpu.name, *gpu.capability, trt.__version__)
    slot = EngineSlot(bundle.path, bundle.manifest.hashes[GRAPHS[precision]], precision, capacity.max_batch, node)

    def start(engine: bytes) -> Backend:
        backend = TensorRTBackend(trt, gpu, engine, precision, capacity.max_batch)
        return checked(backend, reference, bundle.limits(precision), capacity.max_batch)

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
        if (rejection := slot.rejection_path()).exists():
            raise WrongAnswersError(f"{read_text(rejection)} (found before; delete {rejection} to build it again)")
        logger.info("Building the %s engine for %s. This happens once, and may take minutes.", precision, gpu.name)
        began = time.monotonic()
        with gpu.current():
            engine, timings = EngineBuilder(trt, graph, capacity).build(slot.timings())
        try:
            backend = start(engine)
        except WrongAnswersError as error:
            slot.reject(str(error))
            raise
        try:
            path = slot.write(engine, timings)
        except BaseException:
            backend.close()
            raise
        logger.info("Built %s (%.0f MB) in %.0f s.", path, len(engine) / 1e6, time.monotonic() - began)
        return backend
