"""Turns what the stages made of a frame into the columns of its facts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import KeptCrop, as_jpeg
from pstn.runtime.io.files import printable
from pstn.runtime.store import rows
from pstn.runtime.store.frames import folder_column, time_columns
from pstn.runtime.store.series import Entry


def frame_row(entry: Entry) -> dict[str, Any]:
    """Return the columns of `frame_facts` that follow from the frame alone."""
    frame = entry.frame
    row: dict[str, Any] = dict.fromkeys(("content", "copy", "fingerprint", "time", "seconds"))
    row |= {
        "kind": frame.kind,
        "source": printable(frame.source),
        "folder": printable(folder_column(frame.kind, frame.source)),
        "position": frame.index,
        "frame_rate": frame.frame_rate,
        "error": printable(frame.error) if frame.error else None,
        "kept": printable(str(entry.kept)) if entry.kept else None,
        "time_source": frame.time_source,
        "faults": "",
    }
    if frame.key:
        row["content"] = frame.key.content
        row["copy"] = frame.key.copy
        position = f"error{frame.index}" if frame.error else frame.index
        row["file_key"] = f"{frame.key.content}~{frame.key.copy}#{position}"
    if frame.time:
        row |= time_columns(frame.time)
    if entry.tracked:
        facts = entry.tracked.facts
        row["width"], row["height"] = facts.size
        row["fingerprint"] = facts.fingerprint
        row["unchanged"] = rows.as_json(facts.unchanged) if facts.unchanged else None
        row["faults"] = " ".join(facts.faults)
    return row


def detection_rows(entry: Entry, angles: Mapping[int, float]) -> list[dict[str, Any]]:
    """Return a frame's rows of `detection_facts`. `angles` has each track's present angle."""
    if entry.tracked is None:
        return []
    detections = []
    for number, track in enumerate(entry.tracked.visits):
        detection = entry.tracked.detections[number]
        appearance = entry.tracked.facts.appearances[number]
        red, green, blue = appearance.colour
        row = {
            "number": number,
            **detection.box._asdict(),
            "score": detection.score,
            "angle": 0.0 if track is None else angles.get(track, 0.0),
            "size": appearance.size,
            "red": red,
            "green": green,
            "blue": blue,
            "is_counted": True,
        }
        detections.append(row)
    return detections


def crop_of(entry: Entry, track: int, frame_id: int, classifier: Classifier) -> KeptCrop:
    """Describe the crop of a track that was looked at, without a JPEG. `with_jpeg` adds that if the crop is kept."""
    assert entry.tracked is not None
    view = entry.views[track]
    return KeptCrop(
        frame=frame_id,
        number=entry.tracked.visits.index(track),
        jpeg=b"",
        picture=entry.tracked.looks[track].picture,
        angle=view.reading.angle,
        label=classifier.name(view.reading).top[0].label,
        worth=view.worth,
        sharpness=view.sharpness,
        side=len(entry.crops[track]),
        length_mm=view.reading.length_mm,
        embedding=view.reading.embedding,
    )


def with_jpeg(crop: KeptCrop, entry: Entry, track: int, classifier: Classifier) -> KeptCrop:
    return replace(crop, jpeg=as_jpeg(entry.crops[track], classifier.input_size))
