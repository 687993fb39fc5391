"""Chooses between the sheet detector and a bundle's learned one."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from pstn.runtime.backends.selection import open_backend
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.detector import DetectorGraphs
from pstn.runtime.bundle.manifest import DetectorEntry
from pstn.runtime.detection.base import WHOLE_FRAME, Box, Detector
from pstn.runtime.detection.learned.detector import LearnedDetector
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import DETECTORS, MIN_SIZE, Capacity

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DetectorChoice:
    bundle: Bundle | None
    """None without a model."""
    learned: DetectorEntry | None
    """None for the sheet detector."""
    region: Box
    min_size: float

    @classmethod
    def of(cls, bundle: Bundle, name: str, region: Box = WHOLE_FRAME, min_size: float = MIN_SIZE) -> DetectorChoice:
        if name not in DETECTORS:
            raise PstnError(f"detector is {name!r}. Choose from {', '.join(DETECTORS)}.")
        if name == "learned" and bundle.manifest.detector is None:
            raise PstnError(
                f"Bundle {bundle.path} has no learned detector. Export it with --detector finder.pt, "
                "or pass --detector sheet."
            )
        learned = None if name == "sheet" else bundle.manifest.detector
        return cls(bundle=bundle, learned=learned, region=region, min_size=min_size)

    @property
    def digest(self) -> str | None:
        """A digest that names a learned detector's weights, whatever the bundle's path or precision."""
        return self.learned.checkpoint_sha256[:16] if self.learned else None

    @contextmanager
    def open(
        self, backend: str, precision: str | None, workspace_mb: int = Capacity.workspace_mb, threads: int | None = None
    ) -> Iterator[Detector]:
        """Open the detector. A learned one has neither INT8 nor bf16, and then takes the node's default."""
        if self.bundle is None or self.learned is None:
            yield SheetDetector(self.region, self.min_size)
            return
        graphs = DetectorGraphs(self.bundle)
        precision = precision if precision in (*graphs.precisions, "fastest") else None
        capacity = Capacity(max_batch=1, workspace_mb=workspace_mb, threads=threads)
        with closing(open_backend(graphs, backend, precision, capacity)) as opened:
            logger.info("Detector: learned, on %s in %s", opened.name, opened.precision)
            yield LearnedDetector(opened.run, self.learned.tile, self.learned.threshold, self.region, self.min_size)
