"""Measures a detector's recall and precision against drawn boxes, by pycocotools' matching at an IoU of 0.5."""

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

_MIN_IOU = 0.5


@dataclass(frozen=True)
class BoxMatches:
    """The verdicts for one image. What is found within a crowd is neither right nor false."""

    right: list[Detection]
    false: list[Detection]
    missed: list[Box]


def match_boxes(found: Sequence[Detection], insects: Sequence[Box], crowds: Sequence[Box] = ()) -> BoxMatches:
    """Pair detections with drawn boxes, one to one. The best-scored detections choose first."""
    if not found or not (insects or crowds):
        return BoxMatches(right=[], false=list(found), missed=list(insects))
    result = _evaluate(found, insects, crowds)
    # pycocotools numbers the boxes from 1, gives 0 for no partner, and has a row for each IoU threshold.
    right = []
    false = []
    for number, partner, is_in_crowd in zip(
        result["dtIds"], result["dtMatches"][0], result["dtIgnore"][0], strict=True
    ):
        if not partner:
            false.append(found[number - 1])
        elif not is_in_crowd:
            right.append(found[number - 1])
    partner_by_number = dict(zip(result["gtIds"], result["gtMatches"][0], strict=True))
    missed = [box for number, box in enumerate(insects, 1) if not partner_by_number[number]]
    return BoxMatches(right=right, false=false, missed=missed)


def detection_rates(images: Iterable[BoxMatches], threshold: float = 0.0) -> dict[str, Any]:
    """Add up the verdicts, as if no detection below `threshold` had been made. The keys are those of --json."""
    right = 0
    false = 0
    insects = 0
    for image in images:
        right += sum(found.score >= threshold for found in image.right)
        false += sum(found.score >= threshold for found in image.false)
        insects += len(image.right) + len(image.missed)
    detections = right + false
    return {
        "recall": right / insects if insects else None,
        "precision": right / detections if detections else None,
        "f1": 2 * right / max(1, insects + detections),
        "insects": insects,
        "found": right,
        "false": false,
    }


def _evaluate(found: Sequence[Detection], insects: Sequence[Box], crowds: Sequence[Box]) -> dict[str, Any]:
    """Return pycocotools' result for one image. IoU is the same in fractions of the frame as in pixels."""
    truths = [{"bbox": list(box), "iscrowd": False} for box in insects]
    truths += [{"bbox": list(box), "iscrowd": True} for box in crowds]
    predictions = [{"bbox": list(detection.box), "score": detection.score} for detection in found]
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        evaluation = COCOeval(_as_coco(truths), _as_coco(predictions), "bbox")
        evaluation.params.iouThrs = np.array([_MIN_IOU])
        evaluation.params.maxDets = [len(found)]
        evaluation.params.areaRng = [[0, np.inf]]
        evaluation.evaluate()
    result: dict[str, Any] = evaluation.evalImgs[0]
    return result


def _as_coco(annotations: list[dict[str, Any]]) -> Any:
    """Make a data set of one image and one category."""
    numbered = [
        {"id": number, "image_id": 1, "category_id": 1, "area": 1} | annotation
        for number, annotation in enumerate(annotations, 1)
    ]
    coco = COCO()
    coco.dataset = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": numbered}
    coco.createIndex()
    return coco
