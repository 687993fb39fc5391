"""finder.pt: a trained detector with all that export needs, as tensors and plain values only."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import WHOLE_FRAME
from pstn.runtime.detection.learned.detector import LearnedDetector
from pstn.runtime.detection.learned.tiles import Shape
from pstn.runtime.settings import MIN_SIZE
from pstn.train.archive import save_tensors
from pstn.train.checkpoint import DETECTOR_KIND, opened_checkpoint
from pstn.train.detector.network import DetectorNetwork
from pstn.train.detector.recipe import DetectorRecipe

FORMAT = 1


@dataclass(frozen=True)
class DetectorCheckpoint:
    """A trained detector, as `pstn-train --task detector` saves it."""

    network: DetectorNetwork
    threshold: float
    """The least score that counts as an insect."""
    images: Pixels
    """A few tiles with insects, N×H×W×3, for the parity gate. They also give a tile's shape."""
    sha256: str = ""
    """The digest of the file that it was loaded from."""

    @property
    def tile(self) -> Shape:
        _, height, width, _ = self.images.shape
        return height, width

    def detector(self, min_size: float = MIN_SIZE) -> LearnedDetector:
        """Return a detector that runs the network in PyTorch."""
        return LearnedDetector(self.network.answer, self.tile, self.threshold, WHOLE_FRAME, min_size)

    def save(self, path: Path) -> None:
        stored = {
            "kind": DETECTOR_KIND,
            "format": FORMAT,
            "recipe": msgspec.to_builtins(self.network.recipe),
            "threshold": self.threshold,
            "images": torch.tensor(self.images),
            "weights": {name: tensor.cpu().contiguous() for name, tensor in self.network.state_dict().items()},
        }
        save_tensors(stored, path)

    @classmethod
    def load(cls, path: Path) -> DetectorCheckpoint:
        with opened_checkpoint(path, DETECTOR_KIND, FORMAT) as (stored, sha256):
            network = DetectorNetwork(msgspec.convert(stored["recipe"], DetectorRecipe))
            network.load_state_dict(stored["weights"])
            threshold = msgspec.convert(stored["threshold"], float)
            return cls(network=network, threshold=threshold, images=stored["images"].numpy(), sha256=sha256)
