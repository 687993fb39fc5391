"""Running an engine: buffers allocated once, and one batch copied in while the engine works on another."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.backends.base import BuildFailedError
from pstn.runtime.backends.trt.gpu import OUT_OF_MEMORY_REMEDY, Gpu
from pstn.runtime.backends.trt.library import start, take_failure
from pstn.runtime.bundle.comparison import refuse_other_outputs
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import PstnError

_SPARE_INPUT = ""
"""The name of the second input buffer, which is filled while the engine reads the first. No tensor has this name."""


class UnloadableEngineError(BuildFailedError):
    """TensorRT cannot load an engine, such as one that was built on another GPU."""


class TensorRTBackend:
    """Runs a serialized engine on the GPU."""

    name = "tensorrt"

    def __init__(self, trt: Any, gpu: Gpu, engine: bytes, graph: Graph) -> None:
        self.precision = graph.precision
        self.device = f"{gpu.name}, TensorRT {trt.__version__}"
        self._trt = trt
        self._gpu = gpu
        self._input = graph.input_name
        self._input_slots = (self._input, _SPARE_INPUT)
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
            slot, next_slot = self._input_slots
            parts = []
            try:
                self._copy_in(batches[0], slot)
                for index, batch in enumerate(batches):
                    self._copying.synchronize()
                    answers = self._launch(batch, slot)
                    if index + 1 < len(batches):
                        self._copy_in(batches[index + 1], next_slot)
                    slot, next_slot = next_slot, slot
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
                self._stream = None
                self._copying = None
                while self._on_device:
                    _, allocation = self._on_device.popitem()
                    allocation.free()
                while self._on_host:
                    _, pinned = self._on_host.popitem()
                    pinned.base.free()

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
        """Read the engine's largest batch. One that was built short of memory takes less than was asked for."""
        _, _, largest = self._engine.get_tensor_profile_shape(self._input, 0)
        return int(largest[0])

    def _allocate(self, graph: Graph) -> None:
        cuda = self._gpu.cuda
        reference = graph.reference
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        refuse_other_outputs(reference.outputs, set(names) - {self._input})
        self._stream = cuda.Stream()
        self._copying = cuda.Stream()
        largest = (self.max_batch, *reference.images.shape[1:])
        self._require(self._execution.set_input_shape(self._input, largest), "take the largest batch")
        for name in names:
            # The types are the reference's. trt.nptype would need a numpy that JetPack may lack.
            if name == self._input:
                dtype: Any = reference.images.dtype
                slots: tuple[str, ...] = self._input_slots
            else:
                dtype = reference.outputs[name].dtype
                slots = (name,)
            shape = tuple(self._execution.get_tensor_shape(name))
            for slot in slots:
                self._on_device[slot] = cuda.mem_alloc(math.prod(shape) * dtype.itemsize)
                self._on_host[slot] = cuda.pagelocked_empty(shape, dtype)
            self._require(self._execution.set_tensor_address(name, int(self._on_device[name])), f"bind {name}")

    def _copy_in(self, images: Pixels, slot: str) -> None:
        pinned = self._on_host[slot][: len(images)]
        pinned[:] = images
        self._gpu.cuda.memcpy_htod_async(self._on_device[slot], pinned, self._copying)

    def _launch(self, images: Pixels, slot: str) -> Outputs:
        """Start the engine, and return the pinned arrays that will hold its answers once the stream is synchronized."""
        self._require(self._execution.set_input_shape(self._input, images.shape), f"take the shape {images.shape}")
        self._require(self._execution.set_tensor_address(self._input, int(self._on_device[slot])), "bind its input")
        self._require(self._execution.execute_async_v3(self._stream.handle), "run")
        answers = {name: host[: len(images)] for name, host in self._on_host.items() if name not in self._input_slots}
        for name, host in answers.items():
            self._gpu.cuda.memcpy_dtoh_async(host, self._on_device[name], self._stream)
        return answers

    def _finish(self) -> None:
        """Wait until the GPU no longer uses any buffer."""
        for stream in (self._copying, self._stream):
            if stream is not None:
                stream.synchronize()

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            reason = take_failure(self._trt).reason
            raise PstnError(f"The TensorRT engine failed to {action}: {reason}. Run pstn-doctor.")
