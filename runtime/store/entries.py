"""Turns what the stages made of a frame into the columns of its facts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import KeptCrop, as_jpeg
from pstn.runtime.io.files import printable
from pstn.runtime.store import rows
from pstn.runtime.store.frames import time_columns
from pstn.runtime.store.series import Entry


def frame_row(entry: Entry) -> dict[str, Any]:
    frame = entry.frame
    folder = frame.source if frame.kind == "camera" else os.path.abspath(Path(frame.source).parent)  # noqa: PTH100
    row: dict[str, Any] = dict.fromkeys(("content", "copy", "fingerprint", "time", "seconds"))
    row |= {
        "kind": frame.kind,
        "source": printable(frame.source),
        "folder": printable(folder),
        "position": frame.index,
        "frame_rate": frame.frame_rate,
        "error": frame.error and printable(frame.error),
        "kept": entry.kept and printable(str(entry.kept)),
        "time_source": frame.time_source,
        "faults": "",
    }
    if frame.key:
        row |= frame.key._asdict()
        row["file_key"] = f"{frame.key.content}~{frame.key.copy}#{'error' if frame.error else ''}{frame.index}"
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
    """`angles` are those of each track's latest view."""
    if entry.tracked is None:
        return []
    detections = []
    for number, track in enumerate(entry.tracked.visits):
        detection = entry.tracked.detections[number]
        seen = entry.tracked.facts.appearances[number]
        red, green, blue = seen.colour
        row = {"number": number, "score": detection.score, "angle": angles.get(track or 0, 0.0), "is_counted": True}
        row |= detection.box._asdict()
        row |= {"size": seen.size, "red": red, "green": green, "blue": blue}
        detections.append(row)
    return detections


def crop_of(entry: Entry, track: int, frame_id: int, classifier: Classifier) -> KeptCrop:
    """Describe the crop of a track that was looked at. It gets its JPEG only if it is kept."""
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


def as_kept(crop: KeptCrop, entry: Entry, track: int, classifier: Classifier) -> KeptCrop:
    pixels: Pixels = entry.crops[track]
    return replace(crop, jpeg=as_jpeg(pixels, classifier.input_size))
