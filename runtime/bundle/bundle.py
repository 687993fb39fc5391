"""A bundle: the folder that export writes and a node reads."""

from __future__ import annotations

import hashlib
import io
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pstn.runtime.bundle.graph import EarlyStop, Graph, Reference
from pstn.runtime.bundle.manifest import COPY_AGAIN, MANIFEST, Manifest, read_manifest
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.outliers import OutlierModel
from pstn.runtime.bundle.parity import FIRST_SAMPLE_PREFIX, LIMITS, Gaps, int8_limits, is_proven
from pstn.runtime.bundle.taxonomy import Lineage, format_1_taxonomy
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import sha256_of

INPUT = "image"
REFERENCE = "reference.npz"
FIRST_SAMPLE_REFERENCE = "first-sample.npz"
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
            if (path.parent / MANIFEST).exists():
                remedy = f"Name {path.parent}."
            else:
                remedy = f"If it is a checkpoint, run pstn-export --checkpoint {path}."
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
        reduced = []
        if self.offers_bf16:
            reduced.append("bf16")
        if "int8" in self.precisions:
            reduced.append("int8")
        return [precision for precision in reduced if is_proven(self.manifest.parity.get(precision, {}))]

    @property
    def early_stop(self) -> EarlyStop | None:
        if self.manifest.early_stop_lead is None:
            return None
        return EarlyStop(
            first_sample=FirstSampleGraphs(self),
            least_lead=self.manifest.early_stop_lead,
            temperature=self.manifest.calibration.temperature,
        )

    @property
    def taxonomy(self) -> tuple[Lineage, ...]:
        return self.manifest.taxonomy or format_1_taxonomy(self.manifest.classes)

    def describe(self, precision: str) -> Graph:
        """Describe the classifier's graph in one precision for a backend, which makes bf16 from FP32."""
        path = self.graph("fp32" if precision == "bf16" else precision)
        return Graph(
            path=path,
            sha256=self.manifest.hashes[path.name],
            precision=precision,
            input_name=INPUT,
            reference=self.reference(),
            limits=self.limits(precision).as_limits(),
            engines=self.path / ENGINES,
        )

    def verified(self, name: str) -> Path:
        """Return the path of one of the bundle's files, after checking its hash."""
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

    def limits(self, precision: str, *, is_first_sample_only: bool = False) -> Gaps:
        """Return how far a backend may be from the reference."""
        if precision in LIMITS:
            return LIMITS[precision]
        prefix = FIRST_SAMPLE_PREFIX if is_first_sample_only else ""
        return int8_limits(self.manifest.parity.get(precision, {}), prefix)

    def reference(self) -> Reference:
        """Load the reference answers. Their shapes are checked against the manifest, which may have no checksum."""
        outputs = self.arrays(REFERENCE)
        images = outputs.pop(INPUT)
        classes = outputs["probabilities"].shape[1]
        side = images.shape[1]
        if classes != len(self.manifest.classes) or side != self.manifest.input_size:
            raise PstnError(
                f"{self.path / MANIFEST} lists {len(self.manifest.classes)} classes at {self.manifest.input_size} px, "
                f"and the graph has {classes} at {side} px. {COPY_AGAIN}"
            )
        return Reference(images, outputs)

    def first_sample_reference(self) -> Reference:
        """Load PyTorch's answers to the same images from their first sample alone."""
        return Reference(self.reference().images, self.arrays(FIRST_SAMPLE_REFERENCE))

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


@dataclass(frozen=True)
class FirstSampleGraphs:
    """The `GraphSource` of a bundle's classifier, with one sample in place of S."""

    bundle: Bundle
    early_stop = None

    @property
    def precisions(self) -> list[str]:
        return self.bundle.precisions

    @property
    def offers_bf16(self) -> bool:
        return self.bundle.offers_bf16

    @property
    def proven_precisions(self) -> list[str]:
        return self.bundle.proven_precisions

    def describe(self, precision: str) -> Graph:
        whole = self.bundle.describe(precision)
        return replace(
            whole,
            sha256=hashlib.sha256(f"first sample of {whole.sha256}".encode()).hexdigest(),
            reference=self.bundle.first_sample_reference(),
            limits=self.bundle.limits(precision, is_first_sample_only=True).as_limits(),
            is_first_sample_only=True,
        )


def default_bundle_path(*, offers_none: bool = True) -> Path:
    """Find the bundle to use when none is named: $PSTN_MODEL, or the only one in the working folder."""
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
