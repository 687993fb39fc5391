"""What a worker does. It reads frames and the bundle from a shared folder, and never opens the season's database."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pstn.runtime.assembly import assemble, choose_detector, open_bundle, open_classifier
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.detection.base import Detector
from pstn.runtime.detection.selection import DetectorChoice
from pstn.runtime.errors import PstnError
from pstn.runtime.io.threads import single_threaded_libraries
from pstn.runtime.season.traps import SeasonTrap
from pstn.runtime.settings import NO_MODEL, Capacity
from pstn.runtime.sources.media import MediaFile, inspect_file
from pstn.runtime.sources.plan import ImportPlan
from pstn.runtime.store.parcels import serialized
from pstn.runtime.store.recording import StoringRecorder
from pstn.runtime.store.season_store import open_task_database


class EngineError(PstnError):
    """A worker cannot open the model."""


@dataclass(frozen=True)
class Engine:
    bundle: Path | None
    hashes: tuple[str, ...]
    """Of its files, as the writer saw them."""
    checkpoint: str
    backend: str
    precision: str | None
    capacity: Capacity

    @classmethod
    def of(cls, bundle: Bundle | None, backend: str, precision: str | None, capacity: Capacity) -> Engine:
        if bundle is None:
            return cls(None, (), NO_MODEL, backend, precision, capacity)
        hashes, checkpoint = tuple(bundle.manifest.hashes.values()), bundle.manifest.provenance.get("checkpoint_sha256")
        return cls(bundle.path.absolute(), hashes, str(checkpoint), backend, precision, capacity)


@dataclass(frozen=True)
class NightTask:
    engine: Engine
    working_folder: Path
    trap: SeasonTrap
    night: str
    """Empty for frames without a time."""
    files: list[MediaFile]
    stored: bytes | None
    """A database of what the season has of this night, which the task continues."""


@dataclass
class NightResult:
    database: bytes = b""
    unreadable: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Loaded:
    bundle: Bundle | None
    classifier: Classifier
    detectors: dict[str | None, Detector] = field(default_factory=dict)
    resources: ExitStack = field(default_factory=ExitStack)


_loaded: dict[Engine, _Loaded] = {}
"""A worker's engines stay open from task to task."""


def inspect_files(working_folder: Path, trap: SeasonTrap, paths: list[Path]) -> list[MediaFile]:
    with _seeing(working_folder, trap):
        return [inspect_file(path) for path in paths]


def run_night(task: NightTask) -> NightResult:
    settings = task.trap.settings
    result = NightResult()
    with _seeing(task.working_folder, task.trap), open_task_database(task.stored) as db:
        with _warnings_to(result.warnings):
            loaded = _load(task.engine)
            detector = _detector(loaded, task.engine, choose_detector(loaded.bundle, settings))
        with _warnings_to([]):  # The writer has read the list already, and said what is odd in it.
            classifier = loaded.classifier.for_region(settings.species)
        with _warnings_to(result.warnings):
            recorder_for = partial(StoringRecorder, db, classifier=classifier, traps_are_named=True)
            stages = assemble(loaded.bundle, classifier, detector, settings, recorder_for)
            for record in stages.take_card(ImportPlan(task.files, []), helpers=0):
                if record.error:
                    result.unreadable.append(f"{record.source}: {record.error}")
        result.database = serialized(db)
    return result


def _load(engine: Engine) -> _Loaded:
    if engine not in _loaded:
        single_threaded_libraries()
        with _as_engine_error():
            bundle = open_bundle(engine.bundle)
            if bundle and tuple(bundle.manifest.hashes.values()) != engine.hashes:
                raise PstnError(f"{engine.bundle} is another bundle than the one that this run began with. Run again.")
            classifier = open_classifier(bundle, engine.backend, engine.precision, engine.capacity)
        _loaded[engine] = _Loaded(bundle, classifier)
    return _loaded[engine]


def _detector(loaded: _Loaded, engine: Engine, choice: DetectorChoice) -> Detector:
    if choice.digest not in loaded.detectors:
        with _as_engine_error():
            opening = choice.open(
                engine.backend, engine.precision, engine.capacity.workspace_mb, engine.capacity.threads
            )
            loaded.detectors[choice.digest] = loaded.resources.enter_context(opening)
    return loaded.detectors[choice.digest].aimed(choice.region, choice.min_size)


@contextmanager
def _as_engine_error() -> Iterator[None]:
    try:
        yield
    except PstnError as error:
        raise EngineError(str(error)) from None


@contextmanager
def _seeing(working_folder: Path, trap: SeasonTrap) -> Iterator[None]:
    """Fail where the shared folder is missing or goes away. Its files would all be recorded as unreadable."""

    def check() -> None:
        if trap.frames and not Path(trap.frames).is_dir():
            raise PstnError(
                f"a worker cannot see {working_folder / trap.frames}. Every machine needs that folder, at that path."
            )

    with suppress(OSError):  # Absolute paths do without it.
        os.chdir(working_folder)
    check()
    yield
    check()


@contextmanager
def _warnings_to(messages: list[str]) -> Iterator[None]:
    """Collect them for the writer to print, since nobody reads a worker's log."""

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    logger = logging.getLogger("pstn")
    before, logger.handlers, logger.propagate = (logger.handlers, logger.propagate), [Collector(logging.WARNING)], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before
