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

from pstn.export.detector import write_detector
from pstn.export.doubtful import with_doubtful_images
from pstn.export.gate import (
    BATCH_SIZES,
    half_for_gpu,
    pass_accuracy_gate,
    pass_gate,
    warn_if_uninformative,
    without_ties,
)
from pstn.export.graph import trace_graph
from pstn.export.graph_checks import check_graph
from pstn.export.int8 import to_int8
from pstn.export.samples import fewest_samples
from pstn.runtime.arrays import Pixels
from pstn.runtime.bundle.bundle import CENTRES, ENGINES, GRAPHS, MOTHS, REFERENCE, SPLIT
from pstn.runtime.bundle.detector import DETECTOR_GRAPHS, DETECTOR_REFERENCE
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.manifest import MANIFEST, Manifest, write_manifest
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import replacing_folder, sha256_of
from pstn.runtime.io.folders import contents
from pstn.runtime.settings import FLOAT_PRECISIONS
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.test_views import upright_and_turned
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.model.network import DEFAULT_NOISE_SEED

logger = logging.getLogger(__name__)

_PHOTOS_FROM_DATA = 24


def export_bundle(
    source: Path,
    out: Path,
    precisions: Sequence[str] = FLOAT_PRECISIONS,
    samples: int | Literal["fewest"] | None = None,
    seed: int = DEFAULT_NOISE_SEED,
    data: Path | None = None,
    detector: Path | None = None,
) -> Manifest:
    _refuse_to_replace_other_files(out)
    finder = DetectorCheckpoint.load(detector) if detector else None
    checkpoint = Checkpoint.load(source)
    recipe = checkpoint.model.recipe
    if samples and not recipe.parts.takes_samples:
        logger.warning("%s draws no poses, so --samples is ignored.", recipe.method)
    validation = None
    if data is not None:
        held_out = held_out_photos(Collection.read(data), checkpoint.split, "validation")
        validation = load_photos(held_out, checkpoint.classes, recipe.input_size)
    if samples == "fewest":
        assert validation is not None
        samples = fewest_samples(checkpoint, validation, seed)
    eager = checkpoint.eager(samples, seed)
    if checkpoint.centres and len(eager.noise) != len(checkpoint.eager().noise):
        logger.warning("It was calibrated with S = %d. Check its names with pstn-eval.", len(checkpoint.eager().noise))
    if checkpoint.calibration.names_everything:
        logger.warning("%s gives every crop a species, even a speck. For a trap, run pstn-calibrate first.", source)
    images = _gate_images(checkpoint, validation)
    reference = with_doubtful_images(eager, Reference(images, eager(images)))
    warn_if_uninformative(reference)
    logger.info("Tracing %s with %s, S = %d.", recipe.method, recipe.backbone, len(eager.noise))
    graph = trace_graph(eager)
    with replacing_folder(out) as draft:
        parity = {}
        for precision in dict.fromkeys(precisions):
            half = None
            if precision == "fp16":
                half = half_for_gpu(graph, eager, reference, has_fp32="fp32" in precisions)
                if half is None:
                    continue
            path = draft / GRAPHS[precision]
            onnx.save(half.model if half else _in_precision(graph, precision, images), path)
            check_graph(path, samples_image=recipe.parts.canonicalizes)
            parity[precision] = pass_gate(path, precision, eager, reference) | (half.figures if half else {})
            if precision == "int8":
                assert validation is not None
                parity[precision] |= pass_accuracy_gate(path, eager, validation)
        without_ties(eager, reference).save(draft / REFERENCE)
        if checkpoint.centres:
            np.savez(draft / CENTRES, **vars(checkpoint.centres))
        if checkpoint.moths:
            np.savez(draft / MOTHS, **vars(checkpoint.moths))
        (draft / SPLIT).write_bytes(msgspec.json.encode(checkpoint.split))
        entry = write_detector(finder, draft, precisions) if finder else None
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


def _in_precision(graph: onnx.ModelProto, precision: str, images: Pixels) -> onnx.ModelProto:
    return to_int8(graph, images) if precision == "int8" else graph


def _gate_images(checkpoint: Checkpoint, validation: Photos | None) -> Pixels:
    photos = checkpoint.images
    if validation is not None:
        more = validation.pixels[:: max(1, len(validation) // _PHOTOS_FROM_DATA)][:_PHOTOS_FROM_DATA]
        photos = np.concatenate([photos, more])
    # A tiny data set may carry too few photos to fill every batch size. Repeats are turned by other angles.
    rows = np.arange(max(len(photos), sum(BATCH_SIZES) // 2 + 1)) % len(photos)
    return upright_and_turned(photos[rows])


def _refuse_to_replace_other_files(out: Path) -> None:
    if out.is_file():
        raise PstnError(f"{out} is a file, and a bundle is a folder. Choose another --out.")
    ours = {MANIFEST, REFERENCE, CENTRES, MOTHS, SPLIT, ENGINES, *GRAPHS.values()}
    ours |= {DETECTOR_REFERENCE, *DETECTOR_GRAPHS.values()}
    if others := [path.name for path in contents(out) if path.name not in ours]:
        raise PstnError(f"{out} holds {others[0]}, which is no part of a bundle. Move it, or choose another --out.")
