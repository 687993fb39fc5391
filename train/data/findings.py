"""What the backbone found in a photo: the part of it to crop to, and its specimen's outline."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.train.data.outlines import Outline


class Window(NamedTuple):
    """A rectangle in a photo, in pixels."""

    left: int
    top: int
    right: int
    bottom: int


class Finding(msgspec.Struct, frozen=True, array_like=True):
    """A photo's crop and outline, in about a kilobyte."""

    window: Window | None
    """None for the whole photo."""
    masks: bytes
    """A PNG of the outline's two masks, one above the other. Empty if there is no specimen."""
    angle: float | None

    @classmethod
    def of(cls, window: Window | None, outline: Outline | None) -> Finding:
        if outline is None:
            return cls(window=window, masks=b"", angle=None)
        _, png = cv2.imencode(".png", np.vstack([outline.body, outline.with_limbs]), [cv2.IMWRITE_PNG_COMPRESSION, 6])
        return cls(window=window, masks=png.tobytes(), angle=outline.angle)

    def outline(self) -> Outline | None:
        """Return the outline within the window, once that is made square."""
        if not self.masks:
            return None
        masks = np.asarray(cv2.imdecode(np.frombuffer(self.masks, np.uint8), cv2.IMREAD_GRAYSCALE), np.uint8)
        body, with_limbs = np.vsplit(masks, 2)
        return Outline(body, with_limbs, self.angle)


def cut_window(photo: Pixels, window: Window | None) -> Pixels:
    return photo if window is None else photo[window.top : window.bottom, window.left : window.right]
