"""Export from start to end. The bundle appears only once every graph in it has passed."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np
import onnx

from pstn.export.gate import BATCH_SIZES, pass_gate, warn_if_uniform, without_ties
from pstn.export.graph import trace_graph
from pstn.export.half import to_half
from pstn.export.ranges import largest_values
from pstn.export.traps import refuse_traps
from pstn.runtime.arrays import Pixels
from pstn.runtime.bundle import GRAPHS, MANIFEST, REFERENCE, SPLIT, Manifest, Reference
from pstn.runtime.errors import PstnError
from pstn.runtime.files import replacing_folder, sha256_of
from pstn.runtime.folders import is_clutter
from pstn.runtime.settings import PRECISIONS
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import METHODS
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.data.trials import upright_and_turned
from pstn.train.model.network import DEFAULT_NOISE_SEED

logger = logging.getLogger(__name__)

_PHOTOS_FROM_DATA = 24


def export_bundle(
    source: Path,
    out: Path,
    precisions: Sequence[str] = PRECISIONS,
    samples: int | None = None,
    seed: int = DEFAULT_NOISE_SEED,
    data: Path | None = None,
) -> Manifest:
    _refuse_to_replace_other_files(out)
    checkpoint = Checkpoint.load(source)
    recipe, eager = checkpoint.model.recipe, checkpoint.eager(samples, seed)
    canonicalizes = METHODS[recipe.method].takes_samples
    if samples and not canonicalizes:
        logger.warning("%s draws no poses, so --samples is ignored.", recipe.method)
    images = _gate_images(checkpoint, data)
    reference = Reference(images, eager(images))
    warn_if_uniform(reference)
    logger.info("Tracing %s with %s, S = %d.", recipe.method, recipe.backbone, len(eager.noise))
    graph = trace_graph(eager)
    with replacing_folder(out) as draft:
        parity = {}
        for precision in dict.fromkeys(precisions):
            path = draft / GRAPHS[precision]
            onnx.save(to_half(graph, largest_values(graph, images)) if precision == "fp16" else graph, path)
            refuse_traps(path, samples_image=canonicalizes)
            parity[precision] = pass_gate(path, precision, eager, reference)
        without_ties(eager, reference).save(draft / REFERENCE)
        (draft / SPLIT).write_bytes(msgspec.json.encode(checkpoint.split))
        manifest = Manifest(
            classes=checkpoint.classes,
            input_size=recipe.input_size,
            samples=len(eager.noise),
            seed=seed,
            calibration=checkpoint.calibration,
            hashes={path.name: sha256_of(path) for path in sorted(draft.iterdir())},
            parity=parity,
            provenance={
                "method": recipe.method,
                "backbone": recipe.backbone,
                "checkpoint_sha256": sha256_of(source),
                "exported": datetime.now(timezone.utc).isoformat(timespec="seconds"),
                **{package: version(package) for package in ("pstn", "torch", "timm", "onnx")},
            },
        )
        (draft / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    return manifest


def _gate_images(checkpoint: Checkpoint, data: Path | None) -> Pixels:
    photos = checkpoint.images
    if data is not None:
        validation = held_out_photos(Collection.read(data), checkpoint.split, "validation")
        some = validation[:: max(1, len(validation) // _PHOTOS_FROM_DATA)][:_PHOTOS_FROM_DATA]
        more = load_photos(some, checkpoint.classes, checkpoint.model.recipe.input_size)
        photos = np.concatenate([photos, more.pixels])
    # A tiny data set may carry too few photos to fill every batch size. Repeats are turned by other angles.
    rows = np.arange(max(len(photos), sum(BATCH_SIZES) // 2 + 1)) % len(photos)
    return upright_and_turned(photos[rows])


def _refuse_to_replace_other_files(out: Path) -> None:
    if out.is_file():
        raise PstnError(f"{out} is a file, and a bundle is a folder. Choose another --out.")
    ours = {MANIFEST, REFERENCE, SPLIT, "engines", *GRAPHS.values()}
    present = sorted(path.name for path in out.glob("*") if path.is_dir() or not is_clutter(path.name))
    if others := [name for name in present if name not in ours]:
        raise PstnError(f"{out} holds {others[0]}, which is no part of a bundle. Move it, or choose another --out.")
