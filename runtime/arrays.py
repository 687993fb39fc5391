"""Names for the kinds of array that pass between modules."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.errors import PstnError

Pixels: TypeAlias = "NDArray[np.uint8]"
"""RGB: H×W×3 for one image, N×H×W×3 for a batch."""

Floats: TypeAlias = "NDArray[np.float32]"

Outputs: TypeAlias = "dict[str, Floats]"
"""A model's outputs by name, each with one row per image: `probabilities`, `pose`, `features`."""


def join_outputs(parts: list[Outputs]) -> Outputs:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def select_outputs(outputs: Outputs, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def pose_angle(pose: Floats) -> Floats:
    """Give the degrees counter-clockwise of the rotation nearest to each sampling matrix of …×2×3."""
    sine = pose[..., 0, 1] - pose[..., 1, 0]
    cosine = pose[..., 0, 0] + pose[..., 1, 1]
    return np.asarray(np.degrees(np.arctan2(sine, cosine)), np.float32)


def checked_pixels(image: object, what: str, wanted: str) -> Pixels:
    """Return a caller's image if it is uint8 RGB of H×W×3. Else say what came, and what was `wanted`."""
    if not isinstance(image, np.ndarray):
        came = type(image).__name__
    elif image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
        came = f"{image.dtype} of shape {image.shape}"
    else:
        return image
    raise PstnError(f"{what} is {came}. Pass {wanted}.")
