"""From frames to records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from pstn.runtime.classifier import Classifier
from pstn.runtime.detection.base import WHOLE_FRAME, Detector
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.images import fit_square
from pstn.runtime.records import Record, Sighting
from pstn.runtime.sources.frame import Frame


def shrunk(frames: Iterable[Frame], size: int) -> Iterator[Frame]:
    """Crops at the model's size, so that a batch of large photos is never held whole."""
    for frame in frames:
        yield frame if frame.pixels is None else replace(frame, pixels=fit_square(frame.pixels, size))


def name_crops(batches: Iterable[list[Frame]], classifier: Classifier) -> Iterator[Record]:
    """Each image is one specimen."""
    for batch in batches:
        predictions = iter(classifier.classify(frame.pixels for frame in batch if frame.pixels is not None))
        for frame in batch:
            sightings = () if frame.pixels is None else (Sighting(WHOLE_FRAME, next(predictions)),)
            yield Record(frame.source, frame.index, frame.time, frame.error, sightings)


def name_insects(frames: Iterable[Frame], detector: Detector, classifier: Classifier) -> Iterator[Record]:
    for frame in frames:
        sightings: tuple[Sighting, ...] = ()
        if frame.pixels is not None:
            boxes = [detection.box for detection in detector.detect(frame.pixels)]
            predictions = classifier.classify([cut_crop(frame.pixels, box) for box in boxes])
            sightings = tuple(map(Sighting, boxes, predictions))
        yield Record(frame.source, frame.index, frame.time, frame.error, sightings)
