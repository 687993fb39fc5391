"""Which photos train, validate and test. A photo is known by its content, so a split survives renaming."""

from __future__ import annotations

import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path, sha256_of
from pstn.runtime.names.checklist import Checklist
from pstn.train.data.class_names import with_joined_classes, with_model_classes
from pstn.train.data.layouts import Part, Photo, find_photos
from pstn.train.data.photo_table import TAXONOMY_TABLE, read_origins, with_origins

logger = logging.getLogger(__name__)

_DIGEST_LENGTH = 16

TEST_SHARE = 0.2
MOST_TESTED = 10_000
MOST_VALIDATED = 1000
"""Roughly how many photos are held out at most. More would not change a score, and are better learned from."""


def photo_digest(content: bytes) -> str:
    """Return the digest by which a split knows a photo, from its file's content."""
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


class Split(msgspec.Struct, frozen=True):
    """The digests of the photos that train, validate and test a model."""

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]
    fold: int | None = None
    labels: dict[str, str] = {}
    """Each photo's class when the split was made. Format 1 did not store it."""
    taught_visits: tuple[str, ...] = ()
    """The uids of the visits that pstn-teach has learned from."""
    calibrated: tuple[str, ...] = ()
    """Photos of another folder on which pstn-calibrate has fitted."""


@dataclass(frozen=True)
class Collection:
    """The photos of the --data folders, by digest."""

    root: Path
    photos: dict[str, Photo]
    unreadable: int = 0
    """How many files were empty, or could not be opened."""
    other_roots: tuple[Path, ...] = ()
    taxonomies: tuple[Checklist, ...] = ()
    """The tables that pstn-photos left in the folders."""

    @classmethod
    def read(
        cls,
        *roots: Path,
        table: Checklist | None = None,
        classes: Sequence[str] = (),
        split: Split | None = None,
    ) -> Collection:
        """Read folders as one. `table` gives synonyms; a model's `classes` and `split` give its own labels."""
        by_real_path = {real_path(root): root for root in roots}  # A folder that is given twice counts once.
        roots = tuple(by_real_path.values())
        found: list[Photo] = []
        taxonomies = []
        for source, root in enumerate(roots):
            own = [replace(photo, source=source) for photo in find_photos(root)]
            origins = read_origins(root)
            if origins is not None:
                own = with_origins(own, origins, root)
                if (root / TAXONOMY_TABLE).is_file():
                    taxonomies.append(Checklist.read(root / TAXONOMY_TABLE))
            found += own
        readable = _with_digests(found)
        if classes:
            labelled = with_model_classes(readable, classes, split.labels if split else {})
        else:
            labelled = with_joined_classes(readable, [table, *taxonomies] if table else taxonomies)
        return cls(
            root=roots[0],
            photos=_without_copies(labelled),
            unreadable=len(found) - len(readable),
            other_roots=roots[1:],
            taxonomies=tuple(taxonomies),
        )

    @property
    def roots(self) -> tuple[Path, ...]:
        return (self.root, *self.other_roots)

    @property
    def name(self) -> str:
        """The folders, as messages name them."""
        return " with ".join(map(str, self.roots))

    def groups(self) -> dict[str, str]:
        """Give the group of each photo that has one."""
        return {digest: photo.group for digest, photo in self.photos.items() if photo.group}

    def digest(self, *, labelled: bool = False) -> str:
        """Hash the photos, and with `labelled` the class of each too."""
        entries = (f"{key} {photo.label}\n" if labelled else key for key, photo in self.photos.items())
        return hashlib.sha256("".join(sorted(entries)).encode()).hexdigest()[:_DIGEST_LENGTH]

    def describe_moved(self, split: Split) -> str | None:
        """Say which photos are in another class than when the split was made, if any are."""
        moved = [key for key, photo in self.photos.items() if split.labels.get(key, photo.label) != photo.label]
        if not moved:
            return None
        path = self.photos[moved[0]].path
        before = split.labels[moved[0]]
        return f"{len(moved)} photos have changed class, such as {path} from {before}"

    def select(self, digests: tuple[str, ...]) -> list[Photo]:
        """Return those of the photos with these digests that are here, in that order."""
        return [self.photos[digest] for digest in digests if digest in self.photos]

    def given_parts(self, fold: int | None) -> tuple[dict[str, Part | None], int | None]:
        """Return the part that the layout gives each photo, and the test fold if the layout has folds."""
        folds = sorted({photo.fold for photo in self.photos.values() if photo.fold is not None})
        if not folds:
            if fold is not None:
                raise PstnError(f"{self.name} has no folds. Leave out --fold.")
            return {digest: photo.part for digest, photo in self.photos.items()}, None
        fold = fold or 0
        if fold not in folds:
            raise PstnError(f"{self.name} has no fold {fold}. Choose --fold from {folds}.")
        by_fold: dict[int | None, Part] = {one: "test" if one == fold else "train" for one in folds}
        return {digest: by_fold.get(photo.fold, photo.part) for digest, photo in self.photos.items()}, fold


def _with_digests(photos: list[Photo]) -> list[Photo]:
    """Set each photo's digest. A file that is empty or cannot be opened is left out, with a warning."""
    readable = []
    for photo in photos:
        try:
            if photo.path.stat().st_size:
                readable.append(replace(photo, digest=sha256_of(photo.path)[:_DIGEST_LENGTH]))
            else:
                logger.warning("%s is empty, and is left out.", photo.path)
        except OSError as error:
            logger.warning("%s is left out: %s.", photo.path, error.strerror)
    return readable


def _without_copies(found: list[Photo]) -> dict[str, Photo]:
    """Return the photos by digest. Of copies the first is kept, or none if they are in different classes."""
    photos: dict[str, Photo] = {}
    disputed = set()
    for photo in found:
        first = photos.setdefault(photo.digest, photo)
        if first.label != photo.label:
            logger.warning(
                "One photo is filed as both %s (%s) and %s (%s), and is left out. Delete the wrong one.",
                first.label,
                first.path,
                photo.label,
                photo.path,
            )
            disputed.add(photo.digest)
        elif first is not photo:
            # Else one copy might train the model that the other tests.
            logger.warning("%s is a copy of %s, and is left out.", photo.path, first.path)
    return {digest: photo for digest, photo in photos.items() if digest not in disputed}


def make_split(collection: Collection, fold: int | None, validation_share: float, seed: int) -> Split:
    """Split a collection. Where the layout gives a photo no part, that depends on its group and the seed alone.

    A photo without a group is a group of its own.
    Only few groups make for exceptions: every class keeps one to train on, and no part stays empty.
    """
    given, fold = collection.given_parts(fold)
    labels = {digest: photo.label for digest, photo in collection.photos.items()}
    # The photos whose parts are drawn.
    group_of = {}
    for digest, photo in collection.photos.items():
        if given[digest] not in ("validation", "test"):
            group_of[digest] = photo.group or digest
    shares = _shares_by_group(collection, given, group_of, validation_share)
    positions = {group: _random_position(group, seed) for group in shares}
    drawn = {group: _part_at_position(position, shares[group]) for group, position in positions.items()}

    # Each class's last group trains, whatever was drawn for it.
    in_order = sorted(group_of, key=lambda digest: positions[group_of[digest]])
    last_of_class = {labels[digest]: group_of[digest] for digest in in_order}
    for group in last_of_class.values():
        drawn[group] = "train"

    spare = sorted(positions.keys() - last_of_class.values(), key=lambda group: positions[group])
    held_out_parts: tuple[Part, ...] = ("validation", "test")
    for part in held_out_parts:
        if part not in given.values() and part not in drawn.values():
            _fill_empty_part(part, drawn, [group for group in spare if part in shares[group]])

    parts = given | {digest: drawn[group] for digest, group in group_of.items()}
    by_class = sorted(parts, key=lambda digest: (labels[digest], digest))

    def digests_in(part: Part) -> tuple[str, ...]:
        return tuple(digest for digest in by_class if parts[digest] == part)

    split = Split(
        train=digests_in("train"),
        validation=digests_in("validation"),
        test=digests_in("test"),
        fold=fold,
        labels=dict(sorted(labels.items())),
    )
    if len(last_of_class) < 2 or not split.validation:
        remedy = "Give at least two classes, and at least two photos of one of them."
        if collection.groups():
            remedy += " One observer's photos of one day are never parted, so give photos of more days."
        raise PstnError(
            f"{collection.name} has {len(last_of_class)} classes and {len(split.train)} photos to train on. {remedy}"
        )
    _warn_of_parted_groups(collection, parts)
    return split


def _fill_empty_part(part: Part, drawn: dict[str, Part], allowed: list[str]) -> None:
    """Move the first of the allowed groups that trains into `part`."""
    candidates = [group for group in allowed if drawn[group] == "train"]
    # Training needs a validation photo, and can do without a test photo.
    if not candidates and part == "validation":
        candidates = allowed
    if candidates:
        drawn[candidates[0]] = part


def _shares_by_group(
    collection: Collection, given: Mapping[str, Part | None], group_of: Mapping[str, str], validation_share: float
) -> dict[str, dict[Part, float]]:
    """Return each group's chance of each held-out part. A part that its photos' folders settle is left out."""
    with_validation = {collection.photos[digest].source for digest, part in given.items() if part == "validation"}
    shares: dict[str, dict[Part, float]] = {}
    test_share = min(TEST_SHARE, MOST_TESTED / len(collection.photos))
    validation_share = min(validation_share, MOST_VALIDATED / len(collection.photos))
    for digest, group in group_of.items():
        own = shares.setdefault(group, {"test": test_share, "validation": validation_share})
        if given[digest] is not None:
            own.pop("test", None)
        if collection.photos[digest].source in with_validation:
            own.pop("validation", None)
    return shares


def _warn_of_parted_groups(collection: Collection, parts: Mapping[str, Part | None]) -> None:
    groups = collection.groups()
    parts_by_group = defaultdict(set)
    for digest, group in groups.items():
        parts_by_group[group].add(parts[digest])
    if parted := [digest for digest, group in groups.items() if len(parts_by_group[group]) > 1]:
        logger.warning(
            "The folders put one observer's day on two sides of the split, for %d photos such as %s. "
            "Scores will be too kind. Move each day into one part.",
            len(parted),
            collection.photos[parted[0]].path,
        )


def not_for_testing(collection: Collection, fold: int | None, seed: int) -> list[Photo]:
    """List the photos that a classifier with this fold and seed is not tested on."""
    given, _ = collection.given_parts(fold)
    photos = []
    for digest, photo in collection.photos.items():
        position = _random_position(photo.group or digest, seed)
        part = given[digest] or _part_at_position(position, {"test": TEST_SHARE})
        if part != "test":
            photos.append(photo)
    return photos


def _random_position(digest: str, seed: int) -> float:
    """Return a number from 0 to 1 that is as good as random."""
    return int.from_bytes(hashlib.sha256(f"{seed} {digest}".encode()).digest()[:6], "big") / 2**48


def _part_at_position(position: float, shares: dict[Part, float]) -> Part:
    """Lay the shares end to end from 0, and return the part at `position`. The rest up to 1 trains."""
    for part, share in shares.items():
        if position < share:
            return part
        position -= share
    return "train"


def held_out_photos(collection: Collection, split: Split, part: Part, fold: int | None = None) -> list[Photo]:
    """List the validation or test photos that a collection has for a model that was trained with `split`."""
    is_training_data = 2 * len(collection.select(split.train)) >= len(split.train)
    if is_training_data:
        photos = _held_out_in_training(collection, split, part, fold)
    else:
        photos = _held_out_of_other_data(collection, split, part, fold)
    if not photos:
        raise PstnError(f"{collection.name} has no {part} photos for this model. Pass --data a folder with some.")
    return photos


def _held_out_in_training(collection: Collection, split: Split, part: Part, fold: int | None) -> list[Photo]:
    """List the photos of the stored split's part, and warn of what has changed since training."""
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
    return photos


def _held_out_of_other_data(collection: Collection, split: Split, part: Part, fold: int | None) -> list[Photo]:
    """List the collection's own part, or else all of it, less the photos and groups that the model used otherwise."""
    given, _ = collection.given_parts(fold)
    offered = [digest for digest in given if given[digest] == part]
    if not offered:
        offered = [digest for digest in given if given[digest] != "test"]
    unusable = set(split.train)
    if part == "test":
        unusable.update(split.validation, split.calibrated)
    else:
        unusable.update(split.test)
    unusable_groups = {photo.group for photo in collection.select(tuple(unusable)) if photo.group}
    unusable.update(digest for digest, photo in collection.photos.items() if photo.group in unusable_groups)
    photos = collection.select(tuple(digest for digest in offered if digest not in unusable))
    logger.info("This is not the data that the model was trained on: using %d photos.", len(photos))
    if overlap := len(offered) - len(photos):
        logger.warning("%d photos have another role in the model's split, and are left out.", overlap)
    return photos
