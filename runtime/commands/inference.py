"""Does the work of pstn-infer: opens the pipeline for its flags, and prints the records and warnings."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import msgspec

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.model_flag import optional_bundle_path, required_bundle_path
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.commands.infer_flags import InferFlags
from pstn.runtime.commands.shell import discard_output
from pstn.runtime.commands.systemd import notifying_systemd
from pstn.runtime.detection.base import WHOLE_FRAME
from pstn.runtime.detection.selection import DetectorChoice
from pstn.runtime.errors import PstnError, Stopped
from pstn.runtime.io.batching import ahead, batched
from pstn.runtime.io.images import fit_square
from pstn.runtime.io.threads import Threads
from pstn.runtime.output.drawing import save_drawn
from pstn.runtime.output.formats import FORMATS
from pstn.runtime.output.printing import nonblocking_output, print_and_flush
from pstn.runtime.output.records import NamedDetection, Record
from pstn.runtime.pipeline import Pipeline
from pstn.runtime.sources.camera.live import Camera, CameraSettings
from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.frame import Frame, at_most
from pstn.runtime.sources.plan import frames_as_given
from pstn.runtime.sources.timestamps import named_zone

logger = logging.getLogger(__name__)


def build_engine(flags: InferFlags) -> str:
    """Build and check the engine, and return the line to print.

    `--backend auto` means TensorRT here, so that a broken GPU is an error.
    """
    backend = "tensorrt" if flags.backend == "auto" else flags.backend
    bundle = required_bundle_path(flags.model, needed_by="--build-engine")
    detector = DetectorChoice.of(Bundle.open(bundle), flags.settings.detector)
    with (
        _open_classifier(flags, bundle, backend, flags.threads) as classifier,
        detector.open(backend, flags.precision, flags.workspace_mb, flags.threads),
    ):
        return f"Ready: {classifier.backend} in {classifier.precision}"


def reidentify(flags: InferFlags) -> str:
    """Name the database's visits again, and return the line to print."""
    if flags.db is None or not flags.db.is_file():
        raise PstnError(f"There is no database {flags.db}. Name the file that pstn-infer --db wrote.")
    bundle = required_bundle_path(flags.model, needed_by="--reidentify")
    with _open_pipeline(flags, bundle) as pipeline:
        done = pipeline.reidentify()
    summary = f"Named {done.visits} visits again, and {done.changed} of them changed."
    if done.unreadable:
        raise PstnError(f"{summary} {done.unreadable} have damaged crops; copy the database again for those.")
    if not done.visits:
        return "Every visit has its name from this model and species list already."
    return summary


def run(flags: InferFlags) -> None:
    """Print a record for each image or frame of the paths, or of the camera."""
    with ExitStack() as resources:
        try:
            unreadable = _run_on_crops(flags, resources) if flags.crops else _run_on_frames(flags, resources)
        except Stopped:
            if flags.camera is None:
                raise
            # A signal is how a camera's run ends. Once `resources` are closed, a full pipe would block this line.
            logger.info("Stopped.")
            return
        except BrokenPipeError:
            if flags.db or flags.save_frames:
                discard_output()
                raise PstnError(
                    "The output's reader went away before the work was done. Run again without it."
                ) from None
            raise
    if unreadable and flags.camera is None:
        raise PstnError(f"{unreadable} of the inputs could not be read; each is named above. The rest are done.")


def _run_on_frames(flags: InferFlags, resources: ExitStack) -> int:
    """Run a trap's frames through the pipeline. Return how many inputs were unreadable."""
    pipeline = resources.enter_context(_open_pipeline(flags, optional_bundle_path(flags.model)))
    pulse = pipeline.pulse
    resources.enter_context(notifying_systemd(pulse))
    if flags.camera is None:
        records = pipeline.run(
            *flags.paths, exclude=flags.settings.exclude, max_frames=flags.max_frames, correct=flags.correct
        )
    else:
        records = pipeline.watch(
            flags.camera,
            interval=flags.interval,
            resolution=flags.resolution,
            stall_seconds=flags.stall_seconds,
            keep_frames=flags.keep_frames,
            keep_frames_gb=flags.keep_frames_gb,
            max_frames=flags.max_frames,
        )
    resources.enter_context(closing(records))

    def note_lost_lines(count: int) -> None:
        pulse.beat.lost_lines = count

    print_text: Callable[[str], None] = print_and_flush
    if flags.camera is not None and flags.db is not None:
        # The database has every record, so a reader of stdout that stalls must not stop the recording.
        print_text = resources.enter_context(nonblocking_output(note_lost_lines))
    return _print_records(records, flags.output_format, print_text)


def _run_on_crops(flags: InferFlags, resources: ExitStack) -> int:
    """Classify images that each show one specimen, in the order given. Return how many inputs were unreadable."""
    settings = flags.settings
    zone = named_zone(settings.timezone)
    if flags.camera is None:
        timekeeper = TimeResolver(zone, settings.time_from, settings.video_clock)
        frames = frames_as_given(flags.paths, timekeeper, settings.exclude)
    else:
        camera = Camera(CameraSettings(flags.camera, flags.resolution, flags.interval, flags.stall_seconds, zone))
        frames = resources.enter_context(closing(camera)).frames()
    threads = Threads.within(flags.threads)
    bundle = required_bundle_path(flags.model, needed_by="--crops")
    classifier = resources.enter_context(_open_classifier(flags, bundle, flags.backend, threads.engine))

    # Each is shrunk at once, so that a batch of large photos is never held whole.
    crops = (_shrink(frame, classifier.input_size) for frame in at_most(frames, flags.max_frames))
    if flags.camera:  # A camera decodes on a thread of its own, and a frame held ready would be stale.
        batches = batched(crops, 1)
    else:
        batches = ahead(batched(crops, classifier.crops_per_run), min(1, threads.helpers))
    records = _classify_crops(batches, classifier, flags.save_frames)
    return _print_records(records, flags.output_format, print_and_flush)


def _classify_crops(
    batches: Iterable[list[Frame]], classifier: Classifier, save_frames: Path | None
) -> Iterator[Record]:
    for batch in batches:
        predictions = iter(classifier.classify(frame.pixels for frame in batch if frame.pixels is not None))
        for frame in batch:
            detections = []
            if frame.pixels is not None:
                detections.append(NamedDetection.of(WHOLE_FRAME, visit=None, name=next(predictions)))
            if save_frames:
                save_drawn(frame, detections, save_frames)
            yield Record.of(frame, detections, frame.faults)


def _shrink(frame: Frame, size: int) -> Frame:
    """Fit a crop into the model's input. A smaller one stays as it is, since its size counts toward its name."""
    if frame.pixels is None or max(frame.pixels.shape[:2]) <= size:
        return frame
    return replace(frame, pixels=fit_square(frame.pixels, size))


def _print_records(records: Iterable[Record], format_name: str, print_text: Callable[[str], None]) -> int:
    """Print each record, warn of errors and of each fault as it begins, and return how many inputs were unreadable."""
    output_format = FORMATS[format_name]
    unprinted_header = output_format.header
    unreadable = 0
    last_faults: set[str] = set()
    for record in records:
        if record.error:
            unreadable += 1
            logger.warning("%s: %s", record.source, record.error)
        faults = set(record.health)
        if new_faults := faults - last_faults:
            logger.warning("%s, frame %d: %s.", record.source, record.frame, ", ".join(sorted(new_faults)))
        last_faults = faults
        print_text(unprinted_header + output_format.render(record))
        unprinted_header = ""
    if unprinted_header:
        print_text(unprinted_header)
    return unreadable


def _open_classifier(flags: InferFlags, bundle: Path, backend: str, threads: int | None) -> Classifier:
    return Classifier(
        bundle,
        backend,
        flags.precision,
        species=flags.settings.species,
        max_batch=flags.max_batch,
        workspace_mb=flags.workspace_mb,
        threads=threads,
    )


def _open_pipeline(flags: InferFlags, bundle: Path | None) -> Pipeline:
    settings = msgspec.structs.asdict(flags.settings)
    del settings["exclude"]  # It is an argument of `Pipeline.run`.
    return Pipeline(
        bundle,
        db=flags.db,
        trap=flags.trap,
        save_frames=flags.save_frames,
        backend=flags.backend,
        precision=flags.precision,
        max_batch=flags.max_batch,
        workspace_mb=flags.workspace_mb,
        threads=flags.threads,
        **settings,
    )
