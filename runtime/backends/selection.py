"""Choosing a backend and a precision, with a warning for each that is installed and does not work."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence

from pstn.runtime.backends.base import Backend, BuildFailedError, check_backend
from pstn.runtime.backends.candidates import Candidate, all_candidates, proven_candidates
from pstn.runtime.backends.early_stop import open_with_early_stop
from pstn.runtime.backends.fastest import TimingPlan, open_fastest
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
    return check_backend(_load("cuda", graph, capacity), graph, capacity.max_batch)


def _open_cpu(source: GraphSource, precision: str, capacity: Capacity) -> Backend:
    load_onnx_runtime("cpu")
    graph = source.describe(precision)
    max_batch = min(capacity.max_batch, _IMAGES_CHECKED_ON_CPU - 1)
    return check_backend(_load("cpu", graph, capacity), graph, max_batch, _IMAGES_CHECKED_ON_CPU)


def _open_openvino(source: GraphSource, precision: str, capacity: Capacity) -> Backend:
    load_openvino()
    graph = source.describe(precision)
    return check_backend(_load("openvino", graph, capacity), graph, capacity.max_batch)


def _load(name: str, graph: Graph, capacity: Capacity) -> Backend:
    """Load a graph in any backend but TensorRT, without checking its answers."""
    if name == "openvino":
        return OpenVinoBackend(graph, capacity.threads)
    return OnnxRuntimeBackend(
        graph.path_or_bytes(), graph.precision, name, input_name=graph.input_name, threads=capacity.threads
    )


_OPENERS: dict[str, Callable[[GraphSource, str, Capacity], Backend]] = {
    "tensorrt": open_engine,
    "cuda": _open_cuda,
    "cpu": _open_cpu,
    "openvino": _open_openvino,
}
"""In the order that `auto` tries them."""


def open_backend(source: GraphSource, name: str, precision: str | None, capacity: Capacity) -> Backend:
    """Open a backend that has reproduced the reference answers.

    Without `precision`, a GPU takes FP16 if that works, and a CPU the fastest that is proven for the source.
    """
    if name not in BACKENDS:
        raise PstnError(f"There is no backend {name!r}. Choose from {', '.join(BACKENDS)}.")
    if precision == "fastest":
        names = list(_OPENERS) if name == "auto" else [name]
        exact = source.describe(source.precisions[0])
        return _open_fastest_of(all_candidates(source, names), source, exact, capacity)
    if precision == "bf16":
        if name not in ("auto", "openvino"):
            raise BackendUnavailableError(f"The {name} backend has no bf16. Use --backend openvino.")
        name = "openvino"
    if name == "auto":
        return _open_first_that_works(source, precision, capacity)
    if precision is None and name in CPU_BACKENDS:
        fastest = _open_fastest_proven(source, [name], capacity)
        if fastest:
            return fastest
    return _open_in_best_precision(source, name, precision, capacity)


def _open_first_that_works(source: GraphSource, precision: str | None, capacity: Capacity) -> Backend:
    reasons = []
    for name in _OPENERS:
        if precision is None and name == "cpu":
            fastest = _open_fastest_proven(source, CPU_BACKENDS, capacity)
            if fastest:
                return fastest
        try:
            return _open_in_best_precision(source, name, precision, capacity)
        except BackendUnavailableError as error:
            reasons.append(f"\n  {name}: {error}")
            if not isinstance(error, NotInstalledError):
                logger.warning("Not using the %s backend: %s", name, error)
    raise BackendUnavailableError("No backend works on this node." + "".join(reasons))


def _open_fastest_proven(source: GraphSource, names: Sequence[str], capacity: Capacity) -> Backend | None:
    """Open the fastest proven precision of those CPU backends. None means that there is nothing to choose between."""
    exact = source.describe(source.precisions[0])
    candidates = proven_candidates(source, exact, names)
    if len(candidates) < 2:
        return None
    return _open_fastest_of(candidates, source, exact, capacity)


def _open_fastest_of(candidates: Sequence[Candidate], source: GraphSource, exact: Graph, capacity: Capacity) -> Backend:
    def open_checked(candidate: Candidate) -> Backend:
        return _open_in_best_precision(source, candidate.backend, candidate.precision, capacity)

    def open_unchecked(candidate: Candidate) -> Backend:
        if candidate.backend not in CPU_BACKENDS:  # An engine is checked before it is cached.
            return open_checked(candidate)
        # One sample ranks the candidates as all would, in less time.
        timed = source.early_stop.first_sample if source.early_stop else source
        return _load(candidate.backend, timed.describe(candidate.precision), capacity)

    return open_fastest(
        TimingPlan(exact, candidates, capacity, open_unchecked=open_unchecked, open_checked=open_checked)
    )


def _precisions_to_try(source: GraphSource, name: str, asked: str | None) -> list[str]:
    if asked:
        return [asked]
    preferred = ("fp32", "fp16") if name in CPU_BACKENDS else ("fp16", "fp32")
    floats = [precision for precision in preferred if precision in source.precisions]
    return floats or ["int8"]


def _open_in_best_precision(source: GraphSource, name: str, asked: str | None, capacity: Capacity) -> Backend:
    """Open one backend in the precision that was asked for, or else in the first of its preferred ones that works."""

    def open_in(precision: str) -> Backend:
        return open_with_early_stop(source, lambda graphs: _OPENERS[name](graphs, precision, capacity))

    precisions = _precisions_to_try(source, name, asked)
    last = precisions[-1]
    for precision in precisions[:-1]:
        try:
            return open_in(precision)
        except WrongAnswersError as error:
            logger.warning("%s in %s GIVES WRONG ANSWERS here: %s. Trying %s.", name, precision, error, last)
        except BuildFailedError as error:
            logger.warning("%s in %s does not build here: %s Trying %s.", name, precision, error, last)
    try:
        return open_in(last)
    except WrongAnswersError as error:
        remedy = "another --backend, or another version of it" if "fp32" in precisions else "--precision fp32"
        raise WrongAnswersError(
            f"Refusing {name} in {last}, which gives wrong answers: {error}. Try {remedy}."
        ) from None
