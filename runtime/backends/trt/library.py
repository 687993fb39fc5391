"""Loading TensorRT, and collecting its error messages."""

from __future__ import annotations

import logging
import re
from collections import deque
from dataclasses import dataclass
from functools import cache
from typing import Any

from pstn.runtime.errors import BackendUnavailableError, NotInstalledError

logger = logging.getLogger(__name__)

OLDEST = (10, 3)
NEWEST_MAJOR = 11
# TensorRT words it in all of these ways. Too small a workspace is "insufficient workspace", and does not match.
_SHORT_OF_MEMORY = re.compile(r"out ?of ?memory|memory is insufficient|insufficient memory|bad_alloc", re.IGNORECASE)


@dataclass(frozen=True)
class Failure:
    """What TensorRT logged before a call failed."""

    reason: str
    is_short_of_memory: bool


def load_tensorrt() -> Any:
    """Import a supported TensorRT, or raise with the remedy."""
    try:
        import tensorrt
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorrt":
            raise NotInstalledError(
                "TensorRT is not installed. On a server, pstn's `trt` extra has it. On a Jetson, run `sudo apt install "
                "nvidia-jetpack`, and use JetPack's python3 in an environment with --system-site-packages."
            ) from None
        raise BackendUnavailableError(f"TensorRT does not load ({error}). {_import_remedy(error)}") from None
    version = tuple(int(number) for number in re.findall(r"\d+", tensorrt.__version__)[:2])
    if version < OLDEST or version[0] > NEWEST_MAJOR:
        raise BackendUnavailableError(
            f"TensorRT {tensorrt.__version__} is not supported. Install 10.3 to 11.x; a Jetson needs "
            "JetPack 6.1 or later."
        )
    return tensorrt


def _import_remedy(error: Exception) -> str:
    if "nvdla" in str(error):
        return "Some JetPack 6 systems lack its DLA compiler. Run `sudo apt install nvidia-l4t-dla-compiler`."
    return "On a Jetson, run `sudo apt install nvidia-jetpack`. On a server, run ./install.sh into a new folder."


@cache
def shared_logger(trt: Any) -> Any:
    """Return the one logger of this process. TensorRT keeps the first that it is given, and ignores later ones."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=3)
            self.is_short_of_memory = False

        def log(self, severity: Any, message: str) -> None:
            is_error = severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR)
            if not is_error and severity != trt.ILogger.Severity.WARNING:
                return
            # An Orin speaks of memory only in warnings, two for each kernel that it skips. Its error names no cause.
            is_about_memory = _SHORT_OF_MEMORY.search(message) is not None
            if is_error:
                self.errors.append(message)
            elif not (is_about_memory and self.is_short_of_memory):
                logger.warning("TensorRT: %s", message)
            self.is_short_of_memory |= is_about_memory

    return Logger()


def start(trt: Any, factory: Any) -> Any:
    """Create a `trt.Builder` or a `trt.Runtime`. Where CUDA does not start, the bindings raise a TypeError."""
    clear_log(trt)
    try:
        return factory(shared_logger(trt))
    except TypeError:
        raise BackendUnavailableError(
            f"TensorRT cannot start CUDA ({take_failure(trt).reason}). Update the driver; with one for CUDA 12, "
            "install tensorrt-cu12 in place of tensorrt, as ./install.sh does."
        ) from None


def take_failure(trt: Any) -> Failure:
    """Return and clear what was logged. On failure TensorRT returns None or False, and tells only its logger."""
    logged = shared_logger(trt)
    failure = Failure("; ".join(logged.errors) or "it gave no reason", logged.is_short_of_memory)
    clear_log(trt)
    return failure


def clear_log(trt: Any) -> None:
    """Forget what was logged, so that it is not taken for the cause of a later failure."""
    logged = shared_logger(trt)
    logged.errors.clear()
    logged.is_short_of_memory = False
