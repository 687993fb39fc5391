"""Loads photos cropped to their specimens, with their outlines. What was found in a photo is kept in a folder."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.findings import Finding
from pstn.train.data.layouts import Photo
from pstn.train.data.photos import Photos, load_photos, with_known_classes
from pstn.train.model.network import Model
from pstn.train.specimens.finder import PHOTOS_TO_FIT, TokenLines, can_find_specimens, find_specimens, fit_lines


class SpecimenReader:
    """Loads photos as a model learns from them. Without `lines` it loads them whole, to be outlined by colour."""

    def __init__(self, model: Model, classes: Sequence[str], lines: TokenLines | None, folder: Path | None) -> None:
        self.model = model
        self.classes = classes
        self.lines = lines
        self.unreadable: set[str] = set()
        """The digests of the photos that could not be decoded."""
        self._folder = folder
        self._findings = _read_findings(folder) if folder else {}
        self._unsaved: dict[str, Finding] = {}

    @classmethod
    def of(cls, checkpoint: Checkpoint, photos: Sequence[Photo], folder: Path | None = None) -> SpecimenReader:
        """Make a reader for a trained model. If that has no lines, they are fitted on some of the photos."""
        lines = checkpoint.lines or lines_for(checkpoint.model, photos)
        return cls(checkpoint.model, checkpoint.classes, lines, folder)

    def load(self, photos: Sequence[Photo], *, may_be_empty: bool = False) -> Photos:
        """Decode the photos. One that is unreadable is named once, and left out."""
        untried = [photo for photo in with_known_classes(photos, self.classes) if photo.digest not in self.unreadable]
        find = self._find if self.lines else None
        loaded = load_photos(untried, self.classes, self.model.recipe.input_size, find, may_be_empty=may_be_empty)
        self.unreadable.update({photo.digest for photo in untried}.difference(loaded.digests))
        self._save()
        return loaded

    def lacks_specimen(self, photo: Photo) -> bool:
        """Say whether a photo was searched, and showed none."""
        return photo.digest in self._findings and not self._findings[photo.digest].masks

    def _find(self, digests: Sequence[str], images: Sequence[Pixels]) -> list[Finding]:
        assert self.lines is not None
        new = {digest: image for digest, image in zip(digests, images, strict=True) if digest not in self._findings}
        found = dict(zip(new, find_specimens(self.model, self.lines, list(new.values())), strict=True))
        self._findings |= found
        self._unsaved |= found
        return [self._findings[digest] for digest in digests]

    def _save(self) -> None:
        if self._folder and self._unsaved:
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing_file(self._folder / f"{uuid.uuid4().hex}.msgpack") as draft:
                draft.write_bytes(msgspec.msgpack.encode(self._unsaved))
        self._unsaved = {}


def lines_for(model: Model, photos: Sequence[Photo]) -> TokenLines | None:
    """Fit a model's lines on some of the photos, if its backbone can find specimens."""
    if not can_find_specimens(model):
        return None
    # The order of digests is as good as random.
    some = sorted(photos, key=lambda photo: photo.digest)[:PHOTOS_TO_FIT]
    loaded = load_photos(some, [photo.label for photo in some], model.recipe.input_size)
    return fit_lines(model, np.asarray(loaded.pixels))


def _read_findings(folder: Path) -> dict[str, Finding]:
    findings: dict[str, Finding] = {}
    for path in sorted(folder.glob("[0-9a-f]*.msgpack")):
        try:
            findings |= msgspec.msgpack.decode(path.read_bytes(), type=dict[str, Finding])
        except msgspec.DecodeError as error:
            raise PstnError(f"{path} is damaged ({error}). Delete it, and its photos are searched again.") from None
    return findings
