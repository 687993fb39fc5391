"""A stand-in for tensorrt. An engine is its ONNX graph under a header."""

import enum
import functools
import json
from pathlib import Path

import numpy as np
from stand_in_device import gpu as _gpu

from pstn.runtime.backends import onnx_runtime

__version__ = "10.3.0"

BuilderFlag = enum.IntEnum("BuilderFlag", ["TF32"])
MemoryPoolType = enum.IntEnum("MemoryPoolType", ["WORKSPACE"])
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", ["STRONGLY_TYPED"])
_ORINS_WARNINGS = (
    "Tactic Device request: 600MB Available: 302MB. Device memory is insufficient to use tactic.",
    "UNSUPPORTED_STATE: Skipping tactic 14 due to insufficient memory on requested size of 629145600",
)


@functools.cache
def _session(graph):
    onnxruntime = onnx_runtime.load_onnx_runtime("cpu")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _started(logger):
    _gpu.require_context()
    if "old driver" in _gpu.faults:
        logger.log(ILogger.Severity.ERROR, "CUDA initialization failure with error: 35")
        raise TypeError("pybind11::init(): factory function returned nullptr")
    return logger


def _shape(value):
    return tuple(size if isinstance(size, int) else -1 for size in value.shape)


class ILogger:
    Severity = enum.IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING"])

    def log(self, severity, msg):
        raise NotImplementedError


class IProgressMonitor:
    def phase_start(self, phase_name, parent_phase, num_steps):
        raise NotImplementedError

    def step_complete(self, phase_name, step):
        raise NotImplementedError

    def phase_finish(self, phase_name):
        raise NotImplementedError


class ITensor:
    __slots__ = ("name", "shape")


class INetworkDefinition:
    __slots__ = ("_graph",)

    def get_input(self, index):
        tensor, value = ITensor(), _session(self._graph).get_inputs()[index]
        tensor.name, tensor.shape = value.name, _shape(value)
        return tensor


class OnnxParser:
    __slots__ = ("_network", "num_errors")

    def __init__(self, network, logger):
        self._network, self.num_errors = network, int("unknown op" in _gpu.faults)

    def parse_from_file(self, model):
        _gpu.require(isinstance(model, str), "the path must be a str")
        return self.parse(Path(model).read_bytes())

    def parse(self, model):
        _gpu.require(isinstance(model, bytes), "the graph must be a buffer")
        self._network._graph = model
        return not self.num_errors

    def get_error(self, index):
        return "no importer for op Novel"


class IOptimizationProfile:
    __slots__ = ("_input", "_largest")

    def set_shape(self, input, min, opt, max):
        _gpu.require(1 == min[0] <= opt[0] <= max[0], "the profile is invalid")
        self._input, self._largest = input, max[0]


class ITimingCache:
    __slots__ = ("_content",)

    def serialize(self):
        return memoryview(b"timings")


class IBuilderConfig:
    __slots__ = ("_profile", "_tf32", "_workspace", "progress_monitor")

    def __init__(self):
        self._tf32 = True

    def clear_flag(self, flag):
        self._tf32 &= flag != BuilderFlag.TF32

    def set_memory_pool_limit(self, pool, pool_size):
        self._workspace = pool_size

    def add_optimization_profile(self, profile):
        self._profile = profile

    def create_timing_cache(self, serialized_timing_cache):
        _gpu.timings_given.append(serialized_timing_cache)
        return ITimingCache() if serialized_timing_cache in (b"", b"timings") else None

    def set_timing_cache(self, cache, ignore_mismatch):
        return True


class Builder:
    __slots__ = ("_logger",)

    def __init__(self, logger):
        self._logger = _started(logger)

    def create_network(self, flags):
        _gpu.require(flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED, "the network is weakly typed")
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        _gpu.require_context()
        _gpu.require(not config._tf32, "TF32 is on")
        _gpu.require(config._profile._input == network.get_input(0).name, "the profile is not the input's")
        precision = "fp16" if b"/fp16" in network._graph else "fp32"
        _gpu.builds.append((precision, config._profile._largest, config._workspace))
        config.progress_monitor.phase_start("Building engine", None, 1)
        if _gpu.during_build:
            _gpu.during_build()
        if not config.progress_monitor.step_complete("Building engine", 0):
            return None
        config.progress_monitor.phase_finish("Building engine")
        if "out of memory in build" in _gpu.faults:
            self._logger.log(ILogger.Severity.ERROR, "Error Code 2: OutOfMemory")
            return None
        if "host out of memory in build" in _gpu.faults:
            raise MemoryError("std::bad_alloc")
        is_short = _gpu.build_fits and not _gpu.build_fits(config._profile._largest, config._workspace)
        if is_short or "a tactic is skipped" in _gpu.faults:
            for warning in _ORINS_WARNINGS * 3:
                self._logger.log(ILogger.Severity.WARNING, warning)
        if "needs a large workspace" in _gpu.faults and config._workspace < 1 << 30:
            self._logger.log(ILogger.Severity.ERROR, "Could not find any implementation due to insufficient workspace")
            return None
        if is_short or f"no {precision} kernel" in _gpu.faults:
            self._logger.log(ILogger.Severity.ERROR, "Error Code 10: Could not find any implementation for node")
            return None
        header = {
            "chip": _gpu.chip,
            "largest": config._profile._largest,
            "wrong": f"wrong {precision}" in _gpu.faults,
        }
        return memoryview(json.dumps(header).encode() + b"\n" + network._graph)


class Runtime:
    __slots__ = ("_logger",)

    def __init__(self, logger):
        self._logger = _started(logger)

    def deserialize_cuda_engine(self, serialized_engine):
        _gpu.require_context()
        line, _, graph = serialized_engine.partition(b"\n")
        header = json.loads(line)
        if header["chip"] != _gpu.chip:
            self._logger.log(ILogger.Severity.ERROR, "The engine plan file is generated on an incompatible device")
            return None
        return ICudaEngine(header, _session(graph))


class ICudaEngine:
    __slots__ = ("_header", "_session", "_shapes", "num_io_tensors")

    def __init__(self, header, session):
        self._header, self._session = header, session
        self._shapes = {value.name: _shape(value) for value in (*session.get_inputs(), *session.get_outputs())}
        self.num_io_tensors = len(self._shapes)

    def get_tensor_name(self, index):
        return list(self._shapes)[index]

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def get_tensor_profile_shape(self, name, profile_index):
        _gpu.require(profile_index == 0, "there is one profile")
        largest = self._header["largest"]
        return [(count, *self._shapes[name][1:]) for count in (1, largest, largest)]

    def create_execution_context(self):
        _gpu.require_context()
        return IExecutionContext(self)


class IExecutionContext:
    __slots__ = ("_addresses", "_batch", "_engine")

    def __init__(self, engine):
        self._engine, self._addresses, self._batch = engine, {}, -1

    def set_input_shape(self, name, shape):
        fits = 1 <= shape[0] <= self._engine._header["largest"] and shape[1:] == self._engine._shapes[name][1:]
        self._batch = shape[0] if fits else -1
        return fits

    def get_tensor_shape(self, name):
        return (self._batch, *self._engine._shapes[name][1:])

    def set_tensor_address(self, name, memory):
        _gpu.require(type(memory) is int, "an address is an int")
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        _gpu.require_context()
        _gpu.require(self._batch > 0, "the input shape is unset")
        _gpu.require(self._addresses.keys() == self._engine._shapes.keys(), "an address is unset")
        session = self._engine._session
        [name] = (value.name for value in session.get_inputs())
        shape = self.get_tensor_shape(name)

        first = session.get_outputs()[0].name
        _gpu.batches.append(self._batch)

        def compute():
            image = _gpu.bytes_at(self._addresses[name], int(np.prod(shape))).reshape(shape)
            for output, values in zip(session.get_outputs(), session.run(None, {name: image}), strict=True):
                if output.name == first and self._engine._header["wrong"]:
                    values = np.roll(values, 1, axis=1)
                if output.name == first and "overflow" in _gpu.faults:
                    values = values * np.nan
                _gpu.bytes_at(self._addresses[output.name], values.nbytes)[:] = values.reshape(-1).view(np.uint8)

        _gpu.streams[stream_handle].append(compute)
        return "launch fails" not in _gpu.faults
