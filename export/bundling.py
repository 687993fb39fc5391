"""Export from start to end. The bundle appears only once every graph in it has passed."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import onnx

from pstn.export.accuracy import pass_accuracy_gate
from pstn.export.destination import refuse_to_replace_other_files
from pstn.export.detector import write_detector
from pstn.export.doubtful import with_doubtful_images
from pstn.export.gate import BATCH_SIZES, half_for_gpu, pass_gate, warn_if_uninformative, without_ties
from pstn.export.graph import trace_graph
from pstn.export.graph_checks import check_graph
from pstn.export.int8 import to_int8
from pstn.export.proof import FEWEST_PHOTOS, Prover
from pstn.export.samples import fewest_samples
from pstn.runtime.arrays import Pixels
from pstn.runtime.bundle.bundle import CENTRES, GRAPHS, OUTLIERS, REFERENCE, SPLIT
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
    finder = DetectorCheckpoint.load(detector) if detector else None
    checkpoint = Checkpoint.load(source)
    recipe = checkpoint.model.recipe
    if samples and not recipe.parts.takes_samples:
        logger.warning("%s draws no poses, so --samples is ignored.", recipe.method)
    validation = None
    if data:
        collection = Collection.read(*data, classes=checkpoint.classes, split=checkpoint.split)
        held_out = held_out_photos(collection, checkpoint.split, "validation")
        validation = load_photos(held_out, checkpoint.classes, recipe.input_size)
    if samples == "fewest":
        assert validation is not None
        samples = fewest_samples(checkpoint, validation, seed)
    eager = checkpoint.eager(samples, seed)
    if checkpoint.centres and len(eager.noise) != len(checkpoint.eager().noise):
        logger.warning("It was calibrated with S = %d. Check its names with pstn-eval.", len(checkpoint.eager().noise))
    if checkpoint.calibration.is_missing:
        logger.warning(
            "%s was never calibrated, so it gives candidates and states no name at a trap. Run pstn-calibrate first.",
            source,
        )
    elif not checkpoint.calibration.states_names:
        logger.warning("%s gives candidates and states no name. pstn-calibrate says what is within reach.", source)
    images = _gate_images(checkpoint, validation)
    reference, for_fp16 = with_doubtful_images(eager, Reference(images, eager(images)))
    warn_if_uninformative(reference)
    logger.info("Tracing %s with %s, S = %d.", recipe.method, recipe.backbone, len(eager.noise))
    graph = trace_graph(eager)
    with replacing_folder(out) as draft:
        parity = {}
        wanted = precisions or FLOAT_PRECISIONS
        if "fp32" in wanted:
            parity["fp32"] = _write_graph(graph, "fp32", draft, eager, reference)
        if "fp16" in wanted and (half := half_for_gpu(graph, eager, for_fp16, has_fp32="fp32" in wanted)):
            parity["fp16"] = _write_graph(half.model, "fp16", draft, eager, reference) | half.figures
        if "int8" in wanted:
            assert validation is not None
            quantized = to_int8(graph, images)
            parity["int8"] = _write_graph(quantized, "int8", draft, eager, reference)
            parity["int8"] |= pass_accuracy_gate(draft / GRAPHS["int8"], eager, validation)
            if _are_enough(validation):
                parity["int8"] |= Prover(graph, eager, validation).int8(quantized)
        if not precisions and (photos := _photos_for_proof(checkpoint, validation)):
            prover = Prover(graph, eager, photos)
            parity["bf16"] = prover.bf16()
            if proven := _proven_int8(graph, images, prover):
                quantized, figures = proven
                parity["int8"] = _write_graph(quantized, "int8", draft, eager, reference) | figures
        without_ties(eager, reference).save(draft / REFERENCE)
        if checkpoint.centres:
            np.savez(draft / CENTRES, **vars(checkpoint.centres))
        if checkpoint.outliers:
            np.savez(draft / OUTLIERS, **vars(checkpoint.outliers))
        (draft / SPLIT).write_bytes(msgspec.json.encode(checkpoint.split))
        entry = write_detector(finder, draft, wanted) if finder else None
        manifest = Manifest(
            classes=checkpoint.classes,
            taxonomy=checkpoint.taxonomy,
            input_size=recipe.input_size,
            samples=len(eager.noise),
            seed=seed,
            calibration=checkpoint.calibration,
            hashes={path.name: sha256_of(path) for path in sorted(draft.iterdir())},
            parity=parity,
            detector=entry,
            provenance={
                "method": recipe.method,
                "backbone": recipe.backbone,
                "checkpoint_sha256": checkpoint.sha256,
                "exported": datetime.now(timezone.utc).isoformat(timespec="seconds"),
                **{package: version(package) for package in ("pstn", "torch", "timm", "onnx")},
            },
        )
        return write_manifest(draft, manifest)


def _write_graph(
    graph: onnx.ModelProto, precision: str, folder: Path, eager: Eager, reference: Reference
) -> dict[str, float]:
    """Write a graph, and return its gaps from PyTorch. Raise if the written file fails a check or the gate."""
    path = folder / GRAPHS[precision]
    onnx.save(graph, path)
    check_graph(path, samples_image=eager.model.recipe.parts.canonicalizes)
    return pass_gate(path, precision, eager, reference)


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
    if len(validation) < FEWEST_PHOTOS:
        logger.info(
            "Proving bf16 or INT8 takes %d validation photos, and there are %d. A CPU will take neither unasked. "
            "Train on more photos for a faster default.",
            FEWEST_PHOTOS,
            len(validation),
        )
    return len(validation) >= FEWEST_PHOTOS


def _proven_int8(
    graph: onnx.ModelProto, images: Pixels, prover: Prover
) -> tuple[onnx.ModelProto, dict[str, float]] | None:
    """Return an INT8 graph with its proof, or say why there is none. Nobody asked for it, so it fails no export."""
    try:
        quantized = to_int8(graph, images)
        figures = prover.int8(quantized)
    except Exception as error:  # The quantizer's errors have no base class of their own.
        logger.warning("INT8 is left out, since this backbone cannot be quantized: %s", error)
        return None
    if not is_proven(figures):
        logger.info("INT8 is left out. To have it for --precision int8, export with --data and --precision int8.")
        return None
    return quantized, figures


def _gate_images(checkpoint: Checkpoint, validation: Photos | None) -> Pixels:
    photos = checkpoint.images
    if validation is not None:
        more = validation.pixels[:: max(1, len(validation) // _PHOTOS_FROM_DATA)][:_PHOTOS_FROM_DATA]
        photos = np.concatenate([photos, more])
    # A tiny data set may carry too few photos to fill every batch size. Repeats are turned by other angles.
    rows = np.arange(max(len(photos), sum(BATCH_SIZES) // 2 + 1)) % len(photos)
    return upright_and_turned(photos[rows])
