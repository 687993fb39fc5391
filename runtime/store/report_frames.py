"""Reads the frames of a report, and gives each file a path that no other has."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import PurePath

from pstn.runtime.store import rows
from pstn.runtime.store.report_rows import StoredFrame, parse_time
from pstn.runtime.store.traps import Night, parse_night

logger = logging.getLogger(__name__)

# A file that was met half copied, and read by a later run, is no longer unreadable.
_FRAMES = """
WITH mended AS (
    SELECT failed.id FROM placed_frames AS later CROSS JOIN placed_frames AS failed USING (source, position, trap)
    WHERE later.error IS NULL AND failed.error NOT NULL AND later.kind != 'camera' AND later.id > failed.id
    AND (failed.seconds IS NULL OR failed.night = later.night)
)
SELECT f.id, traps.name AS trap, kind, source, position, frame_rate, time, turn, time_source, night,
       health, error, kept, coalesce(file_key, fingerprint, '') AS identity, content, {file} AS file
FROM placed_frames AS f JOIN traps ON traps.id = f.trap WHERE NOT is_twin AND f.id NOT IN mended AND {condition}
ORDER BY {order}
"""
_FIRST_OF_ITS_FILE = "min(f.id) OVER (PARTITION BY f.trap, iif(kind = 'video', content, f.id), copy)"
_IS_OF_NIGHTS = "(f.trap, night) IN (SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?))"
_SHARED_PATHS = """SELECT source, count(DISTINCT trap) < count(*) AS is_shared_within_a_trap FROM placed_frames
WHERE kind != 'camera' AND error IS NULL AND NOT is_twin GROUP BY source, position HAVING count(*) > 1"""


class FrameReader:
    """Streams a database's frames, without their twins."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def by_time(self, nights: Sequence[Night] | None = None) -> Iterator[StoredFrame]:
        """Yield the frames of these nights, or of all: by trap and night, with those that have no time first."""
        condition = "1"
        parameters = []
        if nights is not None:
            condition = _IS_OF_NIGHTS
            parameters.append(rows.as_json(nights))
        query = _FRAMES.format(file="NULL", condition=condition, order="traps.name, night, seconds, turn, f.id")
        for row in self._db.execute(query, parameters):
            yield _stored_frame(row, row["source"])

    def by_file(self) -> Iterator[list[StoredFrame]]:
        """Yield the frames of each video together, and every other frame alone, in the order of reading."""
        query = _FRAMES.format(file=_FIRST_OF_ITS_FILE, condition="1", order="file, f.id")
        for _, of_file in groupby(self._db.execute(query), itemgetter("file")):
            yield [_stored_frame(row, self._path_of(row)) for row in of_file]

    def warn_of_shared_paths(self) -> None:
        """Warn if cards that were read from one place have given several files one path."""
        if self._shared_paths:
            logger.warning(
                "%s is the path of several files. Each is reported below a folder of its own, named after its trap.",
                next(iter(self._shared_paths)),
            )

    def _path_of(self, frame: rows.Row) -> str:
        """Put a file whose path others have too below its trap's name, and if need be below a part of its digest."""
        source: str = frame["source"]
        if source not in self._shared_paths:
            return source
        parts = [frame["trap"]]
        if self._shared_paths[source]:
            parts.append(frame["content"][1:9])
        parts.append(PurePath(source).as_posix().lstrip("/"))
        return "/".join(parts)

    @cached_property
    def _shared_paths(self) -> dict[str, bool]:
        """The paths that several files have, each with whether one trap has two of those."""
        return {row["source"]: bool(row["is_shared_within_a_trap"]) for row in self._db.execute(_SHARED_PATHS)}


def _stored_frame(row: rows.Row, path: str) -> StoredFrame:
    time = parse_time(row["time"])
    if row["kind"] == "camera":
        path = row["kept"] or f"camera/{time:%Y%m%dT%H%M%S}-{row['id']}.jpg"
    return StoredFrame(
        id=row["id"],
        trap=row["trap"],
        kind=row["kind"],
        source=row["source"],
        position=row["position"],
        frame_rate=row["frame_rate"],
        time=time,
        turn=row["turn"],
        time_source=row["time_source"],
        night=parse_night(row["night"]),
        health=tuple(row["health"].split()),
        error=row["error"],
        kept=row["kept"],
        content=row["identity"],
        file=path,
    )
