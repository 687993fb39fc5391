"""One run of pstn-infer: a source and a classifier put together, and the records printed."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from pstn.runtime.batching import batched, one_ahead
from pstn.runtime.bundle import Bundle, default_bundle_path
from pstn.runtime.classifier import Classifier
from pstn.runtime.detection.sheet import SheetDetector
from pstn.runtime.errors import PstnError, Stopped
from pstn.runtime.naming import name_crops, name_insects, shrunk
from pstn.runtime.records import FORMATS, Record
from pstn.runtime.sources.camera import Camera, CameraSettings
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.paths import read_paths

logger = logging.getLogger(__name__)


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
    max_frames: int | None
    resolution: tuple[int, int] | None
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
        unreadable = _run(job)
    except Stopped:
        if job.camera is None:
            raise
        logger.info("Stopped.")  # A signal is how a camera's run ends.
        return
    if unreadable and job.camera is None:
        raise PstnError(f"{unreadable} of the inputs could not be read; each is named above. The rest are done.")


def _run(job: Job) -> int:
    bundle = job.bundle()
    with ExitStack() as stack:
        # The camera comes first, so that a missing one is not found after minutes of building an engine.
        if job.camera is None:
            frames = read_paths(job.paths)
        else:
            frames = stack.enter_context(closing(Camera(CameraSettings(job.camera, job.resolution)))).frames()
        classifier = stack.enter_context(job.classifier(bundle, job.backend))
        return _print(_records(job, _at_most(frames, job.max_frames), classifier), job.form)


def _records(job: Job, frames: Iterable[Frame], classifier: Classifier) -> Iterator[Record]:
    # A camera decodes on a thread of its own, and a frame held ready would be stale.
    live = job.camera is not None
    if not job.crops:
        return name_insects(frames if live else one_ahead(frames), SheetDetector(), classifier)
    batches = batched(shrunk(frames, classifier.input_size), 1 if live else classifier.max_batch)
    return name_crops(batches if live else one_ahead(batches), classifier)


def _at_most(frames: Iterable[Frame], limit: int | None) -> Iterator[Frame]:
    readable = 0
    for frame in frames:
        yield frame
        readable += frame.error is None
        if readable == limit:
            return


def _print(records: Iterable[Record], form: str) -> int:
    header, as_text = FORMATS[form]
    unreadable = 0
    sys.stdout.write(header)
    for record in records:
        if record.error:
            unreadable += 1
            logger.warning("%s: %s", record.source, record.error)
        sys.stdout.write(as_text(record))
        sys.stdout.flush()
    return unreadable
