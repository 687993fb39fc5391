"""Bringing a database of format 1 into the present tables. The caller holds the transaction."""

from __future__ import annotations

import logging
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import PurePath
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Candidate
from pstn.runtime.detection.base import Box
from pstn.runtime.sources import health
from pstn.runtime.sources.timestamps import night_of
from pstn.runtime.store import rows, setup
from pstn.runtime.store.integrity import check_structure, left_out
from pstn.runtime.store.progress import Looks, Night
from pstn.runtime.store.rows import DamagedError, DamagedRowsError
from pstn.runtime.store.tables import create_tables
from pstn.runtime.store.visits import add_visit, replace_crops
from pstn.runtime.tracking.linking import Track
from pstn.runtime.tracking.state import TrackerState
from pstn.runtime.tracking.tracker import Look

logger = logging.getLogger(__name__)

_OLD_TABLES = {"setup": 1, "frames": 14, "visits": 7, "detections": 8, "progress": 3}
"""With their numbers of columns."""
_Fraction = Annotated[float, Meta(ge=-0.001, le=1.001)]
_Degrees = Annotated[float, Meta(ge=-360, le=360)]


# Format 1 has no checksums. What can be checked is that each row is of its type, and agrees with itself.
class _Setup(msgspec.Struct):
    model: str
    model_name: str
    classes: tuple[str, ...]
    species: tuple[str, ...] | None
    timezone: str
    flags: str


class _Frame(msgspec.Struct):
    id: int
    key: str | None
    kind: Literal["image", "video", "camera"]
    source: str
    position: int
    frame_rate: float | None
    time: str | None
    seconds: float | None
    time_source: Literal["exif", "filename", "video", "clock"] | None
    night: str | None
    width: int | None
    height: int | None
    health: str
    error: str | None

    def __post_init__(self) -> None:
        time = datetime.fromisoformat(self.time) if self.time else None
        if (self.seconds, self.night) != ((time.timestamp(), night_of(time).isoformat()) if time else (None, None)):
            raise ValueError("its times disagree")
        if not {health.FROZEN, health.GAP, *health.BLINDING}.issuperset(self.health.split()) or "\ufffd" in self.source:
            raise ValueError("its text is garbled")


class _Visit(msgspec.Struct):
    id: int
    label: str | None
    confidence: _Fraction
    top: str
    crop_frame: int
    crop_angle: _Degrees
    crop: bytes


class _Detection(msgspec.Struct):
    frame: int
    visit: int
    x: _Fraction
    y: _Fraction
    width: _Fraction
    height: _Fraction
    score: _Fraction
    angle: _Degrees


class _Progress(msgspec.Struct):
    seconds: float
    night: str | None
    shape: tuple[int, ...]
    fingerprint: int | None
    intervals: tuple[float, ...]
    camera_lost: bool


class _Evidence(msgspec.Struct):
    pooled: bytes
    angle: float
    picture: bytes
    strangeness: float
    is_provisional: bool


_Old = TypeVar("_Old", _Frame, _Visit, _Detection)


def migrate_format_1(db: sqlite3.Connection, *, skip_damaged: bool = False) -> list[str]:
    """Return what a report must warn of."""
    check_structure(db)
    db.execute("PRAGMA legacy_alter_table = ON")  # So that people's own views go on reading `frames` and the rest.
    for table in _OLD_TABLES:
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    create_tables(db)
    migration = _Migration(db, skip_damaged=skip_damaged)
    migration.run()
    for table in _OLD_TABLES:
        if db.execute(f"SELECT count(*) FROM pragma_table_info('old_{table}')").fetchone()[0] > _OLD_TABLES[table]:
            logger.warning("The table %s has columns of your own. It stays, as old_%s.", table, table)
        else:
            db.execute(f"DROP TABLE old_{table}")
    return left_out(migration.skipped)


class _Migration:
    def __init__(self, db: sqlite3.Connection, *, skip_damaged: bool) -> None:
        self._db, self._skip_damaged, self.skipped = db, skip_damaged, Counter[str]()
        old = msgspec.json.decode(str(db.execute("SELECT max(json) FROM old_setup").fetchone()[0]), type=_Setup)
        number = r"(\d[\d.e-]*)"
        flags = re.fullmatch(rf"--region {','.join([number] * 4)} --min-size {number} --time-from (\w+)", old.flags)
        if not flags:
            raise DamagedError("its settings are unreadable")
        *region, min_size = msgspec.convert(flags.groups()[:5], list[float], strict=False)
        self._model = setup.Model(old.model, old.model_name, old.classes, old.species)
        settings = setup.Settings(self._model, old.timezone, Box(*region), min_size, flags[6], "auto")
        self._settings, self._model_id = setup.settings_id(db, settings), setup.model_id(db, self._model)
        self._trap = setup.trap_id(db, self._trap_name(), old.timezone, is_named=False)
        self._corrected = 0

    def run(self) -> None:
        self._copy("frames", _Frame, self._add_frame)
        self._copy("detections", _Detection, self._add_detection)
        self._copy("visits", _Visit, self._add_visit)
        # Where someone deleted a visit and left its detections, its number must not be used again.
        orphans = "SELECT DISTINCT visit FROM trap_detections WHERE visit NOT IN (SELECT id FROM trap_visits)"
        deleted = [visit for [visit] in self._db.execute(orphans).fetchall()]
        for visit in deleted:
            rows.insert(self._db, "trap_visits", {"id": visit, "uid": "", "trap": self._trap})
        if deleted and not self.skipped:
            logger.warning("%d visits have detections, and were deleted or lost, such as %d.", len(deleted), deleted[0])
        if self._corrected:
            logger.warning(
                "%d visits have a name that the model did not give. Taking them as a person's.", self._corrected
            )
        self._add_progress(set(deleted))

    def _trap_name(self) -> str:
        sources = self._db.execute("SELECT min(source), max(source) FROM old_frames WHERE kind != 'camera'").fetchone()
        folders = [list(PurePath(str(source)).parts[:-1]) for source in sources if source]
        shared = os.path.commonprefix(folders)  # noqa: RUF071 - of lists
        return setup.CAMERA_TRAP if not folders else shared[-1] if shared and shared[-1].strip("./") else "trap"

    def _copy(self, table: str, kind: type[_Old], add: Callable[[_Old], None]) -> None:
        for values in self._old_rows(table, kind.__struct_fields__):
            try:
                add(msgspec.convert(values, kind))
            except (msgspec.DecodeError, ValueError) as error:
                if not self._skip_damaged:
                    name, number = next(iter(values.items()))
                    raise DamagedRowsError(f"the row of {table} with {name} {number} is unsound ({error})") from None
                self.skipped[table] += 1

    def _old_rows(self, table: str, names: tuple[str, ...]) -> Iterator[rows.Row]:
        found = self._db.execute(f"SELECT {', '.join(names)} FROM old_{table}")
        return (dict(zip(names, values, strict=True)) for values in found)

    def _add_frame(self, frame: _Frame) -> None:
        folder = frame.source if frame.kind == "camera" else os.path.abspath(PurePath(frame.source).parent)  # noqa: PTH100
        more = {"trap": self._trap, "settings": self._settings, "folder": folder}
        rows.insert(self._db, "trap_frames", msgspec.structs.asdict(frame) | more)

    def _add_detection(self, found: _Detection) -> None:
        # A frame had one detection for each visit, which so numbers them.
        rows.insert(self._db, "trap_detections", msgspec.structs.asdict(found) | {"number": found.visit})

    def _add_visit(self, visit: _Visit) -> None:
        top = msgspec.json.decode(visit.top, type=Annotated[tuple[Candidate, ...], Meta(min_length=1)])
        if not {candidate.label for candidate in top}.issubset(self._model.classes):
            raise ValueError("a candidate is no class of the model")
        first = next(rows.select(self._db, "trap_detections", "visit = ? ORDER BY frame LIMIT 1", visit.id), None)
        frame = next(
            rows.select(self._db, "trap_frames", "id = ?", first["frame"] if first else visit.crop_frame), None
        )
        if frame is None:
            raise ValueError("its frame is missing")
        add_visit(self._db, visit.id, frame, visit.id, Box(*(first[side] if first else 0 for side in Box._fields)))
        crop = KeptCrop(visit.crop_frame, visit.id, visit.crop, b"", visit.crop_angle, top[0].label, 1.0, 0.0)
        replace_crops(self._db, visit.id, [crop])
        name = {"visit": visit.id, "label": visit.label, "confidence": visit.confidence, "top": visit.top}
        is_corrected = visit.label not in (None, top[0].label) or abs(visit.confidence - top[0].probability) > 1e-6
        own = {"label": top[0].label, "confidence": top[0].probability} if is_corrected else {}
        rows.append(self._db, "identifications", name | own | {"model": self._model_id})
        if is_corrected:
            rows.append(self._db, "identifications", name | {"person": "SQL"})
            self._corrected += 1

    def _add_progress(self, deleted: set[int]) -> None:
        """Only the last night's was kept. Each other night is linked again if frames are added to it."""
        states = {(kind, visit): state for kind, visit, state in self._db.execute("SELECT * FROM old_progress")}
        try:
            last = msgspec.msgpack.decode(states["watch", 0], type=_Progress)
            visits = [visit for kind, visit in states if kind == "track" and visit not in deleted]
            tracks = {visit: msgspec.msgpack.decode(states["track", visit], type=Track) for visit in visits}
            old = {visit: msgspec.msgpack.decode(states["evidence", visit], type=_Evidence) for visit in visits}
        except (KeyError, TypeError, ValueError, msgspec.DecodeError):
            return  # Without its progress, this night too is linked again when frames are added.
        looks = Looks(self._model_id)
        for visit, seen in old.items():
            worth = 0.01 if seen.is_provisional else 1.0
            looks.last[visit] = Look(tracks[visit].box, seen.picture, tracks[visit].size, worth, 1.0)
            looks.evidence[visit] = Evidence(seen.pooled, seen.strangeness, seen.angle, worth)
        size = (last.shape[1], last.shape[0]) if len(last.shape) > 1 else None
        state = TrackerState(last.seconds, size, None, last.fingerprint, last.intervals, last.camera_lost, tracks)
        Night(self._trap, last.night or "").save(self._db, state, looks)
