"""One run of pstn-infer: from its flags to the pipeline, and from records to lines and warnings."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pstn.runtime.bundle.bundle import Bundle, default_bundle_path
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.commands.shell import discard_output
from pstn.runtime.commands.systemd import notifying
from pstn.runtime.detection.base import WHOLE_FRAME
from pstn.runtime.detection.selection import DetectorChoice
from pstn.runtime.errors import PstnError, Stopped
from pstn.runtime.io.batching import ahead, batched
from pstn.runtime.io.images import fit_square
from pstn.runtime.io.threads import Threads
from pstn.runtime.output.drawing import save_drawn
from pstn.runtime.output.lines import never_blocking, print_at_once
from pstn.runtime.output.records import FORMATS, NamedDetection, Record
from pstn.runtime.pipeline import Pipeline
from pstn.runtime.settings import NO_MODEL, TrapSettings
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from pstn.runtime.sources.clocks import Timekeeper
from pstn.runtime.sources.frame import Frame, at_most
from pstn.runtime.sources.plan import frames_as_given
from pstn.runtime.sources.timestamps import named_zone

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """The command's flags."""

    paths: tuple[Path, ...]
    camera: str | None
    settings: TrapSettings
    model: Path | None
    crops: bool
    backend: str
    precision: str | None
    form: str
    db: Path | None
    trap: str | None
    correct: bool
    save_frames: Path | None
    keep_frames: Path | None
    keep_frames_gb: float
    max_frames: int | None
    resolution: tuple[int, int] | None
    interval: float
    stall_seconds: float
    max_batch: int
    workspace_mb: int
    threads: int | None

    def bundle_path(self, needed_by: str) -> Path:
        """Give the bundle, for a flag that cannot do without one."""
        path = self.model or default_bundle_path(offers_none=False)
        if str(path) == NO_MODEL:
            raise PstnError(f"{needed_by} needs a model. Name a bundle with --model, in place of `none`.")
        return path

    def classifier(self, bundle: Path, backend: str, threads: int | None) -> Classifier:
        return Classifier(
            bundle,
            backend,
            self.precision,
            species=self.settings.species,
            max_batch=self.max_batch,
            workspace_mb=self.workspace_mb,
            threads=threads,
        )

    def pipeline(self, model: Path) -> Pipeline:
        settings = msgspec.structs.asdict(self.settings)
        del settings["exclude"]
        return Pipeline(
            model,
            db=self.db,
            trap=self.trap,
            save_frames=self.save_frames,
            backend=self.backend,
            precision=self.precision,
            max_batch=self.max_batch,
            workspace_mb=self.workspace_mb,
            threads=self.threads,
            **settings,
        )


def provision(job: Job) -> str:
    """Build and check the engine. `auto` means TensorRT here, so that a broken GPU is an error."""
    backend = "tensorrt" if job.backend == "auto" else job.backend
    bundle = job.bundle_path("--build-engine")
    choice = DetectorChoice.of(Bundle.open(bundle), job.settings.detector)
    with (
        job.classifier(bundle, backend, job.threads) as classifier,
        choice.open(backend, job.precision, job.workspace_mb, job.threads),
    ):
        return f"Ready: {classifier.backend} in {classifier.precision}"


def reidentify(job: Job) -> str:
    if job.db is None or not job.db.is_file():
        raise PstnError(f"There is no database {job.db}. Name the file that pstn-infer --db wrote.")
    with job.pipeline(job.bundle_path("--reidentify")) as pipeline:
        done = pipeline.reidentify()
    summary = f"Named {done.visits} visits again, and {done.changed} of them changed."
    if done.unreadable:
        raise PstnError(f"{summary} {done.unreadable} have damaged crops; copy the database again for those.")
    return summary if done.visits else "Every visit has its name from this model and species list already."


def run(job: Job) -> None:
    try:
        with ExitStack() as resources:
            unreadable = _deliver(*(_crops if job.crops else _frames)(job, resources), job.form)
    except Stopped:
        if job.camera is None:
            raise
        logger.info("Stopped.")  # A signal is how a camera's run ends.
        return
    except BrokenPipeError:
        if job.db or job.save_frames:
            discard_output()
            raise PstnError("The output's reader went away before the work was done. Run again without it.") from None
        raise
    if unreadable and job.camera is None:
        raise PstnError(f"{unreadable} of the inputs could not be read; each is named above. The rest are done.")


def _frames(job: Job, resources: ExitStack) -> tuple[Iterator[Record], Callable[[str], None]]:
    """The records of a trap's frames, and what prints them."""
    pipeline = resources.enter_context(job.pipeline(job.model or default_bundle_path()))
    pulse = pipeline._pulse
    resources.enter_context(notifying(pulse))
    if job.camera is None:
        records = pipeline.run(*job.paths, exclude=job.settings.exclude, max_frames=job.max_frames, correct=job.correct)
    else:
        names = "interval resolution stall_seconds keep_frames keep_frames_gb max_frames"
        records = pipeline.watch(job.camera, **{name: getattr(job, name) for name in names.split()})
    resources.enter_context(closing(records))
    if job.camera is None or job.db is None:
        return records, print_at_once
    return records, resources.enter_context(never_blocking(lambda lost: setattr(pulse.beat, "lost_lines", lost)))


def _crops(job: Job, resources: ExitStack) -> tuple[Iterator[Record], Callable[[str], None]]:
    """The records of images that each show one specimen, in the order given, and what prints them."""
    zone = named_zone(job.settings.timezone)
    if job.camera is None:
        frames = frames_as_given(
            job.paths, Timekeeper(zone, job.settings.time_from, job.settings.video_clock), job.settings.exclude
        )
    else:
        settings = CameraSettings(job.camera, job.resolution, job.interval, job.stall_seconds, zone)
        frames = resources.enter_context(closing(Camera(settings))).frames()
    threads = Threads.within(job.threads)
    classifier = resources.enter_context(job.classifier(job.bundle_path("--crops"), job.backend, threads.engine))

    def named() -> Iterator[Record]:
        # Reduced at once, so that a batch of large photos is never held whole.
        small = (_reduced(frame, classifier.input_size) for frame in at_most(frames, job.max_frames))
        depth = min(1, threads.helpers)
        # A camera decodes on a thread of its own, and a frame held ready would be stale.
        for batch in batched(small, 1) if job.camera else ahead(batched(small, classifier.crops_per_run), depth):
            names = iter(classifier.classify(frame.pixels for frame in batch if frame.pixels is not None))
            for frame in batch:
                found = [] if frame.pixels is None else [NamedDetection.of(WHOLE_FRAME, None, next(names))]
                if job.save_frames:
                    save_drawn(frame, found, job.save_frames)
                yield Record.of(frame, found, frame.faults)

    return named(), print_at_once


def _reduced(frame: Frame, size: int) -> Frame:
    """A smaller crop stays as it is, since its number of pixels counts toward its name."""
    if frame.pixels is None or max(frame.pixels.shape[:2]) <= size:
        return frame
    return replace(frame, pixels=fit_square(frame.pixels, size))


def _deliver(records: Iterable[Record], print_text: Callable[[str], None], form: str) -> int:
    """Print each record, warn of errors and of each fault as it begins, and return how many inputs were unreadable."""
    header, as_text = FORMATS[form]
    unreadable, health = 0, set[str]()
    for record in records:
        if record.error:
            unreadable += 1
            logger.warning("%s: %s", record.source, record.error)
        if began := sorted(set(record.health) - health):
            logger.warning("%s, frame %d: %s.", record.source, record.frame, ", ".join(began))
        health = set(record.health)
        print_text(header + as_text(record))
        header = ""
    if header:
        print_text(header)
    return unreadable
