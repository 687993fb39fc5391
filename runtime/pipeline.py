"""Runs a trap's frames through the stages: from a card, from a camera, or one by one."""

from __future__ import annotations

import logging
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from pstn.runtime.arrays import Pixels, checked_pixels
from pstn.runtime.assembly import (
    assemble,
    check_measuring,
    choose_detector,
    model_of,
    open_bundle,
    open_classifier,
    warn_if_it_states_no_name,
)
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.io.threads import Threads
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.output.kept_frames import FrameKeeper
from pstn.runtime.output.records import Record
from pstn.runtime.settings import MAX_TRAP_NAME, MIN_SIZE, WHOLE_REGION, Capacity, TrapSettings
from pstn.runtime.sources.camera.address import without_secrets
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.dating import FrameDater
from pstn.runtime.sources.duplicates import warn_of_other_times
from pstn.runtime.sources.frame import Frame, at_most
from pstn.runtime.sources.gauges import Gauges
from pstn.runtime.sources.history import History
from pstn.runtime.sources.plan import ImportPlan
from pstn.runtime.sources.timestamps import named_zone
from pstn.runtime.stages import Stages
from pstn.runtime.store.connection import explained
from pstn.runtime.store.heartbeat import HeartbeatTracker
from pstn.runtime.store.models import Model
from pstn.runtime.store.reidentifying import Reidentified
from pstn.runtime.store.run_store import open_store
from pstn.runtime.store.traps import CAMERA_TRAP

logger = logging.getLogger(__name__)

_Path = str | os.PathLike[str]
_ARRAYS = "array"
"""The source of frames that are handed in one by one."""


class Pipeline:
    """Finds the insects in a trap's frames, follows them as visits, names them, and stores all that in `db`.

        with Pipeline("ours.pstn", timezone="Europe/Copenhagen", db="night.sqlite") as pipeline:
            for record in pipeline.run("card"):
                print(record.time, [found.label for found in record.detections])

    The arguments are `pstn-infer`'s flags. A record is yielded once its frame is stored. Use it from one thread.
    With "none" or None for a bundle, insects are found, counted and kept, and not named.
    """

    def __init__(
        self,
        bundle: _Path | None,
        *,
        timezone: str | None = None,
        db: _Path | None = None,
        trap: str | None = None,
        species: Iterable[str] | _Path | None = None,
        detector: str = "auto",
        region: Sequence[float] = WHOLE_REGION,
        min_size: float = MIN_SIZE,
        sheet_width_mm: float | None = None,
        time_from: str = "exif",
        video_clock: str = "auto",
        save_frames: _Path | None = None,
        backend: str = "auto",
        precision: str | None = None,
        max_batch: int = Capacity.max_batch,
        workspace_mb: int = Capacity.workspace_mb,
        threads: int | None = None,
    ) -> None:
        if trap is not None and not 0 < len(trap.strip()) <= MAX_TRAP_NAME:
            raise PstnError(f"A trap's name has from 1 to {MAX_TRAP_NAME} characters. Choose another.")
        if species is not None:
            species = os.fspath(species) if isinstance(species, str | os.PathLike) else tuple(map(str, species))
        self._settings = TrapSettings(
            timezone=named_zone(timezone).key if timezone else None,
            species=species,
            detector=detector,
            region=tuple(map(float, region)),
            min_size=float(min_size),
            sheet_width_mm=None if sheet_width_mm is None else float(sheet_width_mm),
            time_from=time_from,
            video_clock=video_clock,
        )
        self._trap = trap and printable(trap.strip())
        self._save_frames = Path(save_frames) if save_frames else None
        self._bundle = open_bundle(bundle)
        warn_if_it_states_no_name(self._bundle)
        if sheet_width_mm is not None:
            check_measuring(self._bundle)
        self._detector = choose_detector(self._bundle, self._settings)
        self._threads = Threads.within(threads, has_learned_detector=self._detector.learned is not None)
        capacity = Capacity(max_batch=max_batch, workspace_mb=workspace_mb, threads=self._threads.engine)
        self._open_detector = partial(self._detector.open, backend, precision, workspace_mb, capacity.threads)
        self._open_classifier = partial(open_classifier, self._bundle, backend, precision, capacity, species)
        self.pulse = HeartbeatTracker()
        self._gauges = Gauges()
        self._dater = FrameDater()
        self._processed = 0
        self._is_closed = False
        self._resources = ExitStack()
        self._store = None
        if db is not None:
            opening = open_store(Path(db), self.pulse, has_model=self._bundle is not None)
            self._store = self._resources.enter_context(opening)

    def run(
        self, *paths: _Path, exclude: Sequence[str] | str = (), max_frames: int | None = None, correct: bool = False
    ) -> Generator[Record, None, None]:
        """Read files and folders: one trap after another, each in the order of time. Stored frames are passed over.

        With `correct`, those get the times that are read now, and the trap if one was named.
        """
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise PstnError("Give run() each path as an argument of its own, as in run(*paths).")
        patterns = [exclude] if isinstance(exclude, str) else exclude
        with self._working():
            card = self._plan([Path(path) for path in paths], patterns, correct=correct)
            with closing(self._stages.take_card(card, self._threads.helpers, max_frames)) as records:
                yield from map(self._counted, records)
            if self._store and self._bundle:
                traps = {file.trap for file in card.files if file.trap}
                self._store.complete(traps, self._classifier, model_of(self._bundle, self._classifier))

    def watch(
        self,
        camera: str,
        *,
        interval: float = 0.0,
        resolution: tuple[int, int] | None = None,
        stall_seconds: float = CameraSettings.stall_seconds,
        keep_frames: _Path | None = None,
        keep_frames_gb: float = 10.0,
        max_frames: int | None = None,
    ) -> Generator[Record, None, None]:
        """Follow a camera without end. An outage gives one record with an error, and the camera is reconnected."""
        with self._working():
            name = printable(without_secrets(camera))
            trap = self._live_trap(name)
            beat = self.pulse.beat
            beat.camera = name
            beat.interval = interval
            beat.trap = trap
            keeper = FrameKeeper(Path(keep_frames), keep_frames_gb) if keep_frames else None
            # The camera first: it fails in a moment, and an engine may take minutes to build.
            with closing(Camera(CameraSettings(camera, resolution, interval, stall_seconds, self._zone))) as opened:
                stages = self._stages
                frames = at_most(opened.frames(), max_frames)
                while True:
                    with self.pulse.waiting():
                        frame = next(frames, None)
                    if frame is None:
                        return
                    record = self._take_live(stages, replace(frame, trap=trap), keeper)
                    if self._store:
                        boxes = [detection.box for detection in record.detections]
                        self._store.show(frame, self._detector.region, boxes, record.health)
                    beat.frames_not_kept = keeper.not_kept if keeper else 0
                    del frame  # Else two frames are in memory while the next is decoded.
                    yield self._counted(record)

    def process(self, pixels: Pixels, time: datetime | None = None) -> Record:
        """Take one frame, uint8 RGB of H×W×3, as a camera's next. A time without a zone is the trap's; none is now."""
        checked = checked_pixels(pixels, "The frame", "a uint8 RGB array of H×W×3")
        if not isinstance(time, datetime | None):
            raise PstnError(f"The frame's time is {type(time).__name__}. Pass a datetime.")
        with self._working():
            if time:
                time = time.astimezone(self._zone) if time.tzinfo else time.replace(tzinfo=self._zone)
            trap = self.pulse.beat.trap or self._live_trap(_ARRAYS)
            self.pulse.beat.trap = trap
            frame = Frame(
                source=_ARRAYS,
                index=self._processed,
                pixels=checked,
                time=time,
                time_source="clock",
                kind="camera",
                trap=trap,
            )
            if time is None:
                frame = self._dater.dated(frame, self._zone)
            self._processed += 1
            return self._counted(self._take_live(self._stages, frame))

    def reidentify(self) -> Reidentified:
        """Name the stored visits again from their crops, with this model. Earlier names are kept.

        Each visit keeps its species list, unless this pipeline has one.
        """
        if self._store is None:
            raise PstnError("There is no database to name again. Pass db.")
        if self._bundle is None:
            raise PstnError("Naming visits again needs a model. Name a bundle in place of `none`.")
        with self._working():
            done = self._store.reidentify(self._successor_of)
            if "_stages" in vars(self):
                self._stages.forget()
            return done

    def close(self) -> None:
        self._is_closed = True
        self._resources.close()

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Explain the database's errors, and leave the cause of a failure in the heartbeat."""
        if self._is_closed:
            raise PstnError("This Pipeline is closed. Take its records within the `with` block.")
        self.pulse.beat.failure = None
        try:
            with ExitStack() as explaining:
                if self._store:
                    explaining.enter_context(explained(self._store.path))
                yield
        except Exception as error:
            is_expected = isinstance(error, PstnError | OSError)
            self.pulse.beat.failure = printable(str(error)) if is_expected else type(error).__name__
            raise

    def _take_live(self, stages: Stages, frame: Frame, keeper: FrameKeeper | None = None) -> Record:
        with self.pulse.waiting():  # Putting weeks of frames right takes minutes, and is no hang.
            stages.follow_clock(frame)
        if frame.pixels is not None and frame.time:
            self._gauges.measure(frame.pixels, frame.time)
            self.pulse.beat.lamp = self._gauges.lamp
            self.pulse.beat.focus = self._gauges.focus
        return stages.take_live(frame, keeper)

    def _counted(self, record: Record) -> Record:
        self.pulse.count_frame(record.time, record.health, record.error)
        return record

    def _successor_of(self, stored: Model) -> tuple[Classifier, Model]:
        classifier = self._classifier
        if self._settings.species is None and stored.species_list is not None:
            classifier = classifier.for_region(Checklist.from_text(stored.species_list, "The stored species list"))
        return classifier, model_of(self._bundle, classifier)

    def _plan(self, paths: list[Path], exclude: Sequence[str], *, correct: bool) -> ImportPlan:
        history = self._store.history if self._store else History()
        resolver = TimeResolver(self._zone, self._settings.time_from, self._settings.video_clock)
        card = ImportPlan.plan(paths, resolver, history, trap=self._trap, exclude=exclude)
        if self._store is None:
            return card
        is_claimed = self._trap and self._store.claim(card.stored_frames(), self._trap)
        if correct:
            self._store.correct(card.files, self._trap, self._zone.key)
        else:
            warn_of_other_times(card.files)
        if self._trap and (correct or is_claimed):
            card = card.of_trap(self._trap)
        self._store.history.refuse_other_zone(card.files, self._zone.key)
        for trap, count in card.stored_frames().items():
            if self._trap in (None, trap):
                logger.info("Passed over %d frames that the database already has, of the trap %s.", count, trap)
            else:
                logger.warning(
                    "Passed over %d frames that the database already has, of the trap %s. --correct moves them to %s.",
                    count,
                    trap,
                    self._trap,
                )
        return card

    def _live_trap(self, source: str) -> str:
        if self._store:
            return self._store.camera_trap(source, self._trap)
        return self._trap or CAMERA_TRAP

    # These are made at first use, so that a mistyped source fails before an engine is built.
    @cached_property
    def _zone(self) -> ZoneInfo:
        name = self._settings.timezone
        if not name and self._store:
            name = self._store.history.timezone(self._trap)
        return named_zone(name)

    @cached_property
    def _classifier(self) -> Classifier:
        classifier = self._resources.enter_context(self._open_classifier())
        beat = self.pulse.beat
        beat.backend = classifier.backend or None
        beat.precision = classifier.precision or None
        return classifier

    @cached_property
    def _stages(self) -> Stages:
        classifier = self._classifier
        self.pulse.beat.model = model_of(self._bundle, classifier).name
        detector = self._resources.enter_context(self._open_detector())
        if not self._settings.timezone:
            origin = "the database's" if self._store and self._store.history.traps() else "this machine's"
            logger.info("Time zone: %s, which is %s. Pass --timezone if the trap's is another.", self._zone.key, origin)
        settings = msgspec.structs.replace(self._settings, timezone=self._zone.key)
        recorder_for = None
        if self._store:
            recorder_for = partial(self._store.recorder, classifier=classifier, traps_are_named=bool(self._trap))
        stages = assemble(self._bundle, classifier, detector, settings, recorder_for, self._save_frames)
        self.pulse.is_ready = True
        return stages
