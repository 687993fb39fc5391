"""The tasks that a worker runs. A worker reads frames and the bundle from a shared folder, and never the database."""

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
from pstn.runtime.store.parcels import serialize
from pstn.runtime.store.recording import StoringRecorder
from pstn.runtime.store.season_store import open_task_database


class ModelLoadError(PstnError):
    """A worker cannot open the model."""


@dataclass(frozen=True)
class ModelSpec:
    """Which bundle the workers are to open, and how they are to run it."""

    bundle: Path | None
    hashes: tuple[str, ...]
    """Of the bundle's files, as the writer saw them."""
    checkpoint: str
    """The digest of the checkpoint that the bundle was exported from."""
    backend: str
    precision: str | None
    capacity: Capacity

    @classmethod
    def of(cls, bundle: Bundle | None, backend: str, precision: str | None, capacity: Capacity) -> ModelSpec:
        return cls(
            bundle=bundle.path.absolute() if bundle else None,
            hashes=tuple(bundle.manifest.hashes.values()) if bundle else (),
            checkpoint=str(bundle.manifest.provenance.get("checkpoint_sha256")) if bundle else NO_MODEL,
            backend=backend,
            precision=precision,
            capacity=capacity,
        )


@dataclass(frozen=True)
class NightTask:
    """All that a worker needs to run one trap's night."""

    model: ModelSpec
    working_folder: Path
    trap: SeasonTrap
    night: str
    """Empty for frames without a time."""
    files: list[MediaFile]
    stored: bytes | None
    """A database of what the season has of this night, which the task continues."""


@dataclass
class NightResult:
    """What a worker sends back: a database of the night, and the lines for the writer to log."""

    database: bytes = b""
    unreadable: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class _LoadedModel:
    bundle: Bundle | None
    classifier: Classifier
    detectors: dict[str | None, Detector] = field(default_factory=dict)
    resources: ExitStack = field(default_factory=ExitStack)


_loaded_models: dict[ModelSpec, _LoadedModel] = {}
"""The models that this worker has opened. They stay open from task to task."""


def inspect_files(working_folder: Path, trap: SeasonTrap, paths: list[Path]) -> list[MediaFile]:
    """Read the headers of some of a trap's files."""
    with _in_shared_folder(working_folder, trap):
        return [inspect_file(path) for path in paths]


def run_night(task: NightTask) -> NightResult:
    """Take a night's new files through the pipeline, into a temporary database."""
    settings = task.trap.settings
    result = NightResult()
    with _in_shared_folder(task.working_folder, task.trap), open_task_database(task.stored) as db:
        with _collecting_warnings(result.warnings):
            loaded = _load(task.model)
            detector = _detector(loaded, task.model, choose_detector(loaded.bundle, settings))
        with _collecting_warnings([]):  # The writer has read the list already, and said what is odd in it.
            classifier = loaded.classifier.for_region(settings.species)
        with _collecting_warnings(result.warnings):
            recorder_for = partial(StoringRecorder, db, classifier=classifier, traps_are_named=True)
            stages = assemble(loaded.bundle, classifier, detector, settings, recorder_for)
            for record in stages.take_card(ImportPlan(task.files, []), helpers=0):
                if record.error:
                    result.unreadable.append(f"{record.source}: {record.error}")
        result.database = serialize(db)
    return result


def _load(model: ModelSpec) -> _LoadedModel:
    if model not in _loaded_models:
        single_threaded_libraries()
        with _as_model_load_error():
            bundle = open_bundle(model.bundle)
            if bundle and tuple(bundle.manifest.hashes.values()) != model.hashes:
                raise PstnError(f"{model.bundle} is another bundle than the one that this run began with. Run again.")
            classifier = open_classifier(bundle, model.backend, model.precision, model.capacity)
        _loaded_models[model] = _LoadedModel(bundle, classifier)
    return _loaded_models[model]


def _detector(loaded: _LoadedModel, model: ModelSpec, choice: DetectorChoice) -> Detector:
    """Return a detector for one trap's region. Each kind is opened once."""
    if choice.digest not in loaded.detectors:
        capacity = model.capacity
        with _as_model_load_error():
            opening = choice.open(model.backend, model.precision, capacity.workspace_mb, capacity.threads)
            loaded.detectors[choice.digest] = loaded.resources.enter_context(opening)
    return loaded.detectors[choice.digest].aimed(choice.region, choice.min_size)


@contextmanager
def _as_model_load_error() -> Iterator[None]:
    try:
        yield
    except PstnError as error:
        raise ModelLoadError(str(error)) from None


@contextmanager
def _in_shared_folder(working_folder: Path, trap: SeasonTrap) -> Iterator[None]:
    """Work in the writer's folder, and fail if the trap's frames are missing there, before or afterwards.

    Otherwise all its files would be recorded as unreadable.
    """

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
def _collecting_warnings(messages: list[str]) -> Iterator[None]:
    """Collect pstn's warnings in `messages` for the writer to log, since nobody reads a worker's log."""

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    logger = logging.getLogger("pstn")
    handlers_before = logger.handlers
    propagate_before = logger.propagate
    logger.handlers = [Collector(logging.WARNING)]
    logger.propagate = False
    try:
        yield
    finally:
        logger.handlers = handlers_before
        logger.propagate = propagate_before
