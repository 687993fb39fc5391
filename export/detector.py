"""Writing a detector's graphs into a bundle, each once it has passed the parity gate."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import onnx
from torch import Tensor, nn

from pstn.export.fp16 import largest_values, to_half
from pstn.export.graph import trace_module
from pstn.export.graph_checks import check_graph
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.comparison import describe_gaps, first_fault, output_gaps, refuse_other_outputs
from pstn.runtime.bundle.detector import DETECTOR_GRAPHS, DETECTOR_LIMITS, DETECTOR_REFERENCE
from pstn.runtime.bundle.graph import BACKBONE_INPUT, BACKBONE_OUTPUT, Reference
from pstn.runtime.bundle.manifest import DetectorEntry
from pstn.runtime.errors import WrongAnswersError
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.detector.network import DetectorNetwork, as_outputs

logger = logging.getLogger(__name__)


class _Marked(nn.Module):
    """The network, with the two ends named between which it may lose precision."""

    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        maps = self.network.maps(normalized := self.network.normalize(image))
        return as_outputs(maps) | {BACKBONE_INPUT: normalized, BACKBONE_OUTPUT: maps}


def write_detector(checkpoint: DetectorCheckpoint, folder: Path, precisions: Sequence[str]) -> DetectorEntry:
    """Write it in those of `precisions` that are floats, or else in FP32."""
    network, backbone = checkpoint.network, checkpoint.network.recipe.backbone
    reference = Reference(checkpoint.images, network.answer(checkpoint.images))
    if reference.outputs["scores"].max() < checkpoint.threshold:
        logger.warning("This detector finds no insect in its own scenes. Train it longer.")
    logger.info("Tracing the detector with %s.", backbone)
    graph, parity = trace_module(_Marked(network).eval(), checkpoint.tile, backbone), {}
    for precision in [name for name in DETECTOR_GRAPHS if name in precisions] or ["fp32"]:
        path = folder / DETECTOR_GRAPHS[precision]
        onnx.save(to_half(graph, largest_values(graph, reference.images)) if precision == "fp16" else graph, path)
        check_graph(path, samples_image=False)
        parity[precision] = pass_detector_gate(path, precision, reference)
    reference.save(folder / DETECTOR_REFERENCE)
    return DetectorEntry(checkpoint.tile, checkpoint.threshold, backbone, checkpoint.sha256, parity)


def pass_detector_gate(graph: Path, precision: str, reference: Reference) -> dict[str, float]:
    found = OnnxRuntimeBackend(graph, precision).run(reference.images)
    refuse_other_outputs(reference.outputs, found)
    gaps = output_gaps(reference.outputs, found, DETECTOR_LIMITS[precision])
    if fault := first_fault(gaps, DETECTOR_LIMITS[precision]):
        remedy = "Export with --precision fp32" if precision != "fp32" else "Use the versions in constraints.txt"
        raise WrongAnswersError(f"Parity failed in {precision}: {fault}. No bundle was written. {remedy}.")
    logger.info("The detector's parity in %s over %d tiles: %s.", precision, len(reference.images), describe_gaps(gaps))
    return gaps
