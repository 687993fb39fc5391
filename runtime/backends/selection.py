"""Choosing a backend and a precision, and saying so whenever it is not the first choice."""

from __future__ import annotations

import logging
from collections.abc import Callable

from pstn.runtime.backends.base import Backend, checked
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend, try_provider
from pstn.runtime.backends.open_vino import OpenVinoBackend
from pstn.runtime.backends.trt.engines import open_engine
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError, WrongAnswersError
from pstn.runtime.settings import BACKENDS, Capacity

logger = logging.getLogger(__name__)


def _open_cuda(bundle: Bundle, precision: str, capacity: Capacity) -> Backend:
    try_provider("cuda")
    if precision == "int8":
        raise BackendUnavailableError("The CUDA provider has no fast INT8. Use --backend tensorrt or cpu for it.")
    return _self_checked(OnnxRuntimeBackend(bundle.graph(precision), precision, "cuda"), bundle, capacity)


def _open_openvino(bundle: Bundle, precision: str, capacity: Capacity) -> Backend:
    return _self_checked(OpenVinoBackend(bundle.graph(precision), precision), bundle, capacity)


def _self_checked(backend: Backend, bundle: Bundle, capacity: Capacity) -> Backend:
    return checked(backend, bundle.reference(), bundle.limits(backend.precision), capacity.max_batch)


def _open_cpu(bundle: Bundle, precision: str, _: Capacity) -> Backend:
    """Export's gate has run this very file on this backend."""
    return OnnxRuntimeBackend(bundle.graph(precision), precision)


# In the order that `auto` tries them, each with its precisions in order of preference.
_OPENERS: dict[str, tuple[Callable[[Bundle, str, Capacity], Backend], tuple[str, ...]]] = {
    "tensorrt": (open_engine, ("fp16", "fp32")),
    "cuda": (_open_cuda, ("fp16", "fp32")),
    "cpu": (_open_cpu, ("fp32", "fp16")),
    "openvino": (_open_openvino, ("fp32", "fp16")),
}


def open_backend(bundle: Bundle, name: str, precision: str | None, capacity: Capacity) -> Backend:
    if name not in BACKENDS:
        raise PstnError(f"There is no backend {name!r}. Choose from {', '.join(BACKENDS)}.")
    if name != "auto":
        return _open_in_best_precision(bundle, name, precision, capacity)
    reasons = []
    for candidate in _OPENERS:
        try:
            return _open_in_best_precision(bundle, candidate, precision, capacity)
        except BackendUnavailableError as error:
            reasons.append(f"\n  {candidate}: {error}")
            if not isinstance(error, NotInstalledError):
                logger.warning("Not using the %s backend: %s", candidate, error)
    raise BackendUnavailableError("No backend works on this node." + "".join(reasons))


def _open_in_best_precision(bundle: Bundle, name: str, asked: str | None, capacity: Capacity) -> Backend:
    opener, preferred = _OPENERS[name]
    *first, last = [asked] if asked else [p for p in preferred if p in bundle.precisions] or ["int8"]
    for precision in first:
        try:
            return opener(bundle, precision, capacity)
        except WrongAnswersError as error:
            logger.warning("%s in %s GIVES WRONG ANSWERS here: %s. Trying %s.", name, precision, error, last)
    try:
        return opener(bundle, last, capacity)
    except WrongAnswersError as error:
        remedy = "--precision fp32" if last != "fp32" else "another --backend, or another version of it"
        raise WrongAnswersError(
            f"Refusing {name} in {last}, which gives wrong answers: {error}. Try {remedy}."
        ) from None
