"""Naming crops with a bundle."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pstn.runtime.arrays import Outputs, Pixels, checked_pixels, join_outputs
from pstn.runtime.backends.base import Backend
from pstn.runtime.backends.selection import open_backend
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.naming import Namer, Prediction, Reading
from pstn.runtime.classification.species import allowed_classes
from pstn.runtime.errors import PstnError
from pstn.runtime.io.batching import batched
from pstn.runtime.io.images import fit_square
from pstn.runtime.settings import MAX_BATCH, Capacity

logger = logging.getLogger(__name__)


class Classifier:
    """Opens a bundle on the best backend of this node, and names crops. Any thread may call it.

        with Classifier("ours.pstn", species=["Noctua pronuba", "Noctua comes"]) as classifier:
            [prediction] = classifier.classify([rgb_array])

    `species` has the names that occur in the region, or is the path of a list of them. No other is ever given.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        backend: str = "auto",
        precision: str | None = None,
        *,
        species: Iterable[str] | str | os.PathLike[str] | None = None,
        max_batch: int = Capacity.max_batch,
        workspace_mb: int = Capacity.workspace_mb,
    ) -> None:
        if not 1 <= max_batch <= MAX_BATCH:
            raise PstnError(f"max_batch is {max_batch}. Choose from 1 to {MAX_BATCH}.")
        opened = Bundle.open(Path(bundle))
        self.classes = opened.manifest.classes
        self.input_size = opened.manifest.input_size
        self.max_batch = max_batch
        self.species = None if species is None else allowed_classes(species, self.classes, opened.taxonomy)
        calibration = opened.manifest.calibration
        self._namer = Namer(self.classes, opened.taxonomy, calibration, opened.centres(), self.species)
        self._lock = threading.Lock()
        self._backend = open_backend(opened, backend, precision, Capacity(max_batch, workspace_mb))
        # Also when the last reference goes, and at exit, when a GPU must be released in order.
        self._release = weakref.finalize(self, _close_when_idle, self._backend, self._lock)
        self.backend = self._backend.name
        self.precision = self._backend.precision
        logger.info("Backend: %s (%s), precision: %s", self.backend, self._backend.device, self.precision)

    def classify(self, crops: Iterable[Pixels]) -> list[Prediction]:
        """Name each crop: a uint8 RGB array, H×W×3, of any size."""
        return [self.name(reading) for reading in self.read(crops)]

    def read(self, crops: Iterable[Pixels]) -> Iterator[Reading]:
        """Yield the evidence in each crop, which may be pooled before it is named."""
        for batch in batched(crops, self.max_batch):
            yield from self._namer.readings(self.outputs(batch))

    def name(self, reading: Reading) -> Prediction:
        return self._namer.name(reading)

    def outputs(self, crops: Iterable[Pixels]) -> Outputs:
        """The graph's outputs for one or more crops: `probabilities` N×classes, `pose` N×K×2×3, `features` N×D."""
        parts = []
        for batch in batched(crops, self.max_batch):
            checked = (checked_pixels(crop, "A crop", "a list of uint8 RGB arrays, each H×W×3") for crop in batch)
            images = np.stack([fit_square(crop, self.input_size) for crop in checked])
            with self._lock:
                if not self._release.alive:
                    raise PstnError("This Classifier is closed. Open a new one.")
                parts.append(self._backend.run(images))
        if not parts:
            raise PstnError("There are no crops to answer. Pass at least one.")
        outputs = join_outputs(parts)
        if (found := outputs["probabilities"].shape[1]) != len(self.classes):
            raise PstnError(f"The manifest lists {len(self.classes)} classes, and the graph has {found}. Export again.")
        for name, values in outputs.items():
            if not np.isfinite(values).all():
                remedy = "Use --precision fp32." if self.precision != "fp32" else "Run pstn-doctor."
                raise PstnError(f"{self.backend} in {self.precision} gave non-finite {name}. {remedy}")
        return outputs

    def close(self) -> None:
        self._release()

    def __enter__(self) -> Classifier:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close_when_idle(backend: Backend, lock: threading.Lock) -> None:
    with lock:
        backend.close()
