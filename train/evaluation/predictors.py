"""Opens a checkpoint or a bundle for scoring, behind one interface."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pstn.runtime.bench.measuring import Timed
from pstn.runtime.bundle.bundle import SPLIT, Bundle
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.naming import Namer
from pstn.runtime.settings import CPU_BACKENDS
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, Split, held_out_photos
from pstn.train.device import best_device
from pstn.train.evaluation.scoring import Answer, with_feature_scores


@dataclass(frozen=True)
class Predictor:
    """A checkpoint or a bundle, with what scoring needs to know of it."""

    answer: Answer
    classes: tuple[str, ...]
    input_size: int
    split: Split
    backend: str
    precision: str
    is_calibrated: bool
    taxonomy: tuple[Lineage, ...]
    namer: Namer

    def test_photos(self, collection: Collection, fold: int | None) -> Photos:
        """Load the collection's test photos of the classes that the model has."""
        classes = set(self.classes)
        known = {digest: photo for digest, photo in collection.photos.items() if photo.label in classes}
        held_out = held_out_photos(replace(collection, photos=known), self.split, "test", fold)
        return load_photos(held_out, self.classes, self.input_size)


def bundle_split(bundle: Bundle) -> Split:
    """Read the split that a bundle's model was trained with."""
    return msgspec.json.decode(bundle.verified(SPLIT).read_bytes(), type=Split)


def precision_for_parity(path: Path, backend: str) -> str:
    """Give a GPU's default precision, or else FP32. A CPU's default is proven by its top-1, and not by its gaps."""
    with Classifier(path, backend) as opened:
        if opened.backend in CPU_BACKENDS and "fp32" in Bundle.open(path).precisions:
            return "fp32"
        return opened.precision


@contextmanager
def open_predictor(path: Path, backend: str = "auto", precision: str | None = None) -> Iterator[Predictor]:
    """Open a bundle, which is a folder, or a checkpoint, which runs in PyTorch whatever the backend."""
    if path.is_dir():
        bundle = Bundle.open(path)
        split = bundle_split(bundle)
        calibration = bundle.manifest.calibration
        with Classifier(path, backend, precision) as opened:
            yield Predictor(
                answer=with_feature_scores(opened.outputs, bundle.centres(), bundle.outliers()),
                classes=opened.classes,
                input_size=opened.input_size,
                split=split,
                backend=opened.backend,
                precision=opened.precision,
                is_calibrated=not calibration.is_missing,
                taxonomy=bundle.taxonomy,
                namer=Namer(opened.classes, bundle.taxonomy, calibration),
            )
    else:
        checkpoint = Checkpoint.load(path)
        checkpoint.model.to(best_device())
        yield Predictor(
            answer=with_feature_scores(checkpoint.eager(), checkpoint.centres, checkpoint.outliers),
            classes=checkpoint.classes,
            input_size=checkpoint.model.recipe.input_size,
            split=checkpoint.split,
            backend="pytorch",
            precision="fp32",
            is_calibrated=not checkpoint.calibration.is_missing,
            taxonomy=checkpoint.taxonomy,
            namer=Namer(checkpoint.classes, checkpoint.taxonomy, checkpoint.calibration),
        )


@contextmanager
def timed_checkpoint(path: Path, max_batch: int) -> Iterator[Timed]:
    """Open a checkpoint for pstn-bench."""
    checkpoint = Checkpoint.load(path)
    checkpoint.model.to(best_device())
    yield Timed("pytorch", "fp32", checkpoint.eager(), checkpoint.images, max_batch)
