"""The examples that teaching learns from: reviewed visits and new photos, and which of them are held out."""

from __future__ import annotations

import logging
import shlex
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pstn.calibration.teaching.classes import Classes, ReviewedNames
from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.quality import is_speck, resolution_of
from pstn.runtime.io.images import fit_square
from pstn.runtime.names.ranks import rank_order
from pstn.runtime.store.report_reader import open_reader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.findings import Finding
from pstn.train.data.split import Collection
from pstn.train.evaluation.reviewed import is_named_by_person
from pstn.train.specimens.reader import SpecimenReader

logger = logging.getLogger(__name__)

MOST_PER_NAME = 30
"""Visits of one name from one database. More add little, and each costs passes through the backbone."""
_HELD_OUT_EVERY = 4
_FIRST_HELD_OUT = 2
"""The second of a class's examples is held out, and every fourth after it. A class's only example is learned."""


@dataclass(frozen=True)
class Example:
    """One insect with its class: a visit with its crops, or a photo."""

    id: str
    """The visit's uid, or the photo's digest."""
    label: int
    pictures: list[Pixels]
    """Each H×W×3, at the model's size."""
    sides: list[int]
    """Each picture's side in pixels before it was resized."""
    night: str | None
    """The visit's trap and night. None for a photo."""
    is_held_out: bool = False
    findings: tuple[Finding, ...] = ()
    """What the backbone found in the photo, if it has searched that."""

    @property
    def is_visit(self) -> bool:
        return self.night is not None


@dataclass
class ExampleCollector:
    """Collects the examples of folders and databases, and adds their new names to `classes`."""

    checkpoint: Checkpoint
    classes: Classes
    examples: list[Example] = field(default_factory=list)
    withdrawn: set[str] = field(default_factory=set)
    """The uids of visits that were taught earlier, and whose present names teach nothing."""
    unreadable: list[Path] = field(default_factory=list)

    def add_photos(self, root: Path) -> None:
        """Add a folder's photos, other than those in the model's split and those that the folder keeps for testing."""
        collection = Collection.read(root)
        split = self.checkpoint.split
        known = {*split.train, *split.validation, *split.test} - self._taught_labels().keys()
        parts, _ = collection.given_parts(None)
        new = {key: photo for key, photo in collection.photos.items() if key not in known and parts[key] != "test"}
        if skipped := len(collection.photos) - len(new):
            logger.info(
                "%d photos of %s are known to the model or kept for testing, and are passed over.", skipped, root
            )
        names = sorted({photo.label for photo in new.values()})
        reader = SpecimenReader(self.checkpoint.model, names, self.checkpoint.lines, None)
        loaded = reader.load(list(new.values()), may_be_empty=True)
        self.unreadable += [new[digest].path for digest in sorted(reader.unreadable)]
        too_broad = Counter[str]()
        for index, digest in enumerate(loaded.digests):
            name = new[digest].label
            label = self.classes.label(name, collection)
            if label is None:
                too_broad[name] += 1
                continue
            example = Example(
                id=digest,
                label=label,
                pictures=[np.array(loaded.pixels[index])],
                sides=[loaded.sides[index]],
                night=None,
                findings=loaded.findings[index : index + 1],
            )
            self.examples.append(example)
        _log_too_broad(too_broad, "photos")

    def add_visits(self, db: Path, insisted: Iterable[str] = ()) -> None:
        """Add up to `MOST_PER_NAME` visits of each name that people gave, from as many nights as there are.

        A name that is on no checklist and in no model is taught only if it is among `insisted`.
        """
        size = self.checkpoint.model.recipe.input_size
        taught_labels = self._taught_labels()
        added = Counter[int]()
        too_broad = Counter[str]()
        possible_typos = Counter[str]()
        without_crops = 0
        with open_reader(db) as reader:
            reviewed_names = ReviewedNames(reader, self.classes, insisted)
            named = []
            teach_nothing = set()
            for visit in reader.visits(with_dismissed=True):
                if is_named_by_person(visit):
                    named.append(visit)
                elif visit.by_person:
                    teach_nothing.add(visit.uid)
            for visit in _finest_first(named):
                crops = [crop for crop in reader.crops(visit) if crop.worth]
                crops = [crop for crop in crops if not is_speck(resolution_of(crop.side or size, size))]
                if not crops:
                    without_crops += 1
                    continue
                if visit.taxon and reviewed_names.may_be_typo(visit.taxon):
                    possible_typos[visit.taxon] += 1
                    teach_nothing.add(visit.uid)
                    continue
                label = reviewed_names.label(visit)
                if label is None:
                    too_broad[visit.taxon or ""] += 1
                    teach_nothing.add(visit.uid)
                    continue
                if taught_labels.get(visit.uid) == label:
                    continue
                # A visit that was taught under another name must be put right, whatever the count.
                if added[label] < MOST_PER_NAME or visit.uid in taught_labels:
                    added[label] += 1
                    example = Example(
                        id=visit.uid,
                        label=label,
                        pictures=[fit_square(crop.pixels(), size) for crop in crops],
                        sides=[crop.side or size for crop in crops],
                        night=f"{visit.trap} {visit.night}",
                    )
                    self.examples.append(example)
        self.withdrawn |= teach_nothing & taught_labels.keys()
        logger.info("%s: people have named %d visits, and %d of them are taught.", db, len(named), added.total())
        if without_crops:
            logger.info("%d have no picture, or too few pixels to be given a name.", without_crops)
        _log_too_broad(too_broad, "visits")
        _warn_of_typos(possible_typos, db)

    def _taught_labels(self) -> dict[str, int]:
        """Return the label of each example that the model was taught earlier, by its id."""
        if self.checkpoint.stored_features is None:
            return {}
        return {key: taught["label"] for key, taught in self.checkpoint.stored_features.taught.items()}


def with_some_held_out(examples: Sequence[Example]) -> list[Example]:
    """Mark about a quarter of the examples as held out.

    Visits are held out by whole nights, since one moth returns many times in a night. Photos are held out singly,
    and so are visits if all are of one night.
    """
    visits_by_night = Counter(example.night for example in examples if example.night)
    if len(visits_by_night) == 1:
        logger.warning("All visits are of one night, so the held-out ones may be moths that were also taught.")
    held_out_nights = _choose_held_out_nights(visits_by_night)
    seen = Counter[tuple[int, bool]]()
    marked = []
    for example in sorted(examples, key=lambda example: _shuffle_key(example.id)):
        if example.is_visit and len(visits_by_night) > 1:
            is_held_out = example.night in held_out_nights
        else:
            kind = (example.label, example.is_visit)
            seen[kind] += 1
            is_held_out = seen[kind] % _HELD_OUT_EVERY == _FIRST_HELD_OUT
        marked.append(replace(example, is_held_out=is_held_out))
    return marked


def _choose_held_out_nights(visits_by_night: Counter[str]) -> set[str]:
    """Choose nights that hold about a quarter of the visits. Of two or more, one is chosen and one is left."""
    wanted = visits_by_night.total() / _HELD_OUT_EVERY

    def large_ones_last(night: str) -> tuple[bool, int]:
        return visits_by_night[night] > 2 * wanted, _shuffle_key(night)

    chosen: set[str] = set()
    chosen_visits = 0
    for night in sorted(visits_by_night, key=large_ones_last)[:-1]:
        if not chosen or (chosen_visits < wanted and visits_by_night[night] <= wanted):
            chosen.add(night)
            chosen_visits += visits_by_night[night]
    return chosen


def _finest_first(visits: Iterable[StoredVisit]) -> list[StoredVisit]:
    """Sort species first, so that it is known which genera hold classes. Within a rank, nights take turns."""
    seen = Counter[object]()
    sort_keys = {}
    shuffled = sorted(visits, key=lambda visit: _shuffle_key(visit.uid))
    for visit in shuffled:
        name_and_night = (visit.taxon, visit.trap, visit.night)
        seen[name_and_night] += 1
        sort_keys[visit.id] = (rank_order(visit.rank), seen[name_and_night])
    return sorted(shuffled, key=lambda visit: sort_keys[visit.id])


def _warn_of_typos(visits_by_name: Counter[str], db: Path) -> None:
    if visits_by_name:
        logger.warning(
            "%s: these names are on no checklist and in no model, so their visits are not taught: %s. "
            "Rename them in pstn-review, or if one is right, pass it as in --insist %s.",
            db,
            "; ".join(f"{name} ({count})" for name, count in visits_by_name.most_common()),
            shlex.quote(_commonest(visits_by_name)),
        )


def _log_too_broad(counts_by_name: Counter[str], what: str) -> None:
    if counts_by_name:
        logger.info(
            "%d %s are unknown, or named only to a group in which the model has classes, such as %s, "
            "and teach nothing.",
            counts_by_name.total(),
            what,
            _commonest(counts_by_name),
        )


def _commonest(counts: Counter[str]) -> str:
    return max(counts, key=lambda name: counts[name])


def _shuffle_key(text: str) -> int:
    """Return a sort key that gives the same shuffled order in every run."""
    return zlib.crc32(text.encode())
