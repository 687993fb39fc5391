"""Turns the scores of a photo's tokens into an outline that follows the wings' edges."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.silhouette import grab_cut
from pstn.runtime.io.images import fit_square
from pstn.train.data.outlines import SIDE, Outline

_EDGE_SCORE = 0.05
"""The score at which the tokens' outline is drawn."""
_LEAST_PEAK = 0.15
"""A photo with no higher score has no specimen."""
_LARGEST_SHARE = 0.9
"""What covers more of a photo is no specimen."""
_LIKELY_DEPTH = 2.5
_SURE_DEPTH = 7.0
"""How far within the tokens' outline a pixel is likely, and sure, to be specimen. A token is 7 pixels wide."""


def trace_outline(photo: Pixels, scores: Floats, angle: float | None) -> Outline | None:
    """Outline the largest specimen in a square H×W×3, from its tokens' scores h×w. None if there is no specimen.

    The tokens decide what is specimen. They reach half a token too far, so colours place the edge within that rim.
    """
    fine = np.asarray(cv2.resize(scores, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC), np.float32)
    loose = _main_part(fine > _EDGE_SCORE, fine)
    around = cv2.dilate(loose, np.ones((3, 3), np.uint8))
    if fine.max() < _LEAST_PEAK or around.mean() > _LARGEST_SHARE:
        return None
    depth = cv2.distanceTransform(loose, cv2.DIST_L2, 3)
    seeds = np.full(loose.shape, cv2.GC_BGD, np.uint8)
    seeds[around > 0] = cv2.GC_PR_BGD
    seeds[depth > min(_LIKELY_DEPTH, 0.3 * depth.max())] = cv2.GC_PR_FGD
    seeds[depth > min(_SURE_DEPTH, 0.7 * depth.max())] = cv2.GC_FGD
    body = _main_part(grab_cut(fit_square(photo, SIDE), seeds, rounds=1), fine)
    outline = Outline.around(body, photo, limbs_within=np.asarray(around, np.uint8))
    return None if outline.is_speck() else replace(outline, angle=angle)


def _main_part(mask: NDArray[np.bool_], scores: Floats) -> Pixels:
    """Keep the connected part with the highest total score, with its holes filled, as 0 and 1."""
    count, parts = cv2.connectedComponents(mask.astype(np.uint8))
    filled = np.zeros(mask.shape, np.uint8)
    if count > 1:
        totals = np.bincount(parts.ravel(), scores.clip(0).ravel())
        best_part = 1 + totals[1:].argmax()  # Part 0 is the background.
        best = (parts == best_part).astype(np.uint8)
        contours, _ = cv2.findContours(best, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(filled, contours, -1, (1,), cv2.FILLED)
    return filled
