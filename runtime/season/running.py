"""Hands out a season's nights to the workers, and merges what comes back."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from pstn.runtime.assembly import check_measuring, choose_detector
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.species import allowed_classes
from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import walk_files
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.season.gathering import place_trap
from pstn.runtime.season.planning import TrapPlan, plan_trap
from pstn.runtime.season.tasks import ModelLoadError, ModelSpec, NightResult, NightTask, run_night
from pstn.runtime.season.traps import SeasonTrap
from pstn.runtime.season.workers import Workers
from pstn.runtime.store.season_store import SeasonStore

logger = logging.getLogger(__name__)

_TASKS_PER_WORKER = 3
"""How far the workers may be ahead of the writer, which merges in order so that visits get the same numbers."""
_RECOUNT_SECONDS = 1.0
"""How often the writer counts the workers again while it waits for a night."""
_PROGRESS_SECONDS_ON_TERMINAL = 0.5
_PROGRESS_SECONDS_IN_LOG = 30


def check_trap_settings(bundle: Bundle | None, traps: Iterable[SeasonTrap]) -> None:
    """Refuse settings that this model cannot serve, before any work is done."""
    checked_lists = set()
    for trap in traps:
        if not trap.frames:
            continue
        settings = trap.settings
        with _as_fault_of(trap, "detector"):
            choose_detector(bundle, settings)
        if settings.sheet_width_mm:
            with _as_fault_of(trap, "sheet_width_mm"):
                check_measuring(bundle)
        if settings.species is not None and settings.species not in checked_lists:
            checked_lists.add(settings.species)
            with _as_fault_of(trap, "species"):
                checklist = Checklist.of(settings.species)
                if bundle:
                    allowed_classes(checklist, bundle.manifest.classes, bundle.taxonomy)


@contextmanager
def _as_fault_of(trap: SeasonTrap, setting: str) -> Iterator[None]:
    """Put the line of season.toml that has a setting into an error's message."""
    try:
        yield
    except PstnError as error:
        raise trap.table.fault(setting, str(error)) from None


class _RunningTask(NamedTuple):
    task: NightTask
    future: Future[NightResult]


class Season:
    """The writer of a season: it plans each trap, hands its nights to the workers, and merges their results."""

    def __init__(self, store: SeasonStore, workers: Workers, model: ModelSpec) -> None:
        self._store = store
        self._workers = workers
        self._model = model
        self.nights = 0
        """The nights that have been run and merged."""
        self.unreadable = 0
        """The files in those that could not be read."""
        self._traps: list[SeasonTrap] = []
        self._progress: Any = None
        self._logged_warnings: set[str] = set()

    def run(self, traps: Sequence[SeasonTrap]) -> None:
        """Run all that is new on the traps' cards. A trap or a night that fails is noted, and the rest go on."""
        self._traps = [trap for trap in traps if trap.frames]
        guesses = [self._guess_new_files(trap) for trap in self._traps]
        names = {trap.name for trap in self._traps}
        logger.info("Running %d traps on %d workers.", len(names), self._workers.count)
        interval = _PROGRESS_SECONDS_ON_TERMINAL if os.isatty(2) else _PROGRESS_SECONDS_IN_LOG
        with tqdm(total=sum(guesses), unit=" files", mininterval=interval, smoothing=0.05) as self._progress:
            self._run_tasks(self._all_tasks(guesses))

    def _guess_new_files(self, trap: SeasonTrap) -> int:
        """Count a trap's new files without opening any, so that the time left is known before all are planned."""
        assert trap.frames is not None
        listed = sum(1 for _ in walk_files(Path(trap.frames), lambda _error: None))
        return max(0, listed - self._store.count_files(trap.name))

    def _all_tasks(self, guesses: Sequence[int]) -> Iterator[NightTask]:
        """Yield a task for each night that is due. A trap is planned only when the workers need its tasks."""
        for trap, guess in zip(self._traps, guesses, strict=True):
            self._progress.total -= guess
            plan = self._plan(trap)
            if plan is None:
                continue
            self._progress.total += sum(len(files) for files in plan.due.values())
            for night, files in plan.due.items():
                yield NightTask(
                    model=self._model,
                    working_folder=Path.cwd(),
                    trap=trap,
                    night=night,
                    files=files,
                    stored=self._store.night_for_task(trap.name, night),
                )

    def _plan(self, trap: SeasonTrap) -> TrapPlan | None:
        """Plan a trap, store its position and warn of what is left out. Return None if planning fails."""
        assert trap.frames is not None
        try:
            if not Path(trap.frames).is_dir():
                raise PstnError(f"there is no folder {trap.frames}. Paths are from the folder of this file.")
            plan = plan_trap(trap, self._store.history(trap.name), self._workers)
        except Exception as error:
            self._fail(f"{trap.table.where('frames')}, trap {trap.name}", error)
            return None
        place_trap(self._store, trap, plan.nights)
        for failure in plan.failures:
            self._fail(f"Trap {trap.name}, {failure.source}", PstnError(failure.error))
        self._warn_of_files_outside_dates(trap, plan)
        if plan.due:
            self._warn_of_other_model(trap)
        return plan

    def _warn_of_files_outside_dates(self, trap: SeasonTrap, plan: TrapPlan) -> None:
        """Warn of the files that no table of this trap and folder has the dates for."""
        stays = [other.stay for other in self._traps if other.name == trap.name and other.frames == trap.frames]
        left_out = [file for file in plan.of_other_nights if not any(stay.has(file.night) for stay in stays)]
        if left_out:
            logger.warning(
                "%s: left out %d files from before `first_night` or after `last_night`, such as %s.",
                trap.table.where("frames"),
                len(left_out),
                left_out[0].source,
            )

    def _warn_of_other_model(self, trap: SeasonTrap) -> None:
        before = self._store.last_settings(trap.name)
        if before and self._model.checkpoint not in before.model.digest:
            logger.warning(
                "The trap %s goes on with another model. Earlier visits keep their names; "
                "pstn-infer --reidentify names them again.",
                trap.name,
            )

    def _run_tasks(self, tasks: Iterable[NightTask]) -> None:
        running: deque[_RunningTask] = deque()
        for task in tasks:
            running.append(_RunningTask(task, self._workers.submit(run_night, task)))
            while len(running) > _TASKS_PER_WORKER * self._workers.count:
                oldest = running[0].future
                if wait([oldest], _RECOUNT_SECONDS).done:  # Workers that join meanwhile need tasks too.
                    self._merge(running.popleft())
        while running:
            self._merge(running.popleft())

    def _merge(self, running: _RunningTask) -> None:
        """Wait for a night, and merge it or note its failure."""
        task = running.task
        night = f"night of {task.night}" if task.night else "frames without a time"
        subject = f"Trap {task.trap.name}, {night}"
        try:
            result = running.future.result()
        except Exception as error:
            if isinstance(error, ModelLoadError) and not self.nights:  # Then every night would fail alike.
                raise
            self._fail(subject, error)
        else:
            self._merge_result(subject, result)
        self._progress.update(len(task.files))

    def _merge_result(self, subject: str, result: NightResult) -> None:
        new_warnings = [warning for warning in result.warnings if warning not in self._logged_warnings]
        for warning in result.unreadable + new_warnings:
            logger.warning("%s", warning)
        self._logged_warnings.update(result.warnings)
        try:
            self._store.merge_task(result.database)
        except PstnError as error:
            self._fail(subject, error)
            return
        self.nights += 1
        self.unreadable += len(result.unreadable)

    def _fail(self, subject: str, error: Exception) -> None:
        cause = error if isinstance(error, PstnError) else f"{type(error).__name__}: {error}"
        self._store.outcome.failures.append(f"{subject}: {cause}")
        logger.warning("%s: %s", subject, cause)
