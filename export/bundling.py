"""Export from start to end. The bundle appears only once every graph in it has passed."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import onnx

from pstn.calibration.other_samples import calibrated_for_samples
from pstn.export.accuracy import pass_accuracy_gate
from pstn.export.destination import refuse_to_replace_other_files
from pstn.export.detector import write_detector
from pstn.export.doubtful import GateImages, with_doubtful_images
from pstn.export.gate import (
    BATCH_SIZES,
    first_sample_reference,
    fp16_for_gpu,
    pass_gate,
    warn_if_uninformative,
    without_ties,
)
from pstn.export.graph import trace_graph
from pstn.export.graph_checks import check_graph
from pstn.export.int8 import to_int8
from pstn.export.proof import FEWEST_PHOTOS, PrecisionProver
from pstn.export.samples import fewest_samples
from pstn.runtime.arrays import Pixels
from pstn.runtime.bundle.bundle import CENTRES, FIRST_SAMPLE_REFERENCE, GRAPHS, OUTLIERS, REFERENCE, SPLIT
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.manifest import Manifest, write_manifest
from pstn.runtime.bundle.parity import is_proven
from pstn.runtime.io.files import sha256_of
from pstn.runtime.io.replacing import replacing_folder
from pstn.runtime.settings import FLOAT_PRECISIONS
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.test_views import upright_and_turned
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.model.eager import Eager
from pstn.train.model.network import DEFAULT_NOISE_SEED

logger = logging.getLogger(__name__)

_PHOTOS_FROM_DATA = 24


def export_bundle(
    source: Path,
    out: Path,
    precisions: Sequence[str] = (),
    samples: int | Literal["fewest"] | None = None,
    seed: int = DEFAULT_NOISE_SEED,
    data: Sequence[Path] = (),
    detector: Path | None = None,
) -> Manifest:
    """Write a bundle. Without `precisions`, it has both floats, bf16's proof, and INT8 if that is proven."""
    refuse_to_replace_other_files(out)
    detector_checkpoint = DetectorCheckpoint.load(detector) if detector else None
    checkpoint = Checkpoint.load(source)
    recipe = checkpoint.model.recipe
    if samples and not recipe.parts.takes_samples:
        logger.warning("%s draws no poses, so --samples is ignored.", recipe.method)
    validation = _validation_photos(checkpoint, data) if data else None
    if samples == "fewest":
        assert validation is not None
        samples = fewest_samples(checkpoint, validation, seed)
    eager = checkpoint.eager(samples, seed)
    if eager.early_stop_lead is None:
        checkpoint = calibrated_for_samples(checkpoint, len(eager.noise))
        eager = checkpoint.eager(samples, seed)
    _warn_if_no_name_is_stated(checkpoint, source)

    photos = _gate_photos(checkpoint, validation)
    gate_images = with_doubtful_images(eager.all_samples(), Reference(photos, eager.all_samples()(photos)))
    warn_if_uninformative(gate_images.reference)
    logger.info("Tracing %s with %s, S = %d.", recipe.method, recipe.backbone, len(eager.noise))
    graph = trace_graph(eager)
    wanted = precisions or FLOAT_PRECISIONS
    with replacing_folder(out) as draft:
        writer = _GraphWriter(graph=graph, eager=eager, photos=photos, gate_images=gate_images, folder=draft)
        if "fp32" in wanted:
            writer.write(graph, "fp32")
        if "fp16" in wanted:
            writer.write_fp16(has_fp32="fp32" in wanted)
        if "int8" in wanted:
            assert validation is not None
            writer.write_int8(validation)
        if not precisions:
            writer.prove_reduced_precisions(_photos_for_proof(checkpoint, validation))
        _write_references(eager, gate_images.reference, draft)
        _write_arrays_and_split(checkpoint, draft)
        detector_entry = write_detector(detector_checkpoint, draft, wanted) if detector_checkpoint else None
        manifest = Manifest(
            classes=checkpoint.classes,
            taxonomy=checkpoint.taxonomy,
            input_size=recipe.input_size,
            samples=len(eager.noise),
            seed=seed,
            early_stop_lead=eager.early_stop_lead,
            calibration=checkpoint.calibration,
            hashes={path.name: sha256_of(path) for path in sorted(draft.iterdir())},
            parity=writer.parity,
            detector=detector_entry,
            provenance=_provenance(checkpoint),
        )
        return write_manifest(draft, manifest)


@dataclass(frozen=True)
class _GraphWriter:
    """Writes a classifier's graphs into a folder, and gathers their figures for the manifest."""

    graph: onnx.ModelProto
    """The traced graph, in FP32."""
    eager: Eager
    photos: Pixels
    """The gate's images without the blends. Teaching does not change them, and so not INT8's ranges either."""
    gate_images: GateImages
    folder: Path
    parity: dict[str, dict[str, float]] = field(default_factory=dict)

    def write(self, graph: onnx.ModelProto, precision: str) -> None:
        """Write a graph, and note its gaps from PyTorch. Raise if the written file fails a check or the gate."""
        path = self.folder / GRAPHS[precision]
        onnx.save(graph, path)
        check_graph(path, samples_image=self.eager.model.recipe.parts.canonicalizes)
        self.parity[precision] = pass_gate(path, precision, self.eager, self.gate_images.reference)

    def write_fp16(self, *, has_fp32: bool) -> None:
        half = fp16_for_gpu(self.graph, self.eager, self.gate_images.for_fp16, has_fp32=has_fp32)
        if half:
            self.write(half.model, "fp16")
            self.parity["fp16"] |= half.figures

    def write_int8(self, validation: Photos) -> None:
        """Write the INT8 graph that was asked for by name. Raise if it loses accuracy."""
        quantized = to_int8(self.graph, self.photos)
        self.write(quantized, "int8")
        self.parity["int8"] |= pass_accuracy_gate(quantized, self.eager, validation)
        if _are_enough(validation):
            self.parity["int8"] |= PrecisionProver(self.graph, self.eager, validation).int8(quantized)

    def prove_reduced_precisions(self, validation: Photos | None) -> None:
        """Measure bf16, and write INT8 if it is proven. Nobody asked for INT8, so it fails no export."""
        if validation is None:
            return
        prover = PrecisionProver(self.graph, self.eager, validation)
        self.parity["bf16"] = prover.bf16()
        try:
            quantized = to_int8(self.graph, self.photos)
            figures = prover.int8(quantized)
        except Exception as error:  # The quantizer's errors have no base class of their own.
            logger.warning("INT8 is left out, since this backbone cannot be quantized: %s", error)
            return
        if not is_proven(figures):
            logger.info("INT8 is left out. To have it for --precision int8, export with --data and --precision int8.")
            return
        self.write(quantized, "int8")
        self.parity["int8"] |= figures


def _validation_photos(checkpoint: Checkpoint, data: Sequence[Path]) -> Photos:
    collection = Collection.read(*data, classes=checkpoint.classes, split=checkpoint.split)
    held_out = held_out_photos(collection, checkpoint.split, "validation")
    return load_photos(held_out, checkpoint.classes, checkpoint.model.recipe.input_size)


def _warn_if_no_name_is_stated(checkpoint: Checkpoint, source: Path) -> None:
    if checkpoint.calibration.is_missing:
        logger.warning(
            "%s was never calibrated, so it gives candidates and states no name at a trap. Run pstn-calibrate first.",
            source,
        )
    elif not checkpoint.calibration.states_names:
        logger.warning("%s gives candidates and states no name. pstn-calibrate says what is within reach.", source)


def _gate_photos(checkpoint: Checkpoint, validation: Photos | None) -> Pixels:
    """Return the checkpoint's photos and some from --data, upright and turned."""
    photos = checkpoint.images
    if validation is not None:
        step = max(1, len(validation) // _PHOTOS_FROM_DATA)
        photos = np.concatenate([photos, validation.pixels[::step][:_PHOTOS_FROM_DATA]])
    # A tiny data set may carry too few photos to fill every batch size. Repeats are turned by other angles.
    count = max(len(photos), sum(BATCH_SIZES) // 2 + 1)
    return upright_and_turned(photos[np.arange(count) % len(photos)])


def _photos_for_proof(checkpoint: Checkpoint, from_data: Photos | None) -> Photos | None:
    """Return the validation photos from --data, or else the checkpoint's own, if there are enough."""
    photos = from_data
    if photos is None and checkpoint.validation is not None:
        photos = checkpoint.validation.decode()
    if photos is None:
        logger.info(
            "This checkpoint carries too few photos to prove bf16 or INT8, so a CPU will run FP32. "
            "Pass --data to prove them."
        )
        return None
    return photos if _are_enough(photos) else None


def _are_enough(validation: Photos) -> bool:
    """Say whether the photos are enough for a proof, and log it if they are not."""
    if len(validation) >= FEWEST_PHOTOS:
        return True
    logger.info(
        "Proving bf16 or INT8 takes %d validation photos, and there are %d. A CPU will take neither unasked. "
        "Train on more photos for a faster default.",
        FEWEST_PHOTOS,
        len(validation),
    )
    return False


def _write_references(eager: Eager, reference: Reference, folder: Path) -> None:
    """Write the answers that a node checks its backend against."""
    for_nodes = without_ties(eager, reference)
    for_nodes.save(folder / REFERENCE)
    if eager.early_stop_lead is not None:
        outputs = first_sample_reference(eager, for_nodes).outputs
        np.savez_compressed(folder / FIRST_SAMPLE_REFERENCE, **outputs)  # type: ignore[arg-type]


def _write_arrays_and_split(checkpoint: Checkpoint, folder: Path) -> None:
    if checkpoint.centres:
        np.savez(folder / CENTRES, **vars(checkpoint.centres))
    if checkpoint.outliers:
        np.savez(folder / OUTLIERS, **vars(checkpoint.outliers))
    (folder / SPLIT).write_bytes(msgspec.json.encode(checkpoint.split))


def _provenance(checkpoint: Checkpoint) -> dict[str, str]:
    return {
        "method": checkpoint.model.recipe.method,
        "backbone": checkpoint.model.recipe.backbone,
        "checkpoint_sha256": checkpoint.sha256,
        "exported": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        **{package: version(package) for package in ("pstn", "torch", "timm", "onnx")},
    }
