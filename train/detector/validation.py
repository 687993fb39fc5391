"""The scenes that a detector is scored on while it trains, and on which its threshold is chosen."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Detection
from pstn.runtime.detection.learned.decoding import decode, without_doubles
from pstn.runtime.detection.learned.tiles import cut_tile
from pstn.train.detector.network import DetectorNetwork
from pstn.train.detector.pictures import contact_sheet
from pstn.train.detector.recipe import padded_side
from pstn.train.detector.sampling import evenly_spaced
from pstn.train.detector.scene import Scene, as_boxes
from pstn.train.detector.scoring import BoxMatches, detection_rates, match_boxes
from pstn.train.detector.training_data import TrainingData

DEFAULT_THRESHOLD = 0.5
_CANDIDATE_THRESHOLDS = np.arange(0.15, 0.8, 0.025).round(3).tolist()
_COMPOSED_SCENES = 48
_GATE_TILES = 2
_PICTURES_OF_EACH_KIND = 6


@dataclass(frozen=True)
class ValidationSet:
    """Scores a network on scenes that it is not trained on."""

    data: TrainingData
    scenes: list[Scene]

    @classmethod
    def of(cls, data: TrainingData) -> ValidationSet:
        """Take the held-out boxed images, or else scenes of seeds that training never draws."""
        if data.held_out:
            return cls(data, [image.decode() for image in data.held_out])
        return cls(data, [data.scenes.scene(seed) for seed in range(_COMPOSED_SCENES)])

    @property
    def description(self) -> str:
        kind = "held-out images" if self.data.held_out else "scenes of its own making"
        return f"{len(self.scenes)} {kind}"

    def best_threshold(self, network: DetectorNetwork) -> float:
        """Return the threshold with the best F1 on drawn boxes. Composed scenes cannot tell, and give the default."""
        if not self.data.held_out:
            return DEFAULT_THRESHOLD
        matches = [_detect_and_match(network, scene, min(_CANDIDATE_THRESHOLDS)) for scene in self.scenes]
        return float(max(_CANDIDATE_THRESHOLDS, key=lambda threshold: detection_rates(matches, threshold)["f1"]))

    def rates(self, network: DetectorNetwork, threshold: float) -> dict[str, Any]:
        return detection_rates(_detect_and_match(network, scene, threshold) for scene in self.scenes)

    def contact_sheet(self, network: DetectorNetwork, threshold: float) -> Image.Image:
        """Draw the trap's own frames, in which nothing is known to be right or false, and then scored scenes."""
        results = []
        for night in evenly_spaced(self.data.scenes.sheets.nights, _PICTURES_OF_EACH_KIND):
            pixels = night[len(night) // 2].decode().pixels
            results.append((pixels, BoxMatches(right=_detect(network, pixels, threshold), false=[], missed=[])))
        for scene in self.scenes[:_PICTURES_OF_EACH_KIND]:
            results.append((scene.pixels, _detect_and_match(network, scene, threshold)))
        return contact_sheet(results)

    def gate_tiles(self) -> Pixels:
        """Return N×H×W×3 tiles for export's parity gate, each filled with scenes side by side."""
        side = self.data.scenes.side
        height, width = self.data.tile
        rows = math.ceil(height / side)
        columns = math.ceil(width / side)
        tiles = np.zeros((_GATE_TILES, rows * side, columns * side, 3), np.uint8)
        for seed, (tile, row, column) in enumerate(np.ndindex(_GATE_TILES, rows, columns)):
            top = row * side
            left = column * side
            tiles[tile, top : top + side, left : left + side] = self.data.scenes.scene(seed).pixels
        return np.ascontiguousarray(tiles[:, :height, :width])


def _detect(network: DetectorNetwork, pixels: Pixels, threshold: float) -> list[Detection]:
    """Search an H×W×3 image that is at the detector's scale already."""
    height, width = pixels.shape[:2]
    tile = cut_tile(pixels, 0, 0, (padded_side(height), padded_side(width)))
    outputs = network.answer(tile[None])
    found = without_doubles(decode(outputs["scores"][0], outputs["extents"][0], threshold))  # N×5: corners and score
    boxes = as_boxes(found[:, :4], pixels.shape)
    scores = found[:, 4].tolist()
    return [Detection(box, score) for box, score in zip(boxes, scores, strict=True)]


def _detect_and_match(network: DetectorNetwork, scene: Scene, threshold: float) -> BoxMatches:
    shape = scene.pixels.shape
    found = _detect(network, scene.pixels, threshold)
    return match_boxes(found, insects=as_boxes(scene.insects, shape), crowds=as_boxes(scene.unsure, shape))
