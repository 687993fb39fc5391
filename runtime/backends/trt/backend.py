"""Running an engine: buffers allocated once, one stream."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.backends.base import BuildFailedError
from pstn.runtime.backends.trt.gpu import OUT_OF_MEMORY_REMEDY, Gpu
from pstn.runtime.backends.trt.library import is_out_of_memory, start, take_errors
from pstn.runtime.bundle.comparison import refuse_other_outputs
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import PstnError


class UnloadableEngineError(BuildFailedError):
    """TensorRT cannot load an engine, such as one that was built on another GPU."""


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, trt: Any, gpu: Gpu, engine: bytes, graph: Graph, max_batch: int) -> None:
        self.precision, self.device = graph.precision, f"{gpu.name}, TensorRT {trt.__version__}"
        self._trt, self._gpu, self._max_batch, self._input = trt, gpu, max_batch, graph.input_name
        # By tensor, with a row for each image of the largest batch. The host's are pinned arrays.
        self._on_host: dict[str, Any] = {}
        self._on_device: dict[str, Any] = {}
        self._runtime: Any = None
        self._engine: Any = None
        self._execution: Any = None
        self._stream: Any = None
        try:
            with gpu.current():
                self._load(engine)
                self._allocate(graph)
        except BaseException:
            self.close()
            raise

    def run(self, images: Pixels) -> Outputs:
        with self._gpu.current():
            starts = range(0, len(images), self._max_batch)
            return join_outputs([self._run_once(images[start : start + self._max_batch]) for start in starts])

    def close(self) -> None:
        # After a CUDA fault every call fails, and the fault is the error to report.
        with contextlib.suppress(PstnError), self._gpu.current():
            try:
                if self._stream is not None:
                    self._stream.synchronize()
            finally:
                # In the reverse of the order of creation, while their context is still current.
                self._execution = None
                self._engine = None
                self._runtime = None
                self._stream = None
                while self._on_device:
                    self._on_device.popitem()[1].free()
                while self._on_host:
                    self._on_host.popitem()[1].base.free()

    def _load(self, engine: bytes) -> None:
        self._runtime = start(self._trt, self._trt.Runtime)
        self._engine = self._runtime.deserialize_cuda_engine(engine)
        if self._engine is None:
            reason = take_errors(self._trt)
            if is_out_of_memory(reason):
                raise PstnError(f"{self._gpu.name} is out of memory ({reason}). {OUT_OF_MEMORY_REMEDY}")
            raise UnloadableEngineError(f"TensorRT cannot load the engine ({reason}). Run pstn-doctor.")
        self._execution = self._engine.create_execution_context()
        if self._execution is None:
            raise PstnError(f"TensorRT cannot start the engine ({take_errors(self._trt)}). {OUT_OF_MEMORY_REMEDY}")

    def _allocate(self, graph: Graph) -> None:
        cuda, reference = self._gpu.cuda, graph.reference
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        refuse_other_outputs(reference.outputs, set(names) - {self._input})
        self._stream = cuda.Stream()
        largest = (self._max_batch, *reference.images.shape[1:])
        self._require(self._execution.set_input_shape(self._input, largest), "take the largest batch")
        for name in names:
            # The types are the reference's. trt.nptype would need a numpy that JetPack may lack.
            dtype = (reference.images if name == self._input else reference.outputs[name]).dtype
            shape = tuple(self._execution.get_tensor_shape(name))
            self._on_device[name] = cuda.mem_alloc(math.prod(shape) * dtype.itemsize)
            self._on_host[name] = cuda.pagelocked_empty(shape, dtype)
            self._require(self._execution.set_tensor_address(name, int(self._on_device[name])), f"bind {name}")

    def _run_once(self, images: Pixels) -> Outputs:
        cuda, stream, count = self._gpu.cuda, self._stream, len(images)
        used = {name: host[:count] for name, host in self._on_host.items()}
        image = used.pop(self._input)
        self._require(self._execution.set_input_shape(self._input, images.shape), f"take the shape {images.shape}")
        image[:] = images
        try:
            cuda.memcpy_htod_async(self._on_device[self._input], image, stream)
            self._require(self._execution.execute_async_v3(stream.handle), "run")
            for name, host in used.items():
                cuda.memcpy_dtoh_async(host, self._on_device[name], stream)
        finally:
            stream.synchronize()
        return {name: host.copy() for name, host in used.items()}

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise PstnError(f"The TensorRT engine failed to {action}: {take_errors(self._trt)}. Run pstn-doctor.")
