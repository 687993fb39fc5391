"""Which backends and precisions a node times: the proven ones by default, and all for `--precision fastest`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pstn.runtime.backends.base import is_arm64
from pstn.runtime.backends.onnx_runtime import load_onnx_runtime
from pstn.runtime.backends.open_vino import load_openvino, native_floats
from pstn.runtime.bundle.graph import Graph, GraphSource
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError
from pstn.runtime.settings import CPU_BACKENDS

logger = logging.getLogger(__name__)

SMALL_GRAPH_BYTES = 3_000_000
"""A smaller graph answers in milliseconds on either backend, so OpenVINO would not repay its slower start."""


class Candidate(NamedTuple):
    """A backend and a precision that may be the fastest."""

    backend: str
    precision: str

    def __str__(self) -> str:
        return f"{self.backend} in {self.precision}"


def proven_candidates(source: GraphSource, exact: Graph, backends: Sequence[str]) -> list[Candidate]:
    """List what those CPU backends may run unasked: the source's most exact graph, and its proven precisions.

    The list is empty for a small graph that has no proven precision.
    """
    if not source.proven_precisions and exact.path.stat().st_size < SMALL_GRAPH_BYTES:
        return []
    candidates = []
    precisions = dict.fromkeys([exact.precision, *source.proven_precisions])
    for backend in filter(_can_import, backends):
        for precision in precisions:
            if precision != "bf16" or "bf16" in _native_floats(backend):
                candidates.append(Candidate(backend, precision))
    return candidates


def all_candidates(source: GraphSource, backends: Sequence[str]) -> list[Candidate]:
    """List every precision on each backend. FP16 is left out where it is emulated, unless it is the only float."""
    candidates = []
    for backend in backends:
        native = _native_floats(backend)
        for precision in source.precisions:
            is_emulated = precision == "fp16" and precision not in native and "fp32" in source.precisions
            if not is_emulated and (backend, precision) != ("cuda", "int8"):
                candidates.append(Candidate(backend, precision))
        if "bf16" in native and source.offers_bf16:
            candidates.append(Candidate(backend, "bf16"))
    return candidates


def _native_floats(backend: str) -> list[str]:
    """List the 16-bit floats that a backend computes in on this node, and does not emulate."""
    if backend == "openvino":
        with suppress(BackendUnavailableError):
            return native_floats()
    if backend in CPU_BACKENDS and not is_arm64():
        return []
    return ["fp16"]


def _can_import(backend: str) -> bool:
    """Import a CPU backend's library, and log why if that fails."""
    try:
        if backend == "openvino":
            load_openvino()
        else:
            load_onnx_runtime(backend)
    except BackendUnavailableError as error:
        level = logging.INFO if isinstance(error, NotInstalledError) else logging.WARNING
        logger.log(level, "Not timing the %s backend, which may be faster: %s", backend, error)
        return False
    return True
