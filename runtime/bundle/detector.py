"""A bundle's second graph: the learned detector."""

from __future__ import annotations

from dataclasses import dataclass

from pstn.runtime.bundle.bundle import ENGINES, INPUT, Bundle
from pstn.runtime.bundle.comparison import Limit, Limits
from pstn.runtime.bundle.graph import Graph, Reference

DETECTOR_GRAPHS = {"fp32": "detector.onnx", "fp16": "detector.fp16.onnx"}
DETECTOR_REFERENCE = "detector-reference.npz"
DETECTOR_LIMITS: dict[str, Limits] = {
    # The limit of the extents is a share of a box's size.
    "fp32": {"scores": Limit(1e-4, "the detector"), "extents": Limit(1e-3, "the detector")},
    "fp16": {"scores": Limit(1e-2, "the detector"), "extents": Limit(5e-2, "the detector")},
}


@dataclass(frozen=True)
class DetectorGraphs:
    """The `GraphSource` of a bundle that has a detector."""

    bundle: Bundle
    offers_bf16 = False
    proven_precisions = ()
    early_stop = None

    @property
    def precisions(self) -> list[str]:
        return [precision for precision, name in DETECTOR_GRAPHS.items() if name in self.bundle.manifest.hashes]

    def describe(self, precision: str) -> Graph:
        path = self.bundle.verified(DETECTOR_GRAPHS[precision])
        outputs = self.bundle.arrays(DETECTOR_REFERENCE)
        images = outputs.pop(INPUT)
        return Graph(
            path=path,
            sha256=self.bundle.manifest.hashes[path.name],
            precision=precision,
            input_name=INPUT,
            reference=Reference(images, outputs),
            limits=DETECTOR_LIMITS[precision],
            engines=self.bundle.path / ENGINES,
        )
