"""Reads a stored frame's file again, for a picture that the database did not keep."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.kept_crops import KeptCrop, as_jpeg
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.detection.silhouette import Ruler
from pstn.runtime.settings import TrapSettings
from pstn.runtime.sources.media import inspect_file
from pstn.runtime.store import rows
from pstn.runtime.store.frames import box_of
from pstn.runtime.store.migration.format_1_files import is_stored_as
from pstn.runtime.store.models import read_settings
from pstn.runtime.tracking.appearance import picture_of
from pstn.runtime.tracking.looks import view_worths

_DETECTIONS = """SELECT frame, number, faults FROM links JOIN night_frames USING (frame)
WHERE visit = ? AND NOT links.is_twin ORDER BY turn, number"""
_BOXES = "SELECT d.* FROM frame_facts JOIN detection_facts AS d ON d.frame = key WHERE id = ?"


@dataclass(frozen=True)
class Cut:
    """A crop that was cut from its frame's file again, with what is needed to read and measure it."""

    crop: KeptCrop
    pixels: Pixels
    """As a run gives them to the model. The crop's JPEG is resized and compressed."""
    box: Box
    frame_width: int
    settings: TrapSettings
    """Those that its frame was read with."""

    def length_mm(self, degrees: float) -> float | None:
        """Measure the insect where a run would: on a sheet of known width, if it is whole and alone."""
        if not self.settings.sheet_width_mm or self.crop.worth < 1:
            return None
        ruler = Ruler(Box(*self.settings.region), self.settings.sheet_width_mm)
        return ruler.measure(self.pixels, self.frame_width, self.box, degrees)


class _RatedDetection(NamedTuple):
    frame: int
    number: int
    worth: float


def read_again(frame: rows.Row) -> Pixels | None:
    """Decode a row of `frame_facts`. Return None if its file is no longer there, or a camera's frame was not kept."""
    if frame["kind"] == "camera":
        if not frame["kept"]:
            return None
        kept = inspect_file(Path(frame["kept"]))
        return next(kept.frames()).pixels
    path = Path(frame["folder"], Path(frame["source"]).name)
    if not path.is_file():
        return None
    file = inspect_file(path)
    if file.content != frame["content"] and not is_stored_as(path, frame["content"], is_video=file.is_video):
        return None
    file.stored_frames = frame["position"]  # So that a video's earlier frames are passed over.
    return next((found.pixels for found in file.frames()), None)


def cut_again(db: sqlite3.Connection, visit: int, input_size: int) -> Cut | None:
    """Cut out the first of a visit's best views, which a run looks at too. Return None if that frame's file is gone."""
    best = _first_best_detection(db, visit)
    if best is None:
        return None
    frame = rows.one(db, "frame_facts", "id = ?", best.frame)
    detection = rows.one(db, "detection_facts", "frame = ? AND number = ?", frame["key"], best.number)
    whole = read_again(frame)
    if whole is None:
        return None
    box = box_of(detection)
    pixels = cut_crop(whole, box)
    crop = KeptCrop(
        frame=best.frame,
        number=best.number,
        jpeg=as_jpeg(pixels, input_size),
        picture=picture_of(whole, box),
        angle=detection["angle"],
        label=None,
        worth=best.worth,
        sharpness=0.0,
        side=len(pixels),
    )
    settings = read_settings(db)[frame["settings"]]
    return Cut(crop=crop, pixels=pixels, box=box, frame_width=whole.shape[1], settings=settings.trap)


def _first_best_detection(db: sqlite3.Connection, visit: int) -> _RatedDetection | None:
    best = None
    for detection in db.execute(_DETECTIONS, [visit]).fetchall():
        boxes = {row["number"]: box_of(row) for row in db.execute(_BOXES, [detection["frame"]])}
        worths = view_worths(list(boxes.values()), detection["faults"].split())
        worth = dict(zip(boxes, worths, strict=True))[detection["number"]]
        if best is None or worth > best.worth:
            best = _RatedDetection(frame=detection["frame"], number=detection["number"], worth=worth)
        if best.worth >= 1:
            break
    return best
