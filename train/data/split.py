"""Which photos train, validate and test. A photo is known by its content, so a split survives renaming."""

from __future__ import annotations

import hashlib
import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import sha256_of
from pstn.train.data.layouts import Part, Photo, find_photos

logger = logging.getLogger(__name__)

TEST_SHARE = 0.2


class Split(msgspec.Struct, frozen=True):
    """Digests of photos, by part."""

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]
    fold: int | None = None


@dataclass(frozen=True)
class Collection:
    """The photos of a --data folder, by digest."""

    root: Path
    photos: dict[str, Photo]

    @classmethod
    def read(cls, root: Path) -> Collection:
        photos: dict[str, Photo] = {}
        for photo in find_photos(root):
            try:
                if not photo.path.stat().st_size:
                    logger.warning("%s is empty, and is left out.", photo.path)
                    continue
                digest = sha256_of(photo.path)[:16]
            except OSError as error:
                logger.warning("%s is left out: %s.", photo.path, error.strerror)
                continue
            if digest in photos:
                # Else one copy might train the model that the other tests.
                logger.warning("%s is a copy of %s, and is left out.", photo.path, photos[digest].path)
            else:
                photos[digest] = photo
        return cls(root, photos)

    def digest(self) -> str:
        return hashlib.sha256("".join(sorted(self.photos)).encode()).hexdigest()[:16]

    def select(self, digests: tuple[str, ...]) -> list[Photo]:
        return [self.photos[digest] for digest in digests if digest in self.photos]

    def given_parts(self, fold: int | None) -> tuple[dict[str, Part | None], int | None]:
        """The part that the layout gives each photo, and the test fold if the layout has folds."""
        folds = sorted({photo.fold for photo in self.photos.values() if photo.fold is not None})
        if not folds:
            if fold is not None:
                raise PstnError(f"{self.root} has no folds. Leave out --fold.")
            return {digest: photo.part for digest, photo in self.photos.items()}, None
        fold = fold or 0
        if fold not in folds:
            raise PstnError(f"{self.root} has no fold {fold}. Choose --fold from {folds}.")
        return {digest: "test" if p.fold == fold else "train" for digest, p in self.photos.items()}, fold


def make_split(collection: Collection, fold: int | None, validation_share: float, seed: int) -> Split:
    """Keep the parts that the layout gives, and draw the others class by class."""
    given, fold = collection.given_parts(fold)
    parts: dict[Part, list[str]] = {"train": [], "validation": [], "test": []}
    by_class = defaultdict(list)
    for digest, part in sorted(given.items()):
        if part in ("validation", "test"):
            parts[part].append(digest)
        else:
            by_class[collection.photos[digest].label].append(digest)
    shares: dict[Part, float] = {}
    if not parts["validation"]:
        shares["validation"] = validation_share
    if None in given.values():
        shares["test"] = TEST_SHARE
    random = np.random.default_rng(seed)
    for _, digests in sorted(by_class.items()):
        random.shuffle(digests)
        count = len(digests)
        for part, share in shares.items():
            # Every class keeps a photo to train on.
            for _ in range(min(max(1, round(share * count)), len(digests) - 1)):
                parts[part].append(digests.pop())
        parts["train"] += digests
    if len(by_class) < 2 or not parts["validation"]:
        raise PstnError(
            f"{collection.root} has {len(by_class)} classes and {len(parts['train'])} photos to train on. "
            "Give at least two classes, and at least two photos of one of them."
        )
    return Split(tuple(parts["train"]), tuple(parts["validation"]), tuple(parts["test"]), fold)


def held_out_photos(collection: Collection, split: Split, part: Part, fold: int | None = None) -> list[Photo]:
    """The validation or test photos that a folder has for a model that was trained with `split`."""
    if 2 * len(collection.select(split.train)) >= len(split.train):
        if fold is not None and fold != split.fold:
            held = "its own split" if split.fold is None else f"fold {split.fold}"
            raise PstnError(
                f"The model was trained on this data with {held} held out, so --fold {fold} would score "
                "photos that it has seen. Leave out --fold, or train with it."
            )
        stored: tuple[str, ...] = getattr(split, part)
        photos = collection.select(stored)
        if missing := len(stored) - len(photos):
            logger.warning("%d of the model's %d %s photos are gone or changed.", missing, len(stored), part)
        if added := len(collection.photos.keys() - {*split.train, *split.validation, *split.test}):
            logger.warning("%d photos are not in the model's split, and are not used. Train again for them.", added)
    else:
        given, _ = collection.given_parts(fold)
        unusable = {*split.train, *(split.validation if part == "test" else split.test)}
        in_part = [digest for digest in given if given[digest] == part]
        offered = in_part or [digest for digest in given if part == "test" or given[digest] != "test"]
        photos = collection.select(tuple(digest for digest in offered if digest not in unusable))
        logger.info("This is not the data that the model was trained on: using %d photos.", len(photos))
        if overlap := len(offered) - len(photos):
            logger.warning("%d photos have another role in the model's split, and are left out.", overlap)
    if not photos:
        raise PstnError(f"{collection.root} has no {part} photos for this model. Pass --data a folder with some.")
    return photos
