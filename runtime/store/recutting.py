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
from pstn.runtime.tracking.tracker import view_worths

_DETECTIONS = """SELECT frame, number, faults FROM links JOIN night_frames USING (frame)
WHERE visit = ? AND NOT links.is_twin ORDER BY turn, number"""
_BOXES = "SELECT d.* FROM frame_facts JOIN detection_facts AS d ON d.frame = key WHERE id = ?"


@dataclass(frozen=True)
class Cut:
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


class _View(NamedTuple):
    frame: int
    number: int
    worth: float


def read_again(frame: rows.Row) -> Pixels | None:
    """Decode a row of `frame_facts`. Return None if its file is no longer there, or a camera's frame was not kept."""
    if frame["kind"] == "camera":
        return next(inspect_file(Path(frame["kept"])).frames()).pixels if frame["kept"] else None
    if not (path := Path(frame["folder"], Path(frame["source"]).name)).is_file():
        return None
    file = inspect_file(path)
    if file.content != frame["content"] and not is_stored_as(path, frame["content"], is_video=file.is_video):
        return None
    file.stored_frames = frame["position"]
    return next((found.pixels for found in file.frames()), None)


def cut_again(db: sqlite3.Connection, visit: int, input_size: int) -> Cut | None:
    """Cut out the first of a visit's best views, which a run looks at too. Return None if that frame's file is gone."""
    if (view := _first_best_view(db, visit)) is None:
        return None
    frame = rows.one(db, "frame_facts", "id = ?", view.frame)
    detection = rows.one(db, "detection_facts", "frame = ? AND number = ?", frame["key"], view.number)
    if (whole := read_again(frame)) is None:
        return None
    box = box_of(detection)
    pixels = cut_crop(whole, box)
    crop = KeptCrop(
        frame=view.frame,
        number=view.number,
        jpeg=as_jpeg(pixels, input_size),
        picture=picture_of(whole, box),
        angle=detection["angle"],
        label=None,
        worth=view.worth,
        sharpness=0.0,
        side=len(pixels),
    )
    return Cut(crop, pixels, box, whole.shape[1], read_settings(db)[frame["settings"]].trap)


def _first_best_view(db: sqlite3.Connection, visit: int) -> _View | None:
    best = None
    for frame, number, faults in db.execute(_DETECTIONS, [visit]).fetchall():
        boxes = {row["number"]: box_of(row) for row in db.execute(_BOXES, [frame])}
        worths = dict(zip(boxes, view_worths(list(boxes.values()), faults.split()), strict=True))
        if best is None or worths[number] > best.worth:
            best = _View(frame, number, worths[number])
        if best.worth >= 1:
            break
    return best
