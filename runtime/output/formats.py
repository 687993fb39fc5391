"""The formats in which pstn-infer prints a record: text, JSON lines and CSV."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass

from pstn.runtime.io.terminal import without_control_characters
from pstn.runtime.output.records import NamedDetection, Record
from pstn.runtime.output.tables import csv_line, round_probability

_DIGITS = 6
"""Of probabilities and of a box's fractions."""
_ANGLE_DIGITS = 2
_CSV_COLUMNS = (
    "source",
    "frame",
    "time",
    "error",
    "visit",
    "label",
    "confidence",
    "angle",
    "x",
    "y",
    "width",
    "height",
    "trap",
    "taxon",
    "rank",
    "length_mm",
    "is_moth",
    "out_of_season",
    "taxon_probability",
)


@dataclass(frozen=True)
class OutputFormat:
    """One value of `--format`."""

    render: Callable[[Record], str]
    header: str = ""
    """Printed once, before the first record."""


def _as_text(record: Record) -> str:
    if record.detections:
        lines = [_describe(detection) for detection in record.detections]
    elif record.error:
        lines = [f"error: {record.error}"]
    else:
        lines = ["no insects"]
    source = f"{record.source} #{record.frame}" if record.frame else record.source
    return "".join(without_control_characters(f"{source}: {line}") + "\n" for line in lines)


def _describe(detection: NamedDetection) -> str:
    text = str(detection)
    if detection.top:  # Without a model there is no angle.
        text += f", turned {round(detection.angle)}°"
    if detection.visit:
        text += f", visit {detection.visit}"
    return text


def _as_jsonl(record: Record) -> str:
    fields = _frame_fields(record)
    fields["detections"] = [_detection_fields(detection) for detection in record.detections]
    fields["time_source"] = record.time_source
    fields["health"] = record.health
    return json.dumps(fields) + "\n"


def _as_csv(record: Record) -> str:
    """Write a row per detection. A frame without any has one row too, so that it is seen to have been read."""
    frame = _frame_fields(record)
    rows = []
    for detection in record.detections:
        box = {side: round(value, _DIGITS) for side, value in detection.box._asdict().items()}
        rows.append(frame | _detection_fields(detection) | box)
    return "".join(csv_line(map(row.get, _CSV_COLUMNS)) for row in rows or [frame])


def _frame_fields(record: Record) -> dict[str, object]:
    return {
        "source": record.source,
        "trap": record.trap,
        "frame": record.frame,
        "time": record.time.isoformat() if record.time else None,
        "error": record.error,
    }


def _detection_fields(detection: NamedDetection) -> dict[str, object]:
    return {
        "box": [round(side, _DIGITS) for side in detection.box],
        "visit": detection.visit,
        "label": detection.label,
        "confidence": round(detection.confidence, _DIGITS),
        "top": [
            {"label": candidate.label, "probability": round(candidate.probability, _DIGITS)}
            for candidate in detection.top
        ],
        "angle": round(detection.angle, _ANGLE_DIGITS),
        "taxon": detection.taxon,
        "rank": detection.rank,
        "taxon_probability": round_probability(detection.taxon_probability, _DIGITS),
        "length_mm": detection.length_mm,
        "is_moth": detection.is_moth,
        "out_of_season": detection.out_of_season,
    }


FORMATS = {
    "text": OutputFormat(_as_text),
    "jsonl": OutputFormat(_as_jsonl),
    "csv": OutputFormat(_as_csv, header=csv_line(_CSV_COLUMNS)),
}
