"""manifest.json: what a bundle holds, under a checksum of its own."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Annotated

import msgspec

from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.stored_calibration import with_present_calibration
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.errors import PstnError, refuse_newer_format
from pstn.runtime.io.text import read_text

FORMAT = 6
MANIFEST = "manifest.json"
COPY_AGAIN = "Copy the bundle again, or export it anew with pstn-export."


_TileSide = Annotated[int, msgspec.Meta(ge=128, le=2048, multiple_of=32)]


class DetectorEntry(msgspec.Struct, frozen=True):
    """The manifest's description of a learned detector."""

    tile: tuple[_TileSide, _TileSide]
    """The height and width of the graph's input."""
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)]
    """The score from which a peak is an insect."""
    backbone: str
    checkpoint_sha256: str
    parity: dict[str, dict[str, float]]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The content of manifest.json."""

    format: int = FORMAT
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    taxonomy: tuple[Lineage, ...] = ()
    """For each class. Format 1 has none."""
    input_size: Annotated[int, msgspec.Meta(ge=16, le=1024)]
    samples: int
    seed: int
    early_stop_lead: Annotated[float, msgspec.Meta(ge=0)] | None = None
    """A crop whose first sample has this lead in its logits gets no more samples. With None, each gets all."""
    calibration: Calibration
    hashes: dict[str, str]
    """SHA-256 by file name."""
    parity: dict[str, dict[str, float]]
    """The gate's figures by precision."""
    provenance: dict[str, str]
    detector: DetectorEntry | None = None
    checksum: str | None = None
    """SHA-256 of all the other values. The first bundles of format 1 have none."""


class _Versioned(msgspec.Struct):
    format: int


def read_manifest(bundle: Path) -> Manifest:
    path = bundle / MANIFEST
    text = read_text(path)
    try:
        refuse_newer_format(f"Bundle {bundle}", msgspec.json.decode(text, type=_Versioned).format, FORMAT)
        manifest = msgspec.convert(with_present_calibration(msgspec.json.decode(text)), Manifest)
        is_intact = manifest.checksum in (None, _checksum(text))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise PstnError(f"{path} is damaged ({error}). {COPY_AGAIN}") from None
    if not is_intact:
        raise PstnError(
            f"{path} is damaged or was edited: it fails its checksum, so its classes and calibration "
            f"may not be the model's. {COPY_AGAIN}"
        )
    return manifest


def write_manifest(bundle: Path, manifest: Manifest) -> Manifest:
    """Write a manifest with a new checksum, and return it as written."""
    sealed = msgspec.structs.replace(manifest, checksum=_checksum(msgspec.json.encode(manifest).decode()))
    (bundle / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(sealed)) + b"\n")
    return sealed


def _checksum(text: str) -> str:
    """Hash the values and not the text, so that other indentation, line ends or key order do no harm."""
    values = json.loads(text, parse_int=float)
    values.pop("checksum", None)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
