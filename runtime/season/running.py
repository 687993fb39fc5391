"""Hands out a season's nights to the workers, and merges what comes back."""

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

from pstn.runtime.assembly import check_measuring, choose_detector
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.species import allowed_classes
from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import walk_files
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.season.gathering import place_trap
from pstn.runtime.season.planning import plan_trap
from pstn.runtime.season.tasks import Engine, EngineError, NightResult, NightTask, run_night
from pstn.runtime.season.traps import SeasonTrap
from pstn.runtime.season.workers import Workers
from pstn.runtime.store.season_store import SeasonStore

logger = logging.getLogger(__name__)

_TASKS_PER_WORKER = 3
"""How far the workers may be ahead of the writer, which merges in order so that visits get the same numbers."""
_RECOUNT_SECONDS = 1.0


def checked_against(bundle: Bundle | None, traps: Iterable[SeasonTrap]) -> None:
    """Refuse settings that this model cannot serve, before any work is done."""
    lists: set[object] = {None}
    for trap in (trap for trap in traps if trap.frames):
        setting = "detector"
        try:
            choose_detector(bundle, trap.settings)
            setting = "sheet_width_mm"
            if trap.settings.sheet_width_mm:
                check_measuring(bundle)
            setting = "species"
            if (species := trap.settings.species) is not None and species not in lists:
                lists.add(species)
                checklist = Checklist.of(species)
                if bundle:
                    allowed_classes(checklist, bundle.manifest.classes, bundle.taxonomy)
        except PstnError as error:
            raise trap.table.fault(setting, str(error)) from None


@dataclass
class Season:
    store: SeasonStore
    workers: Workers
    engine: Engine
    nights: int = 0
    unreadable: int = 0
    _traps: list[SeasonTrap] = field(default_factory=list)
    _progress: Any = None
    _said: set[str] = field(default_factory=set)

    def run(self, traps: Sequence[SeasonTrap]) -> None:
        self._traps = [trap for trap in traps if trap.frames]
        expected = [self._guess_new_files(trap) for trap in self._traps]
        logger.info("Running %d traps on %d workers.", len({trap.name for trap in self._traps}), self.workers.count)
        pause = 0.5 if os.isatty(2) else 30
        with tqdm(total=sum(expected), unit=" files", mininterval=pause, smoothing=0.05) as self._progress:
            plans = map(self._plan, self._traps, expected)
            self._run_tasks(task for tasks in plans for task in tasks)

    def _guess_new_files(self, trap: SeasonTrap) -> int:
        """Count without opening any, so that the time left is known before every trap is planned."""
        listed = sum(1 for _ in walk_files(Path(trap.frames or ""), lambda _: None))
        return max(0, listed - self.store.count_files(trap.name))

    def _plan(self, trap: SeasonTrap, expected: int) -> Iterator[NightTask]:
        assert trap.frames is not None
        self._progress.total -= expected
        try:
            if not Path(trap.frames).is_dir():
                raise PstnError(f"there is no folder {trap.frames}. Paths are from the folder of this file.")
            plan = plan_trap(trap, self.store.history(trap.name), self.workers)
        except Exception as error:
            self._fail(f"{trap.table.where('frames')}, trap {trap.name}", error)
            return
        place_trap(self.store, trap, plan.nights)
        for failure in plan.failures:
            self._fail(f"Trap {trap.name}, {failure.source}", PstnError(failure.error))
        stays = [other.stay for other in self._traps if (other.name, other.frames) == (trap.name, trap.frames)]
        if unread := [file for file in plan.of_other_nights if not any(stay.has(file.night) for stay in stays)]:
            logger.warning(
                "%s: left out %d files from before `first_night` or after `last_night`, such as %s.",
                *(trap.table.where("frames"), len(unread), unread[0].source),
            )
        self._progress.total += sum(map(len, plan.due.values()))
        before = self.store.last_settings(trap.name) if plan.due else None
        if before and self.engine.checkpoint not in before.model.digest:
            logger.warning(
                "The trap %s goes on with another model. Earlier visits keep their names; "
                "pstn-infer --reidentify names them again.",
                trap.name,
            )
        for night, files in plan.due.items():
            yield NightTask(self.engine, Path.cwd(), trap, night, files, self.store.night_for_task(trap.name, night))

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
                self.store.merge_task(result.database)
                self.nights, self.unreadable = self.nights + 1, self.unreadable + len(result.unreadable)
            except PstnError as error:
                self._fail(what, error)
        self._progress.update(len(task.files))

    def _fail(self, what: str, error: Exception) -> None:
        cause = error if isinstance(error, PstnError) else f"{type(error).__name__}: {error}"
        self.store.outcome.failures.append(f"{what}: {cause}")
        logger.warning("%s: %s", what, cause)
