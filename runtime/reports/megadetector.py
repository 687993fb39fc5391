"""MegaDetector JSON 1.6, which review tools such as Timelapse read: https://lila.science/megadetector-output-format"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator

from pstn.runtime.reports.reading import StoredDetection, StoredFrame, Survey

logger = logging.getLogger(__name__)

_ANIMAL = "1"


def megadetector_json(survey: Survey) -> Iterator[str]:
    categories = {label: str(number) for number, label in enumerate(survey.setup.classes)}
    head = {
        "info": {"format_version": "1.6", "detector": "pstn", "classifier": survey.setup.model_name},
        "detection_categories": {_ANIMAL: "animal"},
        "classification_categories": {number: label for label, number in categories.items()},
    }
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "images": ['
    separator = "\n  "
    for frames in survey.files():
        # An outage is no file that a reviewer could open.
        if not (frames[0].kind == "camera" and frames[0].error):
            yield separator + json.dumps(_image(survey, frames, categories))
            separator = ",\n  "
    yield "\n ]\n}\n"


def _image(survey: Survey, frames: list[StoredFrame], categories: dict[str, str]) -> dict[str, object]:
    file, read = frames[-1].file, [frame for frame in frames if not frame.error]
    if not read:
        return {"file": file, "failure": frames[-1].error, "detections": None}
    if read[0].kind != "video":
        return {"file": file, "detections": [_detection(found, categories) for found in survey.detections(read[0])]}
    if frames[-1].error:
        # The format lets a file have a failure or detections, not both.
        logger.warning("%s: %s. The frames that were read are reported.", file, frames[-1].error)
    return {
        "file": file,
        "frame_rate": read[0].frame_rate,
        "frames_processed": [frame.position for frame in read],
        "detections": [
            _detection(found, categories) | {"frame_number": frame.position}
            for frame in read
            for found in survey.detections(frame)
        ],
    }


def _detection(found: StoredDetection, categories: dict[str, str]) -> dict[str, object]:
    fields: dict[str, object] = {"category": _ANIMAL, "conf": round(found.score, 4), "bbox": list(found.box)}
    # A review tool would show an unknown's nearest candidate as its name.
    if found.visit.label:
        fields["classifications"] = [[categories[c.label], round(c.probability, 4)] for c in found.visit.top]
    return fields
