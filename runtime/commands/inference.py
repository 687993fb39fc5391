"""One run of pstn-infer: source, classifier, database and output put together."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

from pstn.runtime.bundle.bundle import Bundle, default_bundle_path
from pstn.runtime.classification.classifier import Classifier, read_crops
from pstn.runtime.classification.naming import Namer
from pstn.runtime.classification.species import read_species
from pstn.runtime.detection.base import WHOLE_FRAME, Box
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.runtime.errors import PstnError, Stopped
from pstn.runtime.io.batching import batched, one_ahead
from pstn.runtime.io.files import discard_output
from pstn.runtime.io.images import fit_square
from pstn.runtime.output.drawing import save_drawn
from pstn.runtime.output.records import FORMATS, Record, Sighting, printable
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.paths import read_paths
from pstn.runtime.sources.timestamps import Timekeeper, named_zone
from pstn.runtime.store.database import Setup, open_for_run
from pstn.runtime.store.writing import Store
from pstn.runtime.watch import UNTIMED_INTERVAL, Memory, Observation, observe

logger = logging.getLogger(__name__)

_SMALLEST_USUAL_FRAME = 600


@dataclass(frozen=True)
class Job:
    """The command's flags."""

    paths: tuple[Path, ...]
    camera: str | None
    model: Path | None
    crops: bool
    backend: str
    precision: str | None
    form: str
    db: Path | None
    timezone: str | None
    time_from: str
    species: Path | None
    region: tuple[float, float, float, float]
    min_size: float
    save_frames: Path | None
    max_frames: int | None
    resolution: tuple[int, int] | None
    interval: float
    stall_seconds: float
    max_batch: int
    workspace_mb: int

    def bundle(self) -> Bundle:
        return Bundle.open(self.model or default_bundle_path())

    def classifier(self, bundle: Bundle, backend: str) -> Classifier:
        return Classifier(
            bundle.path, backend, self.precision, max_batch=self.max_batch, workspace_mb=self.workspace_mb
        )


def provision(job: Job) -> str:
    """Opening a classifier builds and checks its engine. A node being provisioned must not settle for its CPU."""
    with job.classifier(job.bundle(), "tensorrt" if job.backend == "auto" else job.backend) as classifier:
        return f"Ready: {classifier.backend} in {classifier.precision}"


def run(job: Job) -> None:
    try:
        with ExitStack() as resources:
            unreadable = _deliver(_observations(job, resources), job)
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


def _observations(job: Job, resources: ExitStack) -> Iterator[Observation]:
    """Opens all that may fail quickly before the classifier, whose engine may take minutes to build."""
    bundle, zone = job.bundle(), named_zone(job.timezone)
    species = read_species(job.species, bundle.manifest.classes) if job.species else None
    camera = store = None
    if job.camera is not None:
        settings = CameraSettings(job.camera, job.resolution, job.interval, job.stall_seconds, zone)
        camera = resources.enter_context(closing(Camera(settings)))
    if job.db:
        store = Store(resources.enter_context(open_for_run(job.db, _setup(job, bundle, species, zone))))
    classifier = resources.enter_context(job.classifier(bundle, job.backend))
    if not job.timezone and not job.crops:
        logger.info("Time zone: %s, which is this machine's. Pass --timezone if the trap's is another.", zone.key)
    times = Timekeeper(zone, prefer_name=job.time_from == "filename")
    frames = camera.frames() if camera else read_paths(job.paths, times, store.known_frames() if store else None)
    frames, namer = _at_most(frames, job.max_frames), Namer(bundle, species)
    if job.crops:
        return _name_crops(frames, namer, classifier, live=camera is not None)
    return _watch(
        frames, namer, classifier, SheetDetector(Box(*job.region), job.min_size), store, live=camera is not None
    )


def _name_crops(frames: Iterable[Frame], namer: Namer, classifier: Classifier, *, live: bool) -> Iterator[Observation]:
    # Reduced at once, so that a batch of large photos is never held whole.
    small = (f if f.pixels is None else replace(f, pixels=fit_square(f.pixels, classifier.input_size)) for f in frames)
    # A camera decodes on a thread of its own, and a frame held ready would be stale.
    for batch in batched(small, 1) if live else one_ahead(batched(small, classifier.max_batch)):
        readings = read_crops(classifier, namer, (frame.pixels for frame in batch if frame.pixels is not None))
        for frame in batch:
            sightings = () if frame.pixels is None else (Sighting(WHOLE_FRAME, namer.name(next(readings))),)
            yield Observation(frame, sightings=sightings)


def _watch(
    frames: Iterable[Frame],
    namer: Namer,
    classifier: Classifier,
    detector: SheetDetector,
    store: Store | None,
    *,
    live: bool,
) -> Iterator[Observation]:
    memory = store.memory() if store else Memory()
    for frame in frames if live else one_ahead(frames):
        seen = observe(frame, [] if frame.pixels is None else detector.detect(frame.pixels), memory, classifier, namer)
        if store:
            store.add(seen, memory)
        yield seen


def _deliver(observations: Iterable[Observation], job: Job) -> int:
    """Print each record, and return how many inputs were unreadable."""
    header, as_text = FORMATS[job.form]
    unreadable, health = 0, set[str]()
    told_untimed = told_small = job.crops
    sys.stdout.write(header)
    for seen in observations:
        frame = seen.frame
        if frame.error:
            unreadable += 1
            logger.warning("%s: %s", frame.source, frame.error)
        elif not frame.time and not told_untimed:
            told_untimed = True
            logger.warning(
                "%s has no time, in it or in its name. Such stills are taken to be %g s apart, and belong to no night.",
                *(frame.source, UNTIMED_INTERVAL),
            )
        if not told_small and frame.pixels is not None and max(frame.pixels.shape) < _SMALLEST_USUAL_FRAME:
            told_small = True
            logger.warning("%s is small for a trap frame. If each image is one specimen, pass --crops.", frame.source)
        if began := sorted(set(seen.health) - health):
            logger.warning("%s, frame %d: %s.", frame.source, frame.index, ", ".join(began))
        health = set(seen.health)
        if job.save_frames:
            save_drawn(frame, seen.sightings, job.save_frames)
        record = Record(
            frame.source, frame.index, frame.time, frame.error, seen.sightings, frame.time_source, seen.health
        )
        sys.stdout.write(as_text(record))
        sys.stdout.flush()
    return unreadable


def _at_most(frames: Iterable[Frame], limit: int | None) -> Iterator[Frame]:
    """A camera's outage is a record, but no frame."""
    count = 0
    for frame in frames:
        yield frame
        count += frame.error is None or frame.kind != "camera"
        if count == limit:
            return


def _setup(job: Job, bundle: Bundle, species: tuple[str, ...] | None, zone: ZoneInfo) -> Setup:
    manifest, made = bundle.manifest, bundle.manifest.provenance
    model = f"{made.get('checkpoint_sha256')} S={manifest.samples} seed={manifest.seed}"
    name = f"{printable(bundle.path.resolve().name)} ({made.get('method')}, {made.get('backbone')})"
    flags = f"--region {','.join(map(str, job.region))} --min-size {job.min_size} --time-from {job.time_from}"
    return Setup(model, name, manifest.classes, species, zone.key, flags)
