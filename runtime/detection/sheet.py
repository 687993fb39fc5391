"""A classical detector: an insect is what differs from the sheet around it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import WHOLE_FRAME, Box, Detection


@dataclass(frozen=True)
class SheetDetector:
    region: Box = WHOLE_FRAME
    min_size: float = 0.012

    def detect(self, frame: Pixels) -> list[Detection]:
        step = max(1, frame.shape[1] // 960)
        grey = cv2.cvtColor(np.ascontiguousarray(frame[::step, ::step]), cv2.COLOR_RGB2GRAY)
        height, width = grey.shape
        coarse = cv2.medianBlur(np.ascontiguousarray(grey[::8, ::8]), 21)
        sheet = cv2.resize(coarse, (width, height)).astype(np.float32)
        mask = (sheet - grey > 0.25 * sheet + 8).astype(np.uint8)
        found = []
        for x, y, w, h, _ in cv2.connectedComponentsWithStats(mask)[2][1:].tolist():
            across, down = (x + w / 2) / width - self.region.x, (y + h / 2) / height - self.region.y
            inside = 0 <= across <= self.region.width and 0 <= down <= self.region.height
            if inside and max(w, h) >= self.min_size * width:
                found.append(Detection(Box(x / width, y / height, w / width, h / height), 1.0))
        return sorted(found, key=lambda detection: detection.box)
