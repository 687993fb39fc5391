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
    precision: {"scores": Limit(scores, "the detector"), "extents": Limit(extents, "the detector")}
    for precision, scores, extents in (("fp32", 1e-4, 1e-3), ("fp16", 1e-2, 5e-2))
}


@dataclass(frozen=True)
class DetectorGraphs:
    """The `GraphSource` of a bundle that has a detector."""

    bundle: Bundle
    offers_bf16 = False
    proven_precisions = ()

    @property
    def precisions(self) -> list[str]:
        return [precision for precision, name in DETECTOR_GRAPHS.items() if name in self.bundle.manifest.hashes]

    def describe(self, precision: str) -> Graph:
        path, arrays = self.bundle.verified(DETECTOR_GRAPHS[precision]), self.bundle.arrays(DETECTOR_REFERENCE)
        reference, sha256 = Reference(arrays.pop(INPUT), arrays), self.bundle.manifest.hashes[path.name]
        return Graph(path, sha256, precision, INPUT, reference, DETECTOR_LIMITS[precision], self.bundle.path / ENGINES)
