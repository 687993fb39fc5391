"""Writing a detector's graphs into a bundle, each once it has passed the parity gate."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import onnx
from torch import Tensor, nn

from pstn.export.graph import trace_module
from pstn.export.graph_checks import check_graph
from pstn.export.margin import Fp16Criteria, Fp16Graph, NoMarginError, to_fp16_with_margin
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.comparison import describe_gaps, first_fault, output_gaps, refuse_other_outputs
from pstn.runtime.bundle.detector import DETECTOR_GRAPHS, DETECTOR_LIMITS, DETECTOR_REFERENCE
from pstn.runtime.bundle.graph import BACKBONE_INPUT, BACKBONE_OUTPUT, Reference
from pstn.runtime.bundle.manifest import DetectorEntry
from pstn.runtime.errors import WrongAnswersError
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.detector.network import DetectorNetwork, as_outputs

logger = logging.getLogger(__name__)


class _WithBackboneEnds(nn.Module):
    """A detector's network, with the two values among its outputs between which it may lose precision."""

    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        normalized = self.network.normalize(image)
        maps = self.network.maps(normalized)
        return as_outputs(maps) | {BACKBONE_INPUT: normalized, BACKBONE_OUTPUT: maps}


def write_detector(checkpoint: DetectorCheckpoint, folder: Path, precisions: Sequence[str]) -> DetectorEntry:
    """Write a detector in those of `precisions` that are floats. Without FP16, it is always written in FP32."""
    network = checkpoint.network
    backbone = network.recipe.backbone
    reference = Reference(checkpoint.images, network.answer(checkpoint.images))
    if reference.outputs["scores"].max() < checkpoint.threshold:
        logger.warning("This detector finds no insect in its own scenes. Train it longer.")
    logger.info("Tracing the detector with %s.", backbone)
    graph = trace_module(_WithBackboneEnds(network).eval(), checkpoint.tile, backbone)
    half = _fp16_for_gpu(graph, reference) if "fp16" in precisions else None
    parity = {}
    if "fp32" in precisions or half is None:
        parity["fp32"] = _write_graph(graph, "fp32", folder, reference)
    if half:
        parity["fp16"] = _write_graph(half.model, "fp16", folder, reference) | half.figures
    reference.save(folder / DETECTOR_REFERENCE)
    return DetectorEntry(
        tile=checkpoint.tile,
        threshold=checkpoint.threshold,
        backbone=backbone,
        checkpoint_sha256=checkpoint.sha256,
        parity=parity,
    )


def _fp16_for_gpu(graph: onnx.ModelProto, reference: Reference) -> Fp16Graph | None:
    try:
        return to_fp16_with_margin(
            graph, Fp16Criteria(reference, limits=DETECTOR_LIMITS["fp16"], dense_output="extents")
        )
    except NoMarginError as error:
        logger.warning("%s. The detector's FP16 is left out, so a GPU will run it in FP32.", error)
        return None


def _write_graph(graph: onnx.ModelProto, precision: str, folder: Path, reference: Reference) -> dict[str, float]:
    """Write a graph, and return its gaps from PyTorch. Raise if the written file fails a check or the gate."""
    path = folder / DETECTOR_GRAPHS[precision]
    onnx.save(graph, path)
    check_graph(path, samples_image=False)
    return pass_detector_gate(path, precision, reference)


def pass_detector_gate(graph: Path, precision: str, reference: Reference) -> dict[str, float]:
    """Compare a detector's graph with PyTorch, and return the gaps. Raise if one is beyond its limit."""
    found = OnnxRuntimeBackend(graph, precision).run(reference.images)
    refuse_other_outputs(reference.outputs, found)
    gaps = output_gaps(reference.outputs, found, DETECTOR_LIMITS[precision])
    if fault := first_fault(gaps, DETECTOR_LIMITS[precision]):
        remedy = "Export with --precision fp32" if precision != "fp32" else "Use the versions in constraints.txt"
        raise WrongAnswersError(f"Parity failed in {precision}: {fault}. No bundle was written. {remedy}.")
    logger.info("The detector's parity in %s over %d tiles: %s.", precision, len(reference.images), describe_gaps(gaps))
    return gaps
