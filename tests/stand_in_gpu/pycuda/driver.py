"""A stand-in for pycuda.driver. Work on a stream happens only when the stream is synchronized."""

import enum
import threading

import numpy as np
from stand_in_device import gpu as _gpu

device_attribute = enum.IntEnum("device_attribute", ["MULTIPROCESSOR_COUNT"])


class Error(Exception):
    pass


class MemoryError(Error):
    pass


def init():
    if "no driver" in _gpu.faults:
        raise UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte")


def get_driver_version():
    return 12060


def mem_get_info():
    _gpu.require_context()
    return 6 << 30, 8 << 30


class Context:
    __slots__ = ()

    def push(self):
        _gpu.depths[threading.get_ident()] = _gpu.depths.get(threading.get_ident(), 0) + 1

    @staticmethod
    def pop():
        _gpu.require_context()
        _gpu.depths[threading.get_ident()] -= 1


class Device:
    __slots__ = ()

    def __init__(self, index):
        _gpu.require(index == 0, "there is one device")

    @staticmethod
    def count():
        return 1

    def name(self):
        return _gpu.name

    def compute_capability(self):
        return _gpu.capability

    def get_attribute(self, attribute):
        return {device_attribute.MULTIPROCESSOR_COUNT: _gpu.multiprocessors}[attribute]

    def total_memory(self):
        return _gpu.memory_bytes

    def retain_primary_context(self):
        _gpu.retained += 1
        return Context()


class Stream:
    __slots__ = ("handle",)

    def __init__(self):
        _gpu.require_context()
        self.handle = len(_gpu.streams) + 1
        _gpu.streams[self.handle] = []

    def synchronize(self):
        _gpu.require_context()
        _gpu.overlaps += bool(_gpu.streams[self.handle]) and sum(map(bool, _gpu.streams.values())) > 1
        while _gpu.streams[self.handle]:
            _gpu.streams[self.handle].pop(0)()


class DeviceAllocation:
    __slots__ = ("_address",)

    def __init__(self, size):
        _gpu.allocations += 1
        self._address = _gpu.allocations << 32
        _gpu.memory[self._address] = np.full(size, 255, np.uint8)

    def __int__(self):
        return self._address

    def free(self):
        _gpu.require_context()
        _gpu.require(_gpu.memory.pop(self._address, None) is not None, "freed twice")


class PagelockedHostAllocation(bytearray):
    def free(self):
        _gpu.require_context()
        self[:] = b"\xff" * len(self)
        _gpu.pinned -= 1


def mem_alloc(size):
    _gpu.require_context()
    if "out of memory" in _gpu.faults and len(_gpu.memory) == 2:
        raise MemoryError("cuMemAlloc failed: out of memory")
    return DeviceAllocation(size)


def pagelocked_empty(shape, dtype):
    _gpu.require_context()
    _gpu.allocations += 1
    _gpu.pinned += 1
    return np.ndarray(shape, dtype, PagelockedHostAllocation(int(np.prod(shape)) * np.dtype(dtype).itemsize))


def _pinned_bytes(array):
    _gpu.require_context()
    owner = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    _gpu.require(isinstance(owner, PagelockedHostAllocation), "an asynchronous copy needs pinned memory")
    _gpu.require(array.flags.c_contiguous, "the array is not contiguous")
    return array.reshape(-1).view(np.uint8)


def memcpy_htod_async(dest, src, stream):
    host = _pinned_bytes(src)
    _gpu.streams[stream.handle].append(lambda: np.copyto(_gpu.bytes_at(int(dest), len(host)), host))


def memcpy_dtoh_async(dest, src, stream):
    host = _pinned_bytes(dest)
    host[:] = 255  # NaN, for whoever reads it before synchronizing.
    _gpu.streams[stream.handle].append(lambda: np.copyto(host, _gpu.bytes_at(int(src), len(host))))
