"""Naming crops with a bundle."""

from __future__ import annotations

import copy
import logging
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pstn.runtime.arrays import Outputs, Pixels, checked_pixels, join_outputs, pose_angle
from pstn.runtime.backends.base import Backend
from pstn.runtime.backends.selection import open_backend
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.embeddings import packed_embeddings
from pstn.runtime.classification.naming import Namer, Prediction, Reading, feature_scores
from pstn.runtime.classification.quality import picture_quality
from pstn.runtime.classification.species import allowed_classes
from pstn.runtime.errors import PstnError
from pstn.runtime.io.batching import batched
from pstn.runtime.io.images import fit_square
from pstn.runtime.io.threads import check_threads
from pstn.runtime.names.checklist import Checklist, SpeciesList
from pstn.runtime.settings import MAX_BATCH, Capacity

logger = logging.getLogger(__name__)

_BATCHES_PER_RUN_ON_TENSORRT = 4
"""The TensorRT backend copies one batch while it works on another."""


class Classifier:
    """Opens a bundle on the best backend of this node, and names crops. Any thread may call it.

        with Classifier("ours.pstn", species=["Noctua pronuba", "Noctua comes"]) as classifier:
            [prediction] = classifier.classify([rgb_array])

    `species` has the names that occur in the region, or is a checklist or the path of one. No other is ever given.
    `threads` bounds an engine on a CPU.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        backend: str = "auto",
        precision: str | None = None,
        *,
        species: SpeciesList | None = None,
        max_batch: int = Capacity.max_batch,
        workspace_mb: int = Capacity.workspace_mb,
        threads: int | None = None,
    ) -> None:
        if not 1 <= max_batch <= MAX_BATCH:
            raise PstnError(f"max_batch is {max_batch}. Choose from 1 to {MAX_BATCH}.")
        check_threads(threads)
        self._bundle = Bundle.open(Path(bundle))
        manifest = self._bundle.manifest
        self.classes = manifest.classes
        self.input_size = manifest.input_size
        self.max_batch = max_batch
        self._allow(species)
        naming = manifest.calibration.naming
        self._needs_focus = bool(naming and naming.quality.per_focus)
        self._centres = self._bundle.centres()
        self._outliers = self._bundle.outliers()
        self._checkpoint_sha256 = manifest.provenance.get("checkpoint_sha256", "")
        self._lock = threading.Lock()
        capacity = Capacity(max_batch=max_batch, workspace_mb=workspace_mb, threads=threads)
        self._backend = open_backend(self._bundle, backend, precision, capacity)
        # This also runs when the last reference goes, and at exit, when a GPU must be released in order.
        self._release = weakref.finalize(self, _close_when_idle, self._backend, self._lock)
        self.backend = self._backend.name
        self.precision = self._backend.precision
        self.crops_per_run = max_batch
        if self.backend == "tensorrt":
            self.crops_per_run *= _BATCHES_PER_RUN_ON_TENSORRT
        # A CPU gains little from a full batch, and its rounding would then depend on where a run was stopped.
        self.crops_to_gather = self.crops_per_run if self.backend in ("tensorrt", "cuda") else 1
        logger.info("Backend: %s (%s), precision: %s", self.backend, self._backend.device, self.precision)

    def classify(self, crops: Iterable[Pixels]) -> list[Prediction]:
        """Name each crop: a uint8 RGB array, H×W×3, of any size."""
        return [self._namer.name_specimen(reading) for reading in self.read(crops)]

    def read(self, crops: Iterable[Pixels], sides: Iterable[int | None] = ()) -> Iterator[Reading]:
        """Yield the evidence in each crop, which may be pooled before it is named.

        `sides` are the crops' sizes in their frames, where they have been enlarged since.
        """
        given = iter(sides)
        for batch in batched(crops, self.crops_per_run):
            images = self._fitted(batch)
            outputs = self._run(images)
            scores = feature_scores(outputs["features"], self._centres, self._outliers, self._namer.allowed)
            crop_sides = [next(given, None) or max(crop.shape[:2]) for crop in batch]
            scores |= picture_quality(images, crop_sides, with_focus=self._needs_focus)
            angles = pose_angle(outputs["pose"][:, 0])
            readings = self._namer.readings(outputs["probabilities"], angles, scores)
            embeddings = packed_embeddings(scores.get("places", outputs["features"]), self._checkpoint_sha256)
            for reading, embedding in zip(readings, embeddings, strict=True):
                yield reading._replace(embedding=embedding)

    def name(self, reading: Reading) -> Prediction:
        """Name a visit from its pooled evidence."""
        return self._namer.name(reading)

    def outputs(self, crops: Iterable[Pixels]) -> Outputs:
        """Return the graph's outputs for N crops: `probabilities` N×classes, `pose` N×K×2×3, `features` N×D."""
        parts = [self._run(self._fitted(batch)) for batch in batched(crops, self.crops_per_run)]
        if not parts:
            raise PstnError("There are no crops to answer. Pass at least one.")
        return join_outputs(parts)

    def _allow(self, species: SpeciesList | None) -> None:
        """Keep the names to a species list, or with None allow all classes."""
        taxonomy = self._bundle.taxonomy
        self.checklist = None if species is None else Checklist.of(species)
        self.allowed = allowed_classes(self.checklist, self.classes, taxonomy) if self.checklist else {}
        self.species = tuple(self.allowed) or None
        self.length_ranges = {name: traits.lengths for name, traits in self.allowed.items() if traits.lengths}
        self._namer = Namer(self.classes, taxonomy, self._bundle.manifest.calibration, self.allowed)

    def for_region(self, species: SpeciesList | None) -> Classifier:
        """Return a classifier with another species list. It shares this one's backend, and works while that is open."""
        regional = copy.copy(self)
        Classifier._allow(regional, species)
        return regional

    def _fitted(self, crops: Iterable[Pixels]) -> Pixels:
        """Check the crops, and pad and resize them to the graph's input: N×H×W×3."""
        checked = (checked_pixels(crop, "A crop", "a list of uint8 RGB arrays, each H×W×3") for crop in crops)
        return np.stack([fit_square(crop, self.input_size) for crop in checked])

    def _run(self, images: Pixels) -> Outputs:
        with self._lock:
            if not self._release.alive:
                raise PstnError("This Classifier is closed. Open a new one.")
            outputs = self._backend.run(images)
        found = outputs["probabilities"].shape[1]
        if found != len(self.classes):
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
