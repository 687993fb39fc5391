"""Running an engine: buffers allocated once, one stream."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.backends.trt.gpu import OUT_OF_MEMORY_REMEDY, Gpu
from pstn.runtime.backends.trt.library import shared_logger, take_errors
from pstn.runtime.errors import PstnError

_INPUT = "image"


class UnloadableEngineError(PstnError):
    """TensorRT refuses these bytes, as it does an engine from another GPU."""


@dataclass(frozen=True)
class _Buffer:
    host: Any
    """A pinned array, with a row for each image of the largest batch."""
    device: Any


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, trt: Any, gpu: Gpu, engine: bytes, precision: str, max_batch: int) -> None:
        self.precision, self.device = precision, f"{gpu.name}, TensorRT {trt.__version__}"
        self._trt, self._gpu, self._max_batch = trt, gpu, max_batch
        self._buffers: dict[str, _Buffer] = {}
        self._runtime: Any = None
        self._engine: Any = None
        self._execution: Any = None
        self._stream: Any = None
        try:
            with gpu.current():
                self._load(engine)
                self._allocate()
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
                while self._buffers:
                    _, buffer = self._buffers.popitem()
                    buffer.device.free()
                    buffer.host.base.free()
        self._gpu.release()

    def _load(self, engine: bytes) -> None:
        self._runtime = self._trt.Runtime(shared_logger(self._trt))
        self._engine = self._runtime.deserialize_cuda_engine(engine)
        if self._engine is None:
            reason = take_errors(self._trt)
            if "outofmemory" in reason.lower().replace(" ", ""):
                raise PstnError(f"{self._gpu.name} is out of memory ({reason}). {OUT_OF_MEMORY_REMEDY}")
            raise UnloadableEngineError(f"TensorRT cannot load the engine ({reason}). Run pstn-doctor.")
        self._execution = self._engine.create_execution_context()
        if self._execution is None:
            raise PstnError(
                f"TensorRT cannot start the engine ({take_errors(self._trt)}). {OUT_OF_MEMORY_REMEDY}"
            )

    def _allocate(self) -> None:
        cuda, engine = self._gpu.cuda, self._engine
        self._stream = cuda.Stream()
        largest = (self._max_batch, *tuple(engine.get_tensor_shape(_INPUT))[1:])
        self._require(self._execution.set_input_shape(_INPUT, largest), "take the largest batch")
        for index in range(engine.num_io_tensors):
            name = engine.get_tensor_name(index)
            # The types are the bundle format's. trt.nptype would need a numpy that JetPack may lack.
            dtype = np.uint8 if name == _INPUT else np.float32
            host = cuda.pagelocked_empty(tuple(self._execution.get_tensor_shape(name)), dtype)
            self._buffers[name] = buffer = _Buffer(host, cuda.mem_alloc(host.nbytes))
            self._require(self._execution.set_tensor_address(name, int(buffer.device)), f"bind {name}")

    def _run_once(self, images: Pixels) -> Outputs:
        cuda, stream, count = self._gpu.cuda, self._stream, len(images)
        image = self._buffers[_INPUT]
        outputs = {name: buffer for name, buffer in self._buffers.items() if name != _INPUT}
        self._require(self._execution.set_input_shape(_INPUT, images.shape), f"take the shape {images.shape}")
        image.host[:count] = images
        try:
            cuda.memcpy_htod_async(image.device, image.host[:count], stream)
            self._require(self._execution.execute_async_v3(stream.handle), "run")
            for buffer in outputs.values():
                cuda.memcpy_dtoh_async(buffer.host[:count], buffer.device, stream)
        finally:
            stream.synchronize()
        return {name: np.array(buffer.host[:count]) for name, buffer in outputs.items()}

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise PstnError(
                f"The TensorRT engine failed to {action}: {take_errors(self._trt)}. Run pstn-doctor."
            )
