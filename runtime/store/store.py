"""One run's hold on its database. This is all that the pipeline sees of the store."""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.detection.base import Box
from pstn.runtime.errors import PstnError
from pstn.runtime.sources.frame import Frame
from pstn.runtime.store import setup
from pstn.runtime.store.database import explained, open_for_run, transaction
from pstn.runtime.store.heartbeat import Pulse, beating
from pstn.runtime.store.history import StoredHistory
from pstn.runtime.store.preview import PreviewWriter
from pstn.runtime.store.recording import Recorder
from pstn.runtime.store.reidentifying import Reidentified, reidentify

logger = logging.getLogger(__name__)


class Store:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self.path, self.history = db, path, StoredHistory(db)
        self._previews = PreviewWriter(db)

    def timezone(self, trap: str | None) -> str | None:
        """The zone of that trap, else the one that all traps share. None if there is no trap yet."""
        traps = setup.read_traps(self._db)
        zones = {traps[trap].timezone} if trap in traps else {known.timezone for known in traps.values()}
        if len(zones) > 1:
            raise PstnError(f"The traps of {self.path} are in several time zones. Pass --timezone or --trap.")
        return zones.pop() if zones else None

    def refuse_other_zone(self, traps: Collection[str | None], timezone: str) -> None:
        """Files' times are on the trap's wall clock, so another zone would put the same hour in another place."""
        for name, known in setup.read_traps(self._db).items():
            if name in traps and known.timezone != timezone:
                raise PstnError(
                    f"The trap {name} in {self.path} was begun in another time zone. "
                    f"Pass --timezone {known.timezone}, or start a new --db."
                )

    def camera_trap(self, camera: str, name: str | None) -> str:
        """The trap that a camera's frames belong to."""
        seen_by = self.history.traps_of_folder(camera)
        if name is not None:
            self.claim(seen_by, name)
            return name
        candidates = seen_by or self.history.traps() or [setup.CAMERA_TRAP]
        if len(candidates) > 1:
            raise PstnError(f"{self.path} has the traps {', '.join(candidates)}. Say which this is with --trap NAME.")
        return candidates[0]

    def claim(self, holders: Collection[str], name: str) -> bool:
        """Give a person's name to the one trap that has this source's frames, if it has only a made-up one."""
        traps = setup.read_traps(self._db)
        if len(holders) != 1 or name in traps or (trap := traps[next(iter(holders))]).is_named:
            return False
        with transaction(self._db):
            setup.rename_trap(self._db, trap, name)
        return True

    def recorder(self, settings: setup.Settings, classifier: Classifier, *, traps_are_named: bool) -> Recorder:
        return Recorder(self._db, settings, classifier, traps_are_named=traps_are_named)

    def show(self, frame: Frame, region: Box, found: Sequence[tuple[Box, str]], health: tuple[str, ...]) -> None:
        """Put a camera's frame where the live page finds it, if that is due."""
        self._previews.offer(frame, region, found, health)

    def reidentify(self, model: setup.Model, classifier: Classifier) -> Reidentified:
        with transaction(self._db):
            number = setup.model_id(self._db, model)
        return reidentify(self._db, classifier, number)


@contextmanager
def open_store(path: Path, pulse: Pulse) -> Iterator[Store]:
    with open_for_run(path) as db, explained(path), beating(path, pulse):
        yield Store(db, path)
