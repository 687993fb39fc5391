"""Recall and precision of a detector against drawn boxes, by pycocotools' matching at an IoU of 0.5."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pstn.runtime.detection.base import Box, Detection

LEAST_OVERLAP = 0.5


@dataclass(frozen=True)
class Matched:
    """The verdicts for one image. What is found within a crowd is neither right nor false."""

    right: list[Detection]
    false: list[Detection]
    missed: list[Box]


def match(found: Sequence[Detection], insects: Sequence[Box], crowds: Sequence[Box] = ()) -> Matched:
    """The best-scored detections choose first. IoU is the same in fractions of the frame as in pixels."""
    if not (found and (insects or crowds)):
        return Matched([], list(found), list(insects))
    truths = [{"bbox": list(box), "iscrowd": place >= len(insects)} for place, box in enumerate([*insects, *crowds])]
    with redirect_stdout(io.StringIO()):  # It prints its progress.
        judge = COCOeval(_coco(truths), _coco([{"bbox": list(one.box), "score": one.score} for one in found]), "bbox")
        judge.params.iouThrs, judge.params.maxDets = np.array([LEAST_OVERLAP]), [len(found)]
        judge.params.areaRng = [[0, np.inf]]
        judge.evaluate()
    [verdicts] = judge.evalImgs
    judged = list(zip(verdicts["dtIds"], verdicts["dtMatches"][0], verdicts["dtIgnore"][0], strict=True))
    paired = zip(verdicts["gtIds"], verdicts["gtMatches"][0], strict=True)
    return Matched(
        [found[number - 1] for number, partner, is_ignored in judged if partner and not is_ignored],
        [found[number - 1] for number, partner, _ in judged if not partner],
        [insects[number - 1] for number, partner in paired if not partner and number <= len(insects)],
    )


def rates(images: Iterable[Matched], threshold: float = 0.0) -> dict[str, Any]:
    """Add up the verdicts, as if no detection below `threshold` had been made."""
    right = false = insects = 0
    for image in images:
        right += sum(found.score >= threshold for found in image.right)
        false += sum(found.score >= threshold for found in image.false)
        insects += len(image.right) + len(image.missed)
    return {
        "recall": right / insects if insects else None,
        "precision": right / (right + false) if right + false else None,
        "f1": 2 * right / max(1, insects + right + false),
        "insects": insects,
        "found": right,
        "false": false,
    }


def _coco(annotations: list[dict[str, Any]]) -> Any:
    coco, shared = COCO(), {"image_id": 1, "category_id": 1, "area": 1}
    numbered = [{"id": number, **shared, **one} for number, one in enumerate(annotations, 1)]
    coco.dataset = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": numbered}
    coco.createIndex()
    return coco
