"""Running an engine: buffers allocated once, and one batch copied in while the engine works on another."""

from __future__ import annotations

import contextlib
import math
from itertools import cycle
from typing import Any

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.backends.base import BuildFailedError
from pstn.runtime.backends.trt.gpu import OUT_OF_MEMORY_REMEDY, Gpu
from pstn.runtime.backends.trt.library import start, take_failure
from pstn.runtime.bundle.comparison import refuse_other_outputs
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import PstnError

_SPARE_INPUT = ""
"""No tensor has this name."""


class UnloadableEngineError(BuildFailedError):
    """TensorRT cannot load an engine, such as one that was built on another GPU."""


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, trt: Any, gpu: Gpu, engine: bytes, graph: Graph) -> None:
        self.precision, self.device = graph.precision, f"{gpu.name}, TensorRT {trt.__version__}"
        self._trt, self._gpu, self._input = trt, gpu, graph.input_name
        # By tensor, with a row for each image of the largest batch. The host's are pinned arrays.
        self._on_host: dict[str, Any] = {}
        self._on_device: dict[str, Any] = {}
        self._runtime: Any = None
        self._engine: Any = None
        self._execution: Any = None
        self._stream: Any = None
        self._copying: Any = None
        try:
            with gpu.current():
                self._load(engine)
                self.max_batch = self._largest_batch()
                self._allocate(graph)
        except BaseException:
            self.close()
            raise

    def run(self, images: Pixels) -> Outputs:
        with self._gpu.current():
            batches = [images[start : start + self.max_batch] for start in range(0, len(images), self.max_batch)]
            slots, parts = cycle((self._input, _SPARE_INPUT)), []
            try:
                self._copy_in(batches[0], slot := next(slots))
                for batch, following in zip(batches, [*batches[1:], None], strict=True):
                    self._copying.synchronize()
                    answers = self._launch(batch, slot)
                    if following is not None:
                        self._copy_in(following, slot := next(slots))
                    self._stream.synchronize()
                    parts.append({name: host.copy() for name, host in answers.items()})
            finally:
                self._finish()
            return join_outputs(parts)

    def close(self) -> None:
        # After a CUDA fault every call fails, and the fault is the error to report.
        with contextlib.suppress(PstnError), self._gpu.current():
            try:
                self._finish()
            finally:
                # In the reverse of the order of creation, while their context is still current.
                self._execution = None
                self._engine = None
                self._runtime = None
                self._stream = self._copying = None
                while self._on_device:
                    self._on_device.popitem()[1].free()
                while self._on_host:
                    self._on_host.popitem()[1].base.free()

    def _load(self, engine: bytes) -> None:
        self._runtime = start(self._trt, self._trt.Runtime)
        self._engine = self._runtime.deserialize_cuda_engine(engine)
        if self._engine is None:
            failure = take_failure(self._trt)
            if failure.is_short_of_memory:
                raise PstnError(f"{self._gpu.name} is out of memory ({failure.reason}). {OUT_OF_MEMORY_REMEDY}")
            raise UnloadableEngineError(f"TensorRT cannot load the engine ({failure.reason}). Run pstn-doctor.")
        self._execution = self._engine.create_execution_context()
        if self._execution is None:
            reason = take_failure(self._trt).reason
            raise PstnError(f"TensorRT cannot start the engine ({reason}). {OUT_OF_MEMORY_REMEDY}")

    def _largest_batch(self) -> int:
        """Ask the engine, since one that was built short of memory takes less than was asked for."""
        _, _, largest = self._engine.get_tensor_profile_shape(self._input, 0)
        return int(largest[0])

    def _allocate(self, graph: Graph) -> None:
        cuda, reference = self._gpu.cuda, graph.reference
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        refuse_other_outputs(reference.outputs, set(names) - {self._input})
        self._stream, self._copying = cuda.Stream(), cuda.Stream()
        largest = (self.max_batch, *reference.images.shape[1:])
        self._require(self._execution.set_input_shape(self._input, largest), "take the largest batch")
        for name in names:
            # The types are the reference's. trt.nptype would need a numpy that JetPack may lack.
            dtype = (reference.images if name == self._input else reference.outputs[name]).dtype
            shape = tuple(self._execution.get_tensor_shape(name))
            for slot in (name, _SPARE_INPUT) if name == self._input else (name,):
                self._on_device[slot] = cuda.mem_alloc(math.prod(shape) * dtype.itemsize)
                self._on_host[slot] = cuda.pagelocked_empty(shape, dtype)
            self._require(self._execution.set_tensor_address(name, int(self._on_device[name])), f"bind {name}")

    def _copy_in(self, images: Pixels, slot: str) -> None:
        pinned = self._on_host[slot][: len(images)]
        pinned[:] = images
        self._gpu.cuda.memcpy_htod_async(self._on_device[slot], pinned, self._copying)

    def _launch(self, images: Pixels, slot: str) -> Outputs:
        """Return the pinned arrays that will hold the answers once the stream is synchronized."""
        self._require(self._execution.set_input_shape(self._input, images.shape), f"take the shape {images.shape}")
        self._require(self._execution.set_tensor_address(self._input, int(self._on_device[slot])), "bind its input")
        self._require(self._execution.execute_async_v3(self._stream.handle), "run")
        inputs = (self._input, _SPARE_INPUT)
        answers = {name: host[: len(images)] for name, host in self._on_host.items() if name not in inputs}
        for name, host in answers.items():
            self._gpu.cuda.memcpy_dtoh_async(host, self._on_device[name], self._stream)
        return answers

    def _finish(self) -> None:
        for stream in filter(None, (self._copying, self._stream)):
            stream.synchronize()

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            reason = take_failure(self._trt).reason
            raise PstnError(f"The TensorRT engine failed to {action}: {reason}. Run pstn-doctor.")
