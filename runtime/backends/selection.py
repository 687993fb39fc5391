"""Choosing a backend and a precision, with a warning for each that is installed and does not work."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence

from pstn.runtime.backends.base import Backend, BuildFailedError, checked
from pstn.runtime.backends.candidates import Candidate, all_candidates, proven_candidates
from pstn.runtime.backends.fastest import Contest, open_fastest
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend, load_onnx_runtime, try_provider
from pstn.runtime.backends.open_vino import OpenVinoBackend, load_openvino
from pstn.runtime.backends.trt.engines import open_engine
from pstn.runtime.bundle.graph import Graph, GraphSource
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError, WrongAnswersError
from pstn.runtime.settings import BACKENDS, CPU_BACKENDS, Capacity

logger = logging.getLogger(__name__)

_IMAGES_CHECKED_ON_CPU = 5
"""How many reference images `cpu` answers at start. A large model takes seconds for each, and export ran them all."""


def _open_cuda(source: GraphSource, precision: str, capacity: Capacity) -> Backend:
    try_provider("cuda")
    if precision == "int8":
        raise BackendUnavailableError("The CUDA provider has no fast INT8. Use --backend tensorrt or cpu for it.")
    graph = source.describe(precision)
    backend = OnnxRuntimeBackend(graph.path, precision, "cuda", input_name=graph.input_name, threads=capacity.threads)
    return checked(backend, graph, capacity.max_batch)


def _open_cpu(source: GraphSource, precision: str, capacity: Capacity) -> Backend:
    load_onnx_runtime("cpu")
    graph = source.describe(precision)
    backend = _load_on_cpu("cpu", graph, capacity)
    return checked(backend, graph, min(capacity.max_batch, _IMAGES_CHECKED_ON_CPU - 1), _IMAGES_CHECKED_ON_CPU)


def _open_openvino(source: GraphSource, precision: str, capacity: Capacity) -> Backend:
    load_openvino()
    graph = source.describe(precision)
    return checked(_load_on_cpu("openvino", graph, capacity), graph, capacity.max_batch)


def _load_on_cpu(name: str, graph: Graph, capacity: Capacity) -> Backend:
    """Load a graph without checking its answers."""
    if name == "openvino":
        return OpenVinoBackend(graph, capacity.threads)
    return OnnxRuntimeBackend(graph.path, graph.precision, input_name=graph.input_name, threads=capacity.threads)


# In the order that `auto` tries them, each with its precisions in order of preference.
_OPENERS: dict[str, tuple[Callable[[GraphSource, str, Capacity], Backend], tuple[str, ...]]] = {
    "tensorrt": (open_engine, ("fp16", "fp32")),
    "cuda": (_open_cuda, ("fp16", "fp32")),
    "cpu": (_open_cpu, ("fp32", "fp16")),
    "openvino": (_open_openvino, ("fp32", "fp16")),
}


def open_backend(source: GraphSource, name: str, precision: str | None, capacity: Capacity) -> Backend:
    """Open a backend that has reproduced the reference answers.

    Without `precision`, a GPU takes FP16 if that works, and a CPU the fastest that is proven for the source.
    """
    if name not in BACKENDS:
        raise PstnError(f"There is no backend {name!r}. Choose from {', '.join(BACKENDS)}.")
    if precision == "fastest":
        names = list(_OPENERS) if name == "auto" else [name]
        exact = source.describe(source.precisions[0])
        return open_fastest(_contest(source, exact, all_candidates(source, names), capacity))
    if precision == "bf16":
        if name not in ("auto", "openvino"):
            raise BackendUnavailableError(f"The {name} backend has no bf16. Use --backend openvino.")
        name = "openvino"
    if precision is None and name in CPU_BACKENDS and (tuned := _open_tuned(source, [name], capacity)):
        return tuned
    if name != "auto":
        return _open_in_best_precision(source, name, precision, capacity)
    reasons = []
    for candidate in _OPENERS:
        if precision is None and candidate == "cpu" and (tuned := _open_tuned(source, CPU_BACKENDS, capacity)):
            return tuned
        try:
            return _open_in_best_precision(source, candidate, precision, capacity)
        except BackendUnavailableError as error:
            reasons.append(f"\n  {candidate}: {error}")
            if not isinstance(error, NotInstalledError):
                logger.warning("Not using the %s backend: %s", candidate, error)
    raise BackendUnavailableError("No backend works on this node." + "".join(reasons))


def _open_tuned(source: GraphSource, names: Sequence[str], capacity: Capacity) -> Backend | None:
    """Open the fastest proven precision of those CPU backends. None means that there is nothing to choose between."""
    exact = source.describe(source.precisions[0])
    candidates = proven_candidates(source, exact, names)
    if len(candidates) < 2:
        return None
    return open_fastest(_contest(source, exact, candidates, capacity))


def _contest(source: GraphSource, graph: Graph, candidates: Sequence[Candidate], capacity: Capacity) -> Contest:
    def open_checked(candidate: Candidate) -> Backend:
        return _open_in_best_precision(source, candidate.backend, candidate.precision, capacity)

    def open_unchecked(candidate: Candidate) -> Backend:
        if candidate.backend not in CPU_BACKENDS:  # An engine is checked before it is cached.
            return open_checked(candidate)
        return _load_on_cpu(candidate.backend, source.describe(candidate.precision), capacity)

    return Contest(graph, candidates, capacity, open_unchecked=open_unchecked, open_checked=open_checked)


def _open_in_best_precision(source: GraphSource, name: str, asked: str | None, capacity: Capacity) -> Backend:
    opener, preferred = _OPENERS[name]
    *first, last = [asked] if asked else [p for p in preferred if p in source.precisions] or ["int8"]
    for precision in first:
        try:
            return opener(source, precision, capacity)
        except WrongAnswersError as error:
            logger.warning("%s in %s GIVES WRONG ANSWERS here: %s. Trying %s.", name, precision, error, last)
        except BuildFailedError as error:
            logger.warning("%s in %s does not build here: %s Trying %s.", name, precision, error, last)
    try:
        return opener(source, last, capacity)
    except WrongAnswersError as error:
        untried = last != "fp32" and "fp32" not in first
        remedy = "--precision fp32" if untried else "another --backend, or another version of it"
        raise WrongAnswersError(
            f"Refusing {name} in {last}, which gives wrong answers: {error}. Try {remedy}."
        ) from None
