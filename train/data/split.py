"""Which photos train, validate and test. A photo is known by its content, so a split survives renaming."""

from __future__ import annotations

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import sha256_of
from pstn.train.data.layouts import Part, Photo, find_photos

logger = logging.getLogger(__name__)

_DIGITS = 16

TEST_SHARE = 0.2


def photo_digest(content: bytes) -> str:
    """Name a photo as a split does."""
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


class Split(msgspec.Struct, frozen=True):
    """Digests of photos, by part."""

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]
    fold: int | None = None
    labels: dict[str, str] = {}
    """Each photo's class when the split was made. Format 1 did not store it."""
    taught_visits: tuple[str, ...] = ()
    """The uids of those that pstn-teach has learned from."""
    calibrated: tuple[str, ...] = ()
    """Photos of another folder on which pstn-calibrate has fitted."""


@dataclass(frozen=True)
class Collection:
    """The photos of a --data folder, by digest."""

    root: Path
    photos: dict[str, Photo]
    unreadable: int = 0
    """The files that were empty, or could not be opened."""

    @classmethod
    def read(cls, root: Path) -> Collection:
        photos: dict[str, Photo] = {}
        disputed, unreadable = set(), 0
        for photo in find_photos(root):
            try:
                if not photo.path.stat().st_size:
                    logger.warning("%s is empty, and is left out.", photo.path)
                    unreadable += 1
                    continue
                digest = sha256_of(photo.path)[:_DIGITS]
            except OSError as error:
                logger.warning("%s is left out: %s.", photo.path, error.strerror)
                unreadable += 1
                continue
            photo = replace(photo, digest=digest)
            first = photos.setdefault(digest, photo)
            if first.label != photo.label:
                logger.warning(
                    "One photo is filed as both %s (%s) and %s (%s), and is left out. Delete the wrong one.",
                    *(first.label, first.path, photo.label, photo.path),
                )
                disputed.add(digest)
            elif first is not photo:
                # Else one copy might train the model that the other tests.
                logger.warning("%s is a copy of %s, and is left out.", photo.path, first.path)
        return cls(root, {digest: photo for digest, photo in photos.items() if digest not in disputed}, unreadable)

    def digest(self, *, labelled: bool = False) -> str:
        """Hash the photos, and with `labelled` the class of each too."""
        entries = (f"{key} {photo.label}\n" if labelled else key for key, photo in self.photos.items())
        return hashlib.sha256("".join(sorted(entries)).encode()).hexdigest()[:16]

    def describe_moved(self, split: Split) -> str | None:
        """Say which photos are in another class than when the split was made, if any are."""
        moved = [key for key, photo in self.photos.items() if split.labels.get(key, photo.label) != photo.label]
        if not moved:
            return None
        path, before = self.photos[moved[0]].path, split.labels[moved[0]]
        return f"{len(moved)} photos have changed class, such as {path} from {before}"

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
    """Keep the parts that the layout gives. Elsewhere a photo's part depends on that photo and the seed alone.

    Only few photos make for exceptions: every class keeps one to train on, and no part stays empty.
    """
    given, fold = collection.given_parts(fold)
    labels = {digest: photo.label for digest, photo in collection.photos.items()}
    shares: dict[Part, float] = {"test": TEST_SHARE} if None in given.values() else {}
    if "validation" not in given.values():
        shares["validation"] = validation_share
    places = {digest: _place(digest, seed) for digest, part in given.items() if part not in ("validation", "test")}
    parts = given | {digest: _part_at(place, shares) for digest, place in places.items()}
    in_order = sorted(places, key=places.__getitem__)
    last_of_class = {labels[digest]: digest for digest in in_order}
    parts.update(dict.fromkeys(last_of_class.values(), "train"))
    spare = [digest for digest in in_order if digest != last_of_class[labels[digest]]]
    for part in reversed(shares):
        if part not in parts.values():
            free = [digest for digest in spare if parts[digest] == "train"]
            # Training needs a validation photo, and can do without a test photo.
            parts.update(dict.fromkeys((free or spare if part == "validation" else free)[:1], part))
    by_class = sorted(parts, key=lambda digest: (labels[digest], digest))
    train, validation, test = (
        tuple(digest for digest in by_class if parts[digest] == part) for part in ("train", "validation", "test")
    )
    if len(last_of_class) < 2 or not validation:
        raise PstnError(
            f"{collection.root} has {len(last_of_class)} classes and {len(train)} photos to train on. "
            "Give at least two classes, and at least two photos of one of them."
        )
    return Split(train, validation, test, fold, dict(sorted(labels.items())))


def not_for_testing(collection: Collection, fold: int | None, seed: int) -> list[Photo]:
    """List the photos that a classifier with this fold and seed is not tested on."""
    given, _ = collection.given_parts(fold)
    parts = {digest: part or _part_at(_place(digest, seed), {"test": TEST_SHARE}) for digest, part in given.items()}
    return [collection.photos[digest] for digest, part in parts.items() if part != "test"]


def _place(digest: str, seed: int) -> float:
    """Return a number from 0 to 1 that is as good as random."""
    return int.from_bytes(hashlib.sha256(f"{seed} {digest}".encode()).digest()[:6], "big") / 2**48


def _part_at(place: float, shares: dict[Part, float]) -> Part:
    for part, share in shares.items():
        if place < share:
            return part
        place -= share
    return "train"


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
        if moved := collection.describe_moved(split):
            logger.warning("Since the model was trained, %s. Train again, so that it learns from that.", moved)
        if added := len(collection.photos.keys() - {*split.train, *split.validation, *split.test}):
            logger.warning("%d photos are not in the model's split, and are not used. Train again for them.", added)
    else:
        given, _ = collection.given_parts(fold)
        unusable = {*split.train, *((*split.validation, *split.calibrated) if part == "test" else split.test)}
        in_part = [digest for digest in given if given[digest] == part]
        offered = in_part or [digest for digest in given if part == "test" or given[digest] != "test"]
        photos = collection.select(tuple(digest for digest in offered if digest not in unusable))
        logger.info("This is not the data that the model was trained on: using %d photos.", len(photos))
        if overlap := len(offered) - len(photos):
            logger.warning("%d photos have another role in the model's split, and are left out.", overlap)
    if not photos:
        raise PstnError(f"{collection.root} has no {part} photos for this model. Pass --data a folder with some.")
    return photos
