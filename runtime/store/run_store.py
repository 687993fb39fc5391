"""Gives a run its database. This is all that the pipeline sees of the store."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.detection.base import Box
from pstn.runtime.errors import PstnError
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.media import MediaFile
from pstn.runtime.store.connection import explained, transaction
from pstn.runtime.store.correcting import correct_files
from pstn.runtime.store.database import open_for_run
from pstn.runtime.store.heartbeat import HeartbeatTracker, writing_heartbeats
from pstn.runtime.store.history import StoredHistory
from pstn.runtime.store.models import Model, RunSettings, add_model, read_models
from pstn.runtime.store.preview import PreviewWriter
from pstn.runtime.store.recording import StoringRecorder
from pstn.runtime.store.reidentifying import Reidentified, complete_trap, reidentify
from pstn.runtime.store.traps import CAMERA_TRAP, read_traps, rename_trap, trap_id_of


class RunStore:
    """Records a run's frames, and corrects, completes and names again what is stored."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self.path = path
        self.history = StoredHistory(db)
        self._previews = PreviewWriter(db)

    def correct(self, files: Iterable[MediaFile], trap: str | None, timezone: str) -> None:
        """Give stored files the times that they have now been given, and with `trap` that trap."""
        correct_files(self._db, files, trap, timezone)

    def camera_trap(self, camera: str, name: str | None) -> str:
        """Return the trap that a camera's frames belong to. `name` is that of --trap, if it was given."""
        seen_by = self.history.traps_of_folder(camera)
        if name is not None:
            self.claim(seen_by, name)
            return name
        candidates = seen_by or self.history.traps() or [CAMERA_TRAP]
        if len(candidates) > 1:
            raise PstnError(f"{self.path} has the traps {', '.join(candidates)}. Say which this is with --trap NAME.")
        return candidates[0]

    def claim(self, holders: Collection[str], name: str) -> bool:
        """Rename the one trap that holds a source's frames, unless a person named it. Return whether that was done."""
        traps = read_traps(self._db)
        if len(holders) != 1 or name in traps:
            return False
        trap = traps[next(iter(holders))]
        if trap.is_named:
            return False
        with transaction(self._db):
            rename_trap(self._db, trap, name)
        return True

    def recorder(self, settings: RunSettings, classifier: Classifier, *, traps_are_named: bool) -> StoringRecorder:
        return StoringRecorder(self._db, settings, classifier, traps_are_named=traps_are_named)

    def complete(self, traps: Iterable[str], classifier: Classifier, model: Model) -> None:
        """Name the visits of these traps that have no name yet, from their files."""
        with transaction(self._db):
            key = add_model(self._db, model)
        for trap in traps:
            complete_trap(self._db, trap_id_of(self._db, trap), classifier, key)

    def show(self, frame: Frame, region: Box, boxes: Sequence[Box], health: tuple[str, ...]) -> None:
        """Put a camera's frame where the live page finds it, if that is due."""
        self._previews.offer(frame, region, boxes, health)

    def reidentify(self, successor_of: Callable[[Model], tuple[Classifier, Model]]) -> Reidentified:
        return reidentify(self._db, successor_of)


def refuse_to_go_on_without_model(db: sqlite3.Connection, path: Path) -> None:
    """Refuse `--model none` for a database that a model has named. Its visits that go on would lose their names."""
    if named := [model.name for model in read_models(db).values() if not model.is_none]:
        raise PstnError(
            f"{path} has names from the model {named[-1]}, and cannot go on without one. "
            "Name a bundle with --model, or give another --db."
        )


@contextmanager
def open_store(path: Path, pulse: HeartbeatTracker, *, has_model: bool = True) -> Iterator[RunStore]:
    """Open a database for a run, and keep its heartbeat there for as long as it is open."""
    with open_for_run(path) as db, explained(path):
        if not has_model:
            refuse_to_go_on_without_model(db, path)
        with writing_heartbeats(path, pulse):
            yield RunStore(db, path)
