"""MegaDetector JSON 1.6, which review tools such as Timelapse read: https://lila.science/megadetector-output-format"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator

from pstn.runtime.reports.deployment import Deployments
from pstn.runtime.reports.visits import NOT_A_MOTH
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredDetection, StoredFrame, StoredVisit

logger = logging.getLogger(__name__)

_ANIMAL = "1"
_UNSCORED = 0.5
"""For a model's "not a moth", which has no probability. The format needs one."""


class _Categories:
    """Numbers the names that detections have. A class keeps its label, unless the checklist has another name for it."""

    def __init__(self, reader: ReportReader) -> None:
        labels = (label for model in reader.models for label in model.classes)
        self._name_of_class = {label: reader.renamed_classes.get(label, label) for label in labels}
        distinct = dict.fromkeys(self._name_of_class.values())
        self.numbers = {name: str(number) for number, name in enumerate(distinct)}

    def classifications(self, visit: StoredVisit) -> list[tuple[str, float]]:
        """List a visit's categories with their probabilities, best first.

        An unknown has none, since a review tool would show its nearest candidate as its name.
        """
        if label := visit.label or visit.taxon:
            probability = visit.taxon_probability or 0.0
            scores = {self._name_of_class.get(label, label): probability}
            are_classes = all(candidate.label in self._name_of_class for candidate in visit.top)
            if visit.top and visit.top[0].label == label and are_classes and not visit.by_person:
                # The candidates' shares leave no room for an unlisted species, so the others shrink with the first.
                first = visit.top[0].probability
                scale = min(probability / first, (1 - probability) / max(1e-9, 1 - first))
                for candidate in visit.top[1:]:
                    name = self._name_of_class[candidate.label]
                    scores[name] = scores.get(name, 0.0) + scale * candidate.probability
        elif visit.is_moth is False:
            scores = {NOT_A_MOTH: visit.confidence if visit.by_person else _UNSCORED}
        else:
            return []
        return [(self._number(name), round(min(1.0, score), 4)) for name, score in scores.items()]

    def _number(self, name: str) -> str:
        return self.numbers.setdefault(name, str(len(self.numbers)))


def megadetector_json(reader: ReportReader, _: Deployments) -> Iterator[str]:
    reader.warn_of_shared_paths()
    categories = _Categories(reader)
    classifier = "; ".join(dict.fromkeys(model.name for model in reader.models))
    notes = {"notes": " ".join(reader.warnings)} if reader.warnings else {}
    head = {
        "info": {"format_version": "1.6", "detector": "pstn", "classifier": classifier} | notes,
        "detection_categories": {_ANIMAL: "animal"},
    }
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "images": ['
    separator = "\n  "
    for frames in reader.files():
        # An outage is no file that a reviewer could open.
        if not (frames[0].kind == "camera" and frames[0].error):
            yield separator + json.dumps(_image(reader, frames, categories) | {"trap": frames[0].trap})
            separator = ",\n  "
    # These come last, since the detections add the names that no model has.
    tail = {"classification_categories": {number: label for label, number in categories.numbers.items()}}
    yield "\n ]," + json.dumps(tail, indent=1).removeprefix("{") + "\n"


def _image(reader: ReportReader, frames: list[StoredFrame], categories: _Categories) -> dict[str, object]:
    file, read = frames[-1].file, [frame for frame in frames if not frame.error]
    if not read:
        # The format asks these of every video, and its validator refuses a negative rate.
        video: dict[str, object] = (
            {"frame_rate": frames[-1].frame_rate or 0, "frames_processed": []} if frames[-1].kind == "video" else {}
        )
        return {"file": file, "failure": frames[-1].error, "detections": None, **video}
    if read[0].kind != "video":
        return {"file": file, "detections": [_detection(found, categories) for found in reader.detections(read[0])]}
    if frames[-1].error:
        # The format lets a file have a failure or detections, not both.
        logger.warning("%s: %s. The frames that were read are reported.", file, frames[-1].error)
    return {
        "file": file,
        "frame_rate": read[0].frame_rate or 0,
        "frames_processed": [frame.position for frame in read],
        "detections": [
            _detection(found, categories) | {"frame_number": frame.position}
            for frame in read
            for found in reader.detections(frame)
        ],
    }


def _detection(found: StoredDetection, categories: _Categories) -> dict[str, object]:
    fields: dict[str, object] = {"category": _ANIMAL, "conf": round(found.score, 4), "bbox": list(found.box)}
    if classifications := categories.classifications(found.visit):
        fields["classifications"] = classifications
    return fields | ({"verified_by": found.visit.named_by} if found.visit.by_person else {})
