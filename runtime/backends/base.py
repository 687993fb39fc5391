"""What a backend is, and the check that any but the gate's own must pass before it answers."""

from __future__ import annotations

import logging
from typing import Protocol

import numpy as np

from pstn.runtime.arrays import Outputs, Pixels, select_outputs
from pstn.runtime.bundle.bundle import Reference
from pstn.runtime.bundle.parity import Gaps, measure_gaps, run_at_sizes
from pstn.runtime.errors import WrongAnswersError

logger = logging.getLogger(__name__)


class Backend(Protocol):
    name: str
    precision: str
    device: str

    def run(self, images: Pixels) -> Outputs:
        """N×H×W×3 at the graph's size, to arrays that the caller owns."""

    def close(self) -> None: ...


def checked(backend: Backend, reference: Reference, limits: Gaps, max_batch: int) -> Backend:
    """Hand the backend on if it reproduces PyTorch's answers, in full batches and singly. Else close it."""
    try:
        rows = np.arange(max(len(reference.images), max_batch + 1)) % len(reference.images)
        found = run_at_sizes(backend.run, reference.images[rows], [max_batch, 1, (max_batch + 1) // 2])
        gaps = measure_gaps(select_outputs(reference.outputs, rows), found)
        if fault := gaps.fault(limits):
            raise WrongAnswersError(fault)
    except BaseException:
        backend.close()
        raise
    logger.info("%s in %s reproduces the reference answers: %s.", backend.name, backend.precision, gaps)
    return backend
