"""What a backend is, and the check that each must pass before it answers."""

from __future__ import annotations

import logging
import platform
from typing import Protocol

import numpy as np

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.bundle.comparison import describe_gaps, first_fault, output_gaps, refuse_other_outputs, run_at_sizes
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import BackendUnavailableError, WrongAnswersError

logger = logging.getLogger(__name__)


class Backend(Protocol):
    """One loaded graph, ready to answer."""

    name: str
    precision: str
    device: str

    def run(self, images: Pixels) -> Outputs:
        """Answer N×H×W×3 at the graph's size. The caller owns the arrays that come back."""

    def close(self) -> None: ...


class BuildFailedError(BackendUnavailableError):
    """A backend cannot build or load one graph. It may manage another precision."""


def check_backend(backend: Backend, graph: Graph, max_batch: int, images: int | None = None) -> Backend:
    """Return the backend if it reproduces PyTorch's answers, in full batches and singly. Else close it and raise.

    With `images`, only that many of the reference images are used, spread evenly over them.
    """
    stored = len(graph.reference.images)
    count = max(images or stored, max_batch + 1)
    rows = np.linspace(0, stored - 1, count).round().tolist()
    reference = graph.reference.select(rows)
    batch_sizes = [max_batch, 1, (max_batch + 1) // 2]
    try:
        found = run_at_sizes(backend.run, reference.images, batch_sizes)
        refuse_other_outputs(reference.outputs, found)
        gaps = output_gaps(reference.outputs, found, graph.limits)
        if fault := first_fault(gaps, graph.limits):
            raise WrongAnswersError(fault)
    except BaseException:
        backend.close()
        raise
    logger.info("%s in %s reproduces the reference answers: %s.", backend.name, backend.precision, describe_gaps(gaps))
    return backend


def is_arm64() -> bool:
    return platform.machine() in ("aarch64", "arm64")
