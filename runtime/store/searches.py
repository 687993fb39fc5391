"""Stores each trap's last search of a card, so that a continued run searches the same frames and finds the same."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Detection
from pstn.runtime.detection.stillness import Stillness
from pstn.runtime.store import progress
from pstn.runtime.store.traps import Night, parse_night
from pstn.runtime.tracking.tracker import Tracked

# The two parts of `progress` that hold a search.
_SEARCH = "search"
_PICTURE = "searched picture"


@dataclass(frozen=True)
class Search:
    """Where the search for insects stands after a frame."""

    stillness: Stillness
    tracked: Tracked | None = None
    """The last frame, which a still one repeats."""


@dataclass(frozen=True)
class _StoredSearch:
    settings: int
    found: list[Detection]
    searches_wanted: int
    in_a_row: int
    changes: int
    tracked: Tracked | None
    """None where there is no picture."""


class StoredSearches:
    """Loads and saves the searches made under one set of settings. Another detector or region finds other boxes."""

    def __init__(self, db: sqlite3.Connection, settings: int) -> None:
        self._db = db
        self._settings = settings
        self._saved_night: Night | None = None
        self._saved_picture: Pixels | None = None

    def load(self) -> dict[tuple[object, ...], Search]:
        """Return the searches by trap's name and night. A damaged one is left out, which costs its night a search."""
        self._saved_night = None
        searches: dict[tuple[object, ...], Search] = {}
        query = "SELECT name, trap, night FROM traps JOIN progress ON trap = id WHERE part = ?"
        for row in self._db.execute(query, [_SEARCH]).fetchall():
            if search := self._load(Night(row["trap"], row["night"])):
                searches[row["name"], parse_night(row["night"])] = search
        return searches

    def save(self, night: Night, search: Search) -> None:
        """Save a trap's last search, within its frame's transaction."""
        stillness = search.stillness
        self._save_picture(night, stillness.picture)
        tracked = None
        if search.tracked and stillness.picture is not None:
            tracked = replace(search.tracked, looks={})
        stored = _StoredSearch(
            settings=self._settings,
            found=list(stillness.found or ()),
            searches_wanted=stillness.searches_wanted,
            in_a_row=stillness.in_a_row,
            changes=stillness.changes,
            tracked=tracked,
        )
        progress.save(self._db, night, _SEARCH, stored)

    def _save_picture(self, night: Night, picture: Pixels | None) -> None:
        """Replace the trap's searched picture. It is large, so it is written only when it has changed."""
        if night == self._saved_night and picture is self._saved_picture:
            return
        self._db.execute("DELETE FROM progress WHERE trap = ? AND part IN (?, ?)", (night.trap, _SEARCH, _PICTURE))
        if picture is not None:
            _, png = cv2.imencode(".png", picture)
            progress.save(self._db, night, _PICTURE, png.tobytes())
        self._saved_night = night
        self._saved_picture = picture

    def _load(self, night: Night) -> Search | None:
        stored = progress.load(self._db, night, _SEARCH, _StoredSearch)
        if stored is None or stored.settings != self._settings:
            return None
        picture = None
        if png := progress.load(self._db, night, _PICTURE, bytes):
            picture = np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR), np.uint8)
        stillness = Stillness(
            found=stored.found,
            searches_wanted=stored.searches_wanted,
            in_a_row=stored.in_a_row,
            changes=stored.changes,
            picture=picture,
        )
        return Search(stillness, stored.tracked)
