"""Finding which of a night's frames two databases share, and copying the rest."""

from __future__ import annotations

import itertools
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from pstn.runtime.store import rows
from pstn.runtime.store.progress import Night

_OF_NIGHT = "trap = ? AND night IS ? ORDER BY id"
_KEYS = "SELECT trap, seconds, health, error FROM trap_frames WHERE key > ? AND key < ? LIMIT 1"


@dataclass(frozen=True)
class Frames:
    shared: list[tuple[rows.Row, rows.Row]]
    """The source's row and the target's."""
    new: list[rows.Row]
    lacking: list[rows.Row]
    """The target's readable frames that the source lacks."""

    @classmethod
    def match(cls, source: sqlite3.Connection, theirs: Night, target: sqlite3.Connection, ours: Night) -> Frames:
        waiting = defaultdict(list)
        for row in reversed(list(rows.select(target, "trap_frames", _OF_NIGHT, *ours.columns))):
            waiting[_identity(row)].append(row)
        shared, new = [], []
        for row in rows.unchecked(source, "trap_frames", _OF_NIGHT, *theirs.columns):
            if waiting and (same := waiting.get(_identity(row))):
                shared.append((row, same.pop()))
            else:
                new.append(row)
        return cls(shared, new, [row for left in waiting.values() for row in left if not row["error"]])

    @property
    def interleave(self) -> bool:
        """Whether each database has frames of its own from the same hours, as two cameras would."""
        theirs, ours = ([row["seconds"] for row in own if row["seconds"]] for own in (self.new, self.lacking))
        return bool(theirs and ours) and min(theirs) <= max(ours) and min(ours) <= max(theirs)

    def copy(self, target: sqlite3.Connection, trap: int, settings: Callable[[int], int]) -> tuple[dict[int, int], int]:
        """Add the new frames. Return the target's id of each frame, and any other trap that has the same, or 0."""
        ids = {theirs["id"]: ours["id"] for theirs, ours in self.shared}
        file_keys = {_file_key(theirs): _file_key(ours) for theirs, ours in self.shared if theirs["key"]}
        taken, copies, twin = set(file_keys.values()), [], 0
        for number, row in enumerate(self.new, rows.next_id(target, "trap_frames")):
            ids[row["id"]], key = number, row["key"]
            if key:
                if (file := _file_key(row)) not in file_keys:
                    file_keys[file], holder = _free_key(target, row, trap, taken)
                    twin = twin or holder
                key = file_keys[file] + key[len(file) :]
            copies.append(row | {"id": number, "key": key, "trap": trap, "settings": settings(row["settings"])})
        rows.insert_copies(target, "trap_frames", copies)
        return ids, twin


def _file_key(frame: rows.Row) -> str:
    return str(frame["key"].partition("#")[0])


def _identity(frame: rows.Row) -> Hashable:
    """The number in a key that tells equal files apart is left out, since each database counts for itself."""
    content = _file_key(frame).partition("~")[0] if frame["key"] else frame["fingerprint"] or frame["source"]
    return frame["seconds"], frame["position"], bool(frame["error"]), content


def _free_key(target: sqlite3.Connection, frame: rows.Row, trap: int, taken: set[str]) -> tuple[str, int]:
    """Find a key for a frame's file. Also return another trap that has this sound picture at this time, or 0."""
    own, twin = _file_key(frame), 0
    for key in itertools.chain([own], (f"{own.partition('~')[0]}~{count}" for count in itertools.count())):
        held = target.execute(_KEYS, (f"{key}#", f"{key}$")).fetchone()
        if held is None and key not in taken:
            break
        if held and held[0] == trap:
            # A video that goes on past noon is one file in two nights.
            query = "SELECT 1 FROM trap_frames WHERE key = ?"
            if frame["position"] and not target.execute(query, [key + frame["key"][len(own) :]]).fetchone():
                break
        elif held and held[1:] == (frame["seconds"], "", None):
            twin = held[0]
    taken.add(key)
    return key, twin
