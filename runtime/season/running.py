"""A season from start to end: merge the nodes' databases, then hand out the nights and merge what comes back."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.species import allowed_classes
from pstn.runtime.detection.selection import DetectorChoice
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.folders import walk_files
from pstn.runtime.season.planning import new_nights
from pstn.runtime.season.tasks import Engine, EngineError, NightResult, NightTask, run_night
from pstn.runtime.season.traps import Trap
from pstn.runtime.season.workers import Workers
from pstn.runtime.setups import check_measuring
from pstn.runtime.store.writer import Writer

logger = logging.getLogger(__name__)

_TASKS_PER_WORKER = 3
"""How far the workers may be ahead of the writer, which merges in order so that visits get the same numbers."""
_RECOUNT_SECONDS = 1.0


def checked_against(bundle: Bundle, traps: Iterable[Trap]) -> None:
    """Refuse settings that this model cannot serve, before any work is done."""
    lists = {None, ""}
    for trap in (trap for trap in traps if trap.frames):
        setting = "detector"
        try:
            DetectorChoice.of(bundle, trap.detector)
            setting = "sheet_width_mm"
            if trap.sheet_width_mm:
                check_measuring(trap.sheet_width_mm, bundle)
            setting = "species"
            if trap.species is not None and str(trap.species) not in lists:
                lists.add(str(trap.species))
                allowed_classes(trap.species, bundle.manifest.classes, bundle.taxonomy)
        except PstnError as error:
            raise PstnError(f"{trap.where(setting)}: {error}") from None


def merge_databases(writer: Writer, db: Path, traps: Iterable[Trap], others: Iterable[Path]) -> None:
    sources: list[tuple[Path, Trap | None]] = [(Path(trap.database), trap) for trap in traps if trap.database]
    for path, trap in [*sources, *((path, None) for path in others)]:
        try:
            if real_path(path) == real_path(db):
                raise PstnError(f"{path} is --db itself. Merge it into another.")
            before = writer.outcome.frames
            writer.merge_file(path, trap.name if trap else None)
            if trap and (stored := writer.traps().get(trap.name)):
                writer.add_trap(trap.name, trap.timezone or stored.timezone, trap.latitude, trap.longitude)
            logger.info("Merged %s: %d new frames.", path, writer.outcome.frames - before)
        except PstnError as error:
            writer.outcome.failures.append(f"{trap.where('database')}: {error}" if trap else str(error))


@dataclass
class Season:
    writer: Writer
    workers: Workers
    engine: Engine
    nights: int = 0
    unreadable: int = 0
    _progress: Any = None
    _said: set[str] = field(default_factory=set)

    def run(self, traps: Sequence[Trap]) -> None:
        expected = {trap.name: self._guess_new_files(trap) for trap in traps if trap.frames}
        logger.info("Running %d traps on %d workers.", len(expected), self.workers.count)
        pause = 0.5 if os.isatty(2) else 30
        with tqdm(total=sum(expected.values()), unit=" files", mininterval=pause, smoothing=0.05) as self._progress:
            self._run_tasks(task for trap in traps if trap.frames for task in self._plan(trap, expected[trap.name]))
            self._run_tasks(self._unlinked({trap.name: trap for trap in traps}))

    def _guess_new_files(self, trap: Trap) -> int:
        """Count without opening any, so that the time left is known before every trap is planned."""
        listed = sum(1 for _ in walk_files(Path(trap.frames or ""), lambda _: None))
        return max(0, listed - self.writer.count_files(trap.name))

    def _plan(self, trap: Trap, expected: int) -> Iterator[NightTask]:
        assert trap.frames is not None and trap.timezone is not None  # noqa: PT018
        self._progress.total -= expected
        try:
            if not Path(trap.frames).is_dir():
                raise PstnError(f"there is no folder {trap.frames}. Paths are from the folder of this file.")
            self.writer.add_trap(trap.name, trap.timezone, trap.latitude, trap.longitude)
            nights, failures = new_nights(trap, self.writer.history(trap.name), self.workers)
        except Exception as error:
            self._fail(f"{trap.where('frames')}, trap {trap.name}", error)
            return
        for failure in failures:
            self._fail(f"Trap {trap.name}, {failure.source}", PstnError(failure.error))
        self._progress.total += sum(map(len, nights.values()))
        before = self.writer.last_settings(trap.name) if nights else None
        if before and self.engine.checkpoint not in before.model.digest:
            logger.warning(
                "The trap %s goes on with another model. Earlier visits keep their names; "
                "pstn-infer --reidentify names them again.",
                trap.name,
            )
        for night, files in nights.items():
            yield NightTask(self.engine, Path.cwd(), trap, night, files, self.writer.parcel_of(trap.name, night))

    def _unlinked(self, traps: dict[str, Trap]) -> Iterator[NightTask]:
        """Yield the nights that came in parts, as from two databases, or a video that went on past noon."""
        for name, night in self.writer.late_nights():
            last = self.writer.last_settings(name)
            assert last is not None
            species = (traps[name].species if name in traps else None) or last.model.species
            trap = Trap(name=name, timezone=last.timezone, species=species, detector="sheet")
            yield NightTask(self.engine, Path.cwd(), trap, night, [], self.writer.parcel_of(name, night))

    def _run_tasks(self, tasks: Iterable[NightTask]) -> None:
        running: deque[tuple[NightTask, Future[NightResult]]] = deque()
        for task in tasks:
            running.append((task, self.workers.submit(run_night, task)))
            while len(running) > _TASKS_PER_WORKER * self.workers.count:
                _, oldest = running[0]
                if wait([oldest], _RECOUNT_SECONDS).done:  # Workers that join meanwhile need tasks too.
                    self._merge(*running.popleft())
        while running:
            self._merge(*running.popleft())

    def _merge(self, task: NightTask, future: Future[NightResult]) -> None:
        what = f"Trap {task.trap.name}, " + (f"night of {task.night}" if task.night else "frames without a time")
        try:
            result = future.result()
        except Exception as error:
            if isinstance(error, EngineError) and not self.nights:
                raise
            self._fail(what, error)
        else:
            for warning in [*result.unreadable, *(one for one in result.warnings if one not in self._said)]:
                logger.warning("%s", warning)
            self._said.update(result.warnings)
            try:
                self.writer.merge_parcel(result.database, task.trap.name)
                self.nights, self.unreadable = self.nights + 1, self.unreadable + len(result.unreadable)
            except PstnError as error:
                self._fail(what, error)
        self._progress.update(len(task.files))

    def _fail(self, what: str, error: Exception) -> None:
        cause = error if isinstance(error, PstnError) else f"{type(error).__name__}: {error}"
        self.writer.outcome.failures.append(f"{what}: {cause}")
        logger.warning("%s: %s", what, cause)
