"""Writes MegaDetector JSON 1.6, for review tools such as Timelapse: https://lila.science/megadetector-output-format"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator

from pstn.runtime.reports.visits import NOT_A_MOTH
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredDetection, StoredFrame, StoredVisit

logger = logging.getLogger(__name__)

Json = dict[str, object]

_ANIMAL_CATEGORY = "1"
_SCORE_OF_NOT_A_MOTH = 0.5
"""A model's "not a moth" has no probability, and the format needs one."""


def megadetector_json(reader: ReportReader) -> Iterator[str]:
    """Yield the JSON text in pieces, one for each file, since a season's would not fit in memory."""
    reader.warn_of_shared_paths()
    categories = _Categories(reader)
    model_names = dict.fromkeys(model.name for model in reader.models)
    info = {"format_version": "1.6", "detector": "pstn", "classifier": "; ".join(model_names)}
    if reader.warnings:
        info["notes"] = " ".join(reader.warnings)
    head = {"info": info, "detection_categories": {_ANIMAL_CATEGORY: "animal"}}
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "images": ['

    separator = "\n  "
    for frames in reader.files():
        if frames[0].kind == "camera" and frames[0].error:  # An outage is no file that a reviewer could open.
            continue
        entry = _file_entry(reader, frames, categories)
        entry["trap"] = frames[0].trap
        yield separator + json.dumps(entry)
        separator = ",\n  "

    # These come last, since the detections add the names that no model has.
    tail = {"classification_categories": {number: name for name, number in categories.numbers.items()}}
    yield "\n ]," + json.dumps(tail, indent=1).removeprefix("{") + "\n"


class _Categories:
    """Numbers the names that detections have. A class keeps its label, unless the checklist has another name for it."""

    def __init__(self, reader: ReportReader) -> None:
        self._name_of_class: dict[str, str] = {}
        self.numbers: dict[str, str] = {}
        for model in reader.models:
            for label in model.classes:
                self._name_of_class[label] = reader.renamed_classes.get(label, label)
                self._number(self._name_of_class[label])

    def classifications(self, visit: StoredVisit) -> list[tuple[str, float]]:
        """List a visit's categories with their probabilities, best first."""
        return [(self._number(name), round(min(1.0, score), 4)) for name, score in self._scores(visit).items()]

    def _scores(self, visit: StoredVisit) -> dict[str, float]:
        label = visit.label or visit.taxon
        if not label:
            if visit.is_moth is False:
                return {NOT_A_MOTH: visit.confidence if visit.by_person else _SCORE_OF_NOT_A_MOTH}
            return {}  # A review tool would show an unknown's nearest candidate as its name.
        probability = visit.taxon_probability or 0.0
        scores = {self._name_of_class.get(label, label): probability}
        are_classes = all(candidate.label in self._name_of_class for candidate in visit.top)
        if visit.top and visit.top[0].label == label and are_classes and not visit.by_person:
            # The candidates' shares leave no room for an unlisted species, so the others shrink with the best.
            best_share = visit.top[0].probability
            scale = min(probability / best_share, (1 - probability) / max(1e-9, 1 - best_share))
            for candidate in visit.top[1:]:
                name = self._name_of_class[candidate.label]
                scores[name] = scores.get(name, 0.0) + scale * candidate.probability
        return scores

    def _number(self, name: str) -> str:
        return self.numbers.setdefault(name, str(len(self.numbers)))


def _file_entry(reader: ReportReader, frames: list[StoredFrame], categories: _Categories) -> Json:
    """Describe one image or video, from its frames."""
    last = frames[-1]
    readable = [frame for frame in frames if not frame.error]
    if not readable:
        return _failed_file_entry(last)
    if readable[0].kind != "video":
        detections = [_detection_entry(detection, categories) for detection in reader.detections(readable[0])]
        return {"file": last.file, "detections": detections}

    if last.error:  # The format lets a file have a failure or detections, not both.
        logger.warning("%s: %s. The frames that were read are reported.", last.file, last.error)
    detections = []
    for frame in readable:
        for detection in reader.detections(frame):
            detections.append(_detection_entry(detection, categories) | {"frame_number": frame.position})
    return {
        "file": last.file,
        "frame_rate": readable[0].frame_rate or 0,
        "frames_processed": [frame.position for frame in readable],
        "detections": detections,
    }


def _failed_file_entry(frame: StoredFrame) -> Json:
    entry: Json = {"file": frame.file, "failure": frame.error, "detections": None}
    if frame.kind == "video":  # The format asks these of every video, and its validator refuses a negative rate.
        entry["frame_rate"] = frame.frame_rate or 0
        entry["frames_processed"] = []
    return entry


def _detection_entry(detection: StoredDetection, categories: _Categories) -> Json:
    entry: Json = {"category": _ANIMAL_CATEGORY, "conf": round(detection.score, 4), "bbox": list(detection.box)}
    if classifications := categories.classifications(detection.visit):
        entry["classifications"] = classifications
    if detection.visit.by_person:
        entry["verified_by"] = detection.visit.named_by
    return entry
