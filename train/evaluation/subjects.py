"""A checkpoint or a bundle, as one thing to be scored."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pstn.runtime.bundle import SPLIT, Bundle
from pstn.runtime.classifier import Classifier
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, Split, held_out_photos
from pstn.train.evaluation.scoring import Answer
from pstn.train.model.eager import best_device


@dataclass(frozen=True)
class Subject:
    answer: Answer
    classes: tuple[str, ...]
    input_size: int
    split: Split
    backend: str
    precision: str

    def test_photos(self, data: Path, fold: int | None) -> Photos:
        held_out = held_out_photos(Collection.read(data), self.split, "test", fold)
        return load_photos(held_out, self.classes, self.input_size)


@contextmanager
def open_subject(path: Path, backend: str = "auto", precision: str | None = None) -> Iterator[Subject]:
    if path.is_dir():
        split = msgspec.json.decode(Bundle.open(path).verified(SPLIT).read_bytes(), type=Split)
        with Classifier(path, backend, precision) as opened:
            yield Subject(opened.outputs, opened.classes, opened.input_size, split, opened.backend, opened.precision)
    else:
        checkpoint = Checkpoint.load(path)
        size = checkpoint.model.to(best_device()).recipe.input_size
        yield Subject(checkpoint.eager(), checkpoint.classes, size, checkpoint.split, "pytorch", "fp32")
