"""Measures how far an insect has turned between two of the tracker's pictures, so that its angle needs no model."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from pstn.runtime.arrays import Floats, Pixels

_ANGLES = 120
_RADII = 12
_REACH = 2.0
"""The pattern is compared this far from the insect's centre, in radii of gyration."""
_LEAST_CORRELATION = 0.8
_LEAST_CONTRAST = 0.15
"""As a share of the strongest. Below it lie the sheet's grain and shadows."""


class Turn(NamedTuple):
    degrees: float
    """Counter-clockwise."""
    fits: bool
    """False if no turn explains the change, as when it has spread its wings, or is another insect."""


def turn_between(before: bytes, now: bytes) -> Turn:
    """Find the turn that best makes one square grey picture of an insect into another."""
    spectra = np.fft.rfft(_polar(before), axis=0) * np.fft.rfft(_polar(now), axis=0).conj()
    correlations = np.fft.irfft(spectra.sum(1), _ANGLES)
    best = int(correlations.argmax())
    return Turn(degrees=wrapped(360 * best / _ANGLES), fits=bool(correlations[best] >= _LEAST_CORRELATION))


def wrapped(degrees: float) -> float:
    """Bring an angle between -180 and 180."""
    return (degrees + 180) % 360 - 180


def _polar(picture: bytes) -> Floats:
    """Give an insect's pattern as angles×radii of length 1, about its own centre and at its own scale."""
    side = math.isqrt(len(picture))
    grey = np.frombuffer(picture, np.uint8).reshape(side, side).astype(np.float32)
    sheet = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    contrast = np.abs(grey - sheet)
    body = _body(contrast)
    contrast[cv2.dilate(body, np.ones((3, 3), np.uint8)) == 0] = 0
    moments = cv2.moments(body, binaryImage=True)
    area = moments["m00"]
    centre = (moments["m10"] / area, moments["m01"] / area)
    radius = max(1.0, _REACH * math.sqrt((moments["mu20"] + moments["mu02"]) / area))
    flags = cv2.INTER_LINEAR + cv2.WARP_FILL_OUTLIERS
    # OpenCV leaves the places outside the picture as it finds them.
    polar = cv2.warpPolar(contrast, (_RADII, _ANGLES), centre, radius, flags, np.zeros((_ANGLES, _RADII), np.float32))
    pattern = (polar - polar.mean(0)) * np.sqrt(np.arange(0.5, _RADII))
    return np.asarray(pattern / max(float(np.linalg.norm(pattern)), 1e-6), np.float32)


def _body(contrast: Floats) -> Pixels:
    """Mark the largest connected part that stands out, which leaves out a neighbour that reaches into the picture."""
    stands_out = (contrast >= _LEAST_CONTRAST * contrast.max()).astype(np.uint8)
    _, parts = cv2.connectedComponents(stands_out, connectivity=4)
    areas = np.bincount(parts.ravel())[1:]
    return np.asarray(parts == areas.argmax() + 1, np.uint8)
