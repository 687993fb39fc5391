"""The description of one graph, which is all that a backend knows of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from pstn.runtime.arrays import Outputs, Pixels, select_outputs
from pstn.runtime.bundle.comparison import Limits
from pstn.runtime.bundle.early_stop import with_one_sample

# The names of the two values between which a graph may lose precision.
BACKBONE_INPUT = "views"
BACKBONE_OUTPUT = "view_features"


@dataclass(frozen=True)
class Reference:
    """Images at a graph's input size, N×H×W×3, with what PyTorch answered for them."""

    images: Pixels
    outputs: Outputs

    def select(self, rows: Sequence[int]) -> Reference:
        indices = np.asarray(rows, np.intp)
        return Reference(self.images[indices], select_outputs(self.outputs, indices))

    def save(self, path: Path) -> None:
        np.savez_compressed(path, image=self.images, **self.outputs)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Graph:
    """An ONNX file with one input, in which the input and every output have a row per image."""

    path: Path
    sha256: str
    """Identifies the graph in caches."""
    precision: str
    input_name: str
    reference: Reference
    """It also gives the shape and type of the input and of each output."""
    limits: Limits
    """How far each output may be from the reference."""
    engines: Path
    """The folder in which its engines are cached."""
    is_first_sample_only: bool = False
    """Whether the file is loaded with one sample in place of S."""

    def path_or_bytes(self) -> Path | bytes:
        """Return what a backend loads: the file, or its edited content."""
        if self.is_first_sample_only:
            return with_one_sample(self.path.read_bytes())
        return self.path


@dataclass(frozen=True)
class EarlyStop:
    """The cheaper graphs that answer first, and the rule for keeping their answer."""

    first_sample: GraphSource
    least_lead: float
    temperature: float


class GraphSource(Protocol):
    """One model in one or more precisions."""

    @property
    def precisions(self) -> Sequence[str]:
        """The precisions of its graphs, the most exact first."""

    @property
    def offers_bf16(self) -> bool:
        """Whether `describe` also takes bf16."""

    @property
    def proven_precisions(self) -> Sequence[str]:
        """The reduced precisions whose accuracy export has proven, which a CPU may take unasked."""

    @property
    def early_stop(self) -> EarlyStop | None:
        """None where one graph answers every image."""

    def describe(self, precision: str) -> Graph: ...
