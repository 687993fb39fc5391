"""Loading TensorRT, and collecting its error messages."""

from __future__ import annotations

import logging
import re
from collections import deque
from functools import cache
from typing import Any

from pstn.runtime.errors import BackendUnavailableError, NotInstalledError

logger = logging.getLogger(__name__)

OLDEST, NEWEST_MAJOR = (10, 3), 11


def load_tensorrt() -> Any:
    try:
        import tensorrt
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorrt":
            raise NotInstalledError(
                "TensorRT is not installed. On a server, pstn's `trt` extra has it; on a Jetson, make the "
                "environment with --system-site-packages."
            ) from None
        raise BackendUnavailableError(f"TensorRT does not load ({error}). Run pstn-doctor.") from None
    version = tuple(int(number) for number in re.findall(r"\d+", tensorrt.__version__)[:2])
    if version < OLDEST or version[0] > NEWEST_MAJOR:
        raise BackendUnavailableError(
            f"TensorRT {tensorrt.__version__} is not supported. Install 10.3 to 11.x; a Jetson needs "
            "JetPack 6.1 or later."
        )
    return tensorrt


@cache
def shared_logger(trt: Any) -> Any:
    """The one logger of this process: TensorRT keeps the first that it is given, and ignores later ones."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=3)

        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                self.errors.append(message)
            elif severity == trt.ILogger.Severity.WARNING:
                logger.warning("TensorRT: %s", message)

    return Logger()


def start(trt: Any, factory: Any) -> Any:
    """Create a `trt.Builder` or a `trt.Runtime`. Where CUDA does not start, the bindings raise a TypeError."""
    try:
        return factory(shared_logger(trt))
    except TypeError:
        raise BackendUnavailableError(
            f"TensorRT cannot start CUDA ({take_errors(trt)}). Update the driver; with one for CUDA 12, "
            "install tensorrt-cu12 in place of tensorrt, as ./install.sh does."
        ) from None


def take_errors(trt: Any) -> str:
    """Return and clear the logged errors. On failure TensorRT returns None or False, and tells only its logger."""
    errors = shared_logger(trt).errors
    text = "; ".join(errors) or "it gave no reason"
    errors.clear()
    return text


def is_out_of_memory(errors: str) -> bool:
    return "outofmemory" in errors.lower().replace(" ", "")
