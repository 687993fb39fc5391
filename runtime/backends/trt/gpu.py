"""The GPU and its CUDA context."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError

OUT_OF_MEMORY_REMEDY = "Lower --max-batch or --workspace, stop other GPU programs, or export fewer --samples."


class Gpu:
    """The first visible GPU. CUDA_VISIBLE_DEVICES chooses another."""

    def __init__(self) -> None:
        self.cuda = _load_driver()
        device = self.cuda.Device(0)
        self.name: str = device.name()
        self.capability: tuple[int, int] = device.compute_capability()
        self.multiprocessors: int = device.get_attribute(self.cuda.device_attribute.MULTIPROCESSOR_COUNT)
        self.memory_gb: int = round(device.total_memory() / 2**30)

    @property
    def model(self) -> str:
        """The GPU's part of an engine's name. Name and capability alone are the same on every Orin."""
        major, minor = self.capability
        return f"{self.name} sm{major}{minor} {self.multiprocessors}sms {self.memory_gb}gb"

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the GPU's context current on this thread for the block, and turn CUDA's errors into ours.

        Contexts belong to threads, and one left on a thread's stack aborts the process at exit.
        """
        try:
            _primary_context(self.cuda).push()
            try:
                yield
            finally:
                self.cuda.Context.pop()
        except self.cuda.MemoryError:
            raise PstnError(f"{self.name} is out of memory. {OUT_OF_MEMORY_REMEDY}") from None
        except self.cuda.Error as error:
            raise PstnError(f"CUDA failed on {self.name}: {error}. Run pstn-doctor.") from None


@cache
def _primary_context(cuda: Any) -> Any:
    """Retain the context that TensorRT's CUDA runtime uses, once and until the process ends.

    pycuda's `detach` would leave it pushed, or do nothing from another thread, and a traceback may still hold
    TensorRT objects that need it.
    """
    return cuda.Device(0).retain_primary_context()


def _load_driver() -> Any:
    no_driver = "No NVIDIA GPU with a working driver was found ({}). Check nvidia-smi, or use --backend cpu."
    try:
        import pycuda.driver as cuda
    except ModuleNotFoundError:
        raise NotInstalledError("pycuda is not installed. Run ./install.sh jetson, or ./install.sh server.") from None
    except ImportError as error:
        raise BackendUnavailableError(no_driver.format(error)) from None
    try:
        cuda.init()
        count = cuda.Device.count()
    except (cuda.Error, UnicodeDecodeError) as error:  # Without a driver, the error's own text is garbage.
        cause = error if isinstance(error, cuda.Error) else "the driver did not start"
        raise BackendUnavailableError(no_driver.format(cause)) from None
    if not count:
        raise BackendUnavailableError(no_driver.format("the driver lists no device"))
    return cuda
