"""The scenes that a detector is scored on while it trains, and on which its threshold is chosen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.base import Box, Detection
from pstn.runtime.detection.learned.decoding import decode, without_doubles
from pstn.runtime.detection.learned.tiles import cut_tile
from pstn.train.detector.material import Material
from pstn.train.detector.network import DetectorNetwork
from pstn.train.detector.pictures import contact_sheet
from pstn.train.detector.scene import Scene
from pstn.train.detector.scoring import Matched, match, rates
from pstn.train.detector.sheets import spread

_USUAL_THRESHOLD = 0.5
_THRESHOLDS = np.arange(0.15, 0.8, 0.025).round(3).tolist()
_SCENES, _GATE_TILES, _PICTURES = 48, 2, 6


@dataclass(frozen=True)
class Validation:
    material: Material
    scenes: list[Scene]

    @classmethod
    def of(cls, material: Material) -> Validation:
        """Take the held-out boxed images, or else scenes of seeds that training never draws."""
        held_out = [image.whole() for image in material.held_out]
        return cls(material, held_out or [material.scenes.scene(seed) for seed in range(_SCENES)])

    @property
    def description(self) -> str:
        return f"{len(self.scenes)} " + ("held-out images" if self.material.held_out else "scenes of its own making")

    def threshold(self, network: DetectorNetwork, *, choose: bool) -> float:
        """Take the recipe's, or with `choose` that of the best F1 on drawn boxes. Composed scenes cannot tell."""
        if network.recipe.threshold or not (choose and self.material.held_out):
            return network.recipe.threshold or _USUAL_THRESHOLD
        verdicts = [_judge(network, scene, _THRESHOLDS[0]) for scene in self.scenes]
        return float(max(_THRESHOLDS, key=lambda threshold: rates(verdicts, threshold)["f1"]))

    def rates(self, network: DetectorNetwork, threshold: float) -> dict[str, Any]:
        return rates(_judge(network, scene, threshold) for scene in self.scenes)

    def contact_sheet(self, network: DetectorNetwork, threshold: float) -> Image.Image:
        """Show the trap's own frames, in which nothing is known to be right or false, and then scored scenes."""
        frames = [
            night[len(night) // 2].whole().pixels for night in spread(self.material.scenes.sheets.nights, _PICTURES)
        ]
        found = [(pixels, Matched(_detect(network, pixels, threshold), [], [])) for pixels in frames]
        scored = [(scene.pixels, _judge(network, scene, threshold)) for scene in self.scenes[:_PICTURES]]
        return contact_sheet(found + scored)

    def gate_tiles(self) -> Pixels:
        """Fill a few tiles with scenes side by side."""
        scenes, (height, width) = self.material.scenes, self.material.tile
        rows, columns = -(-height // scenes.side), -(-width // scenes.side)
        pixels = np.stack([scenes.scene(seed).pixels for seed in range(_GATE_TILES * rows * columns)])
        grid = pixels.reshape(_GATE_TILES, rows, columns, scenes.side, scenes.side, 3).swapaxes(2, 3)
        return np.ascontiguousarray(grid.reshape(_GATE_TILES, rows * scenes.side, -1, 3)[:, :height, :width])


def _detect(network: DetectorNetwork, pixels: Pixels, threshold: float) -> list[Detection]:
    """Search an image that is at the detector's scale already."""
    height, width = (-(-side // 32) * 32 for side in pixels.shape[:2])
    outputs = network.answer(cut_tile(pixels, 0, 0, (height, width))[None])
    boxes = without_doubles(decode(outputs["scores"][0], outputs["extents"][0], threshold))
    return list(map(Detection, _as_boxes(boxes[:, :4], pixels), boxes[:, 4].tolist()))


def _judge(network: DetectorNetwork, scene: Scene, threshold: float) -> Matched:
    found = _detect(network, scene.pixels, threshold)
    return match(found, _as_boxes(scene.insects, scene.pixels), _as_boxes(scene.unsure, scene.pixels))


def _as_boxes(corners: Floats, pixels: Pixels) -> list[Box]:
    shares = (corners / np.tile(pixels.shape[1::-1], 2)).clip(0, 1).tolist()
    return [Box(left, top, right - left, bottom - top) for left, top, right, bottom in shares]
