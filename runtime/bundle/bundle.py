"""A bundle: the folder that export writes and a node reads."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.parity import LIMITS, Gaps, int8_limits
from pstn.runtime.errors import PstnError, refuse_newer_format
from pstn.runtime.io.files import read_text, sha256_of

FORMAT = 1
MANIFEST = "manifest.json"
REFERENCE = "reference.npz"
CENTRES = "centres.npz"
SPLIT = "split.json"
GRAPHS = {"fp32": "model.onnx", "fp16": "model.fp16.onnx", "int8": "model.int8.onnx"}
_REMEDY = "Copy the bundle again, or export it anew with pstn-export."


class Calibration(msgspec.Struct, frozen=True):
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    unknown_threshold: float | None = None
    """The novelty above which a crop is unknown."""
    keep: float = 1.0
    """The share of validation views that were within it."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    input_size: Annotated[int, msgspec.Meta(ge=16, le=1024)]
    samples: int
    seed: int
    calibration: Calibration
    hashes: dict[str, str]
    """SHA-256 by file name."""
    parity: dict[str, dict[str, float]]
    """The gate's figures by precision."""
    provenance: dict[str, str]


class _Versioned(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Reference:
    """Real images, N×H×W×3, with what PyTorch answered for them."""

    images: Pixels
    outputs: Outputs

    def save(self, path: Path) -> None:
        np.savez_compressed(path, image=self.images, **self.outputs)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> Bundle:
        if path.is_file():
            remedy = f"If it is a checkpoint, run pstn-export --checkpoint {path}."
            remedy = f"Name {path.parent}." if (path.parent / MANIFEST).exists() else remedy
            raise PstnError(f"{path} is a file, and a bundle is a folder. {remedy}")
        if not (path / MANIFEST).is_file():
            cause = f"{path} has no {MANIFEST}" if path.exists() else f"{path} does not exist"
            raise PstnError(f"{cause}. Name a folder that pstn-export wrote.")
        text = read_text(path / MANIFEST)
        try:
            refuse_newer_format(f"Bundle {path}", msgspec.json.decode(text, type=_Versioned).format, FORMAT)
            bundle = cls(path, msgspec.json.decode(text, type=Manifest))
        except (msgspec.DecodeError, RecursionError) as error:
            raise PstnError(f"{path / MANIFEST} is damaged ({error}). {_REMEDY}") from None
        if not bundle.precisions:
            raise PstnError(f"Bundle {path} holds no graph of its own. {_REMEDY}")
        return bundle

    @property
    def precisions(self) -> list[str]:
        return [precision for precision, name in GRAPHS.items() if name in self.manifest.hashes]

    def verified(self, name: str) -> Path:
        """The path of one of the bundle's files, once it is known to be as it was exported."""
        path = self.path / name
        if Path(name).name != name or not path.is_file():
            raise PstnError(f"Bundle {self.path} lacks {name}. {_REMEDY}")
        if sha256_of(path) != self.manifest.hashes.get(name):
            raise PstnError(f"{path} is damaged: its hash is not the manifest's. {_REMEDY}")
        return path

    def graph(self, precision: str) -> Path:
        if precision not in self.precisions:
            raise PstnError(
                f"Bundle {self.path} holds {' and '.join(self.precisions)} but not {precision}. "
                f"Choose another --precision, or export again with --precision {precision}."
            )
        return self.verified(GRAPHS[precision])

    def limits(self, precision: str) -> Gaps:
        """How far a backend may be from the reference."""
        return LIMITS[precision] if precision in LIMITS else int8_limits(self.manifest.parity.get(precision, {}))

    def reference(self) -> Reference:
        arrays = self._arrays(REFERENCE)
        return Reference(arrays.pop("image"), arrays)

    def centres(self) -> Centres | None:
        return None if self.manifest.calibration.unknown_threshold is None else Centres(**self._arrays(CENTRES))

    def _arrays(self, name: str) -> dict[str, Any]:
        with np.load(self.verified(name), allow_pickle=False) as stored:
            return dict(stored)


def default_bundle_path() -> Path:
    """The bundle that a command means when it is not given one."""
    if named := os.environ.get("PSTN_MODEL"):
        return Path(named)
    found = sorted(path for path in Path().glob("*.pstn") if not path.name.startswith("."))
    if len(found) == 1:
        return found[0]
    cause = f"several bundles ({', '.join(map(str, found))})" if found else "no *.pstn bundle"
    raise PstnError(f"The working folder has {cause}. Pass --model BUNDLE, or set PSTN_MODEL.")
