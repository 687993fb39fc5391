"""A bundle: the folder that export writes and a node reads."""

from __future__ import annotations

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pstn.runtime.bundle.graph import Graph, Reference
from pstn.runtime.bundle.manifest import COPY_AGAIN, MANIFEST, Manifest, read_manifest
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.outliers import OutlierModel
from pstn.runtime.bundle.parity import LIMITS, Gaps, int8_limits, is_proven
from pstn.runtime.bundle.taxonomy import Lineage, format_1_taxonomy
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import sha256_of

INPUT = "image"
REFERENCE = "reference.npz"
CENTRES = "centres.npz"
OUTLIERS = "moths.npz"
SPLIT = "split.json"
ENGINES = "engines"
GRAPHS = {"fp32": "model.onnx", "fp16": "model.fp16.onnx", "int8": "model.int8.onnx"}


@dataclass(frozen=True)
class Bundle:
    """An opened bundle. As a `GraphSource`, it describes its classifier."""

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
        bundle = cls(path, read_manifest(path))
        if not bundle.precisions:
            raise PstnError(f"Bundle {path} holds no graph of its own. {COPY_AGAIN}")
        return bundle

    @property
    def precisions(self) -> list[str]:
        return [precision for precision, name in GRAPHS.items() if name in self.manifest.hashes]

    @property
    def offers_bf16(self) -> bool:
        return "fp32" in self.precisions

    @property
    def proven_precisions(self) -> list[str]:
        runnable = {"bf16": self.offers_bf16, "int8": "int8" in self.precisions}
        return [name for name, runs in runnable.items() if runs and is_proven(self.manifest.parity.get(name, {}))]

    @property
    def taxonomy(self) -> tuple[Lineage, ...]:
        return self.manifest.taxonomy or format_1_taxonomy(self.manifest.classes)

    def describe(self, precision: str) -> Graph:
        """The classifier's graph in one precision, as a backend takes it. A backend makes bf16 from FP32."""
        path, limits = self.graph("fp32" if precision == "bf16" else precision), self.limits(precision).as_limits()
        sha256 = self.manifest.hashes[path.name]
        return Graph(path, sha256, precision, INPUT, self.reference(), limits, self.path / ENGINES)

    def verified(self, name: str) -> Path:
        """The path of one of the bundle's files, after checking its hash."""
        path = self._existing(name)
        self._check_hash(path, sha256_of(path))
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
        """The reference answers. Their shapes are checked against the manifest, which may have no checksum."""
        arrays = self.arrays(REFERENCE)
        reference = Reference(arrays.pop(INPUT), arrays)
        listed = (len(self.manifest.classes), self.manifest.input_size)
        if (found := (arrays["probabilities"].shape[1], reference.images.shape[1])) != listed:
            raise PstnError(
                f"{self.path / MANIFEST} lists {listed[0]} classes at {listed[1]} px, "
                f"and the graph has {found[0]} at {found[1]} px. {COPY_AGAIN}"
            )
        return reference

    def centres(self) -> Centres | None:
        return Centres(**self.arrays(CENTRES)) if CENTRES in self.manifest.hashes else None

    def outliers(self) -> OutlierModel | None:
        return OutlierModel(**self.arrays(OUTLIERS)) if OUTLIERS in self.manifest.hashes else None

    def arrays(self, name: str) -> dict[str, Any]:
        # The bytes that are hashed are the ones loaded, even if an export replaces the bundle meanwhile.
        content = self._existing(name).read_bytes()
        self._check_hash(self.path / name, hashlib.sha256(content).hexdigest())
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            return dict(stored)

    def _existing(self, name: str) -> Path:
        if Path(name).name != name or not (self.path / name).is_file():
            raise PstnError(f"Bundle {self.path} lacks {name}. {COPY_AGAIN}")
        return self.path / name

    def _check_hash(self, path: Path, found: str) -> None:
        if found != self.manifest.hashes.get(path.name):
            raise PstnError(f"{path} is damaged: its hash is not the manifest's. {COPY_AGAIN}")


def default_bundle_path(*, offers_none: bool = True) -> Path:
    """The bundle to use when none is named: $PSTN_MODEL, or the only one in the working folder."""
    if named := os.environ.get("PSTN_MODEL"):
        return Path(named)
    found = sorted(path for path in Path().glob("*.pstn") if not path.name.startswith("."))
    if len(found) == 1:
        return found[0]
    remedy = "Pass --model BUNDLE, or set PSTN_MODEL."
    if found:
        raise PstnError(f"The working folder has several bundles ({', '.join(map(str, found))}). {remedy}")
    if offers_none:
        remedy += " With no model yet, --model none finds and counts the insects, for you to name in pstn-review."
    raise PstnError(f"The working folder has no *.pstn bundle. {remedy}")
