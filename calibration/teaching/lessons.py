"""What there is to learn: reviewed visits and new photos, each with its class, and which of them are held out."""

from __future__ import annotations

import logging
import shlex
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.quality import is_speck, resolution_of
from pstn.runtime.io.images import fit_square
from pstn.runtime.names.authority import Authority
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.higher_taxa import MOTH_ORDER
from pstn.runtime.names.matching import match_classes
from pstn.runtime.names.parsing import name_key, parse_name, plain_text
from pstn.runtime.names.ranks import Taxon, rank_order
from pstn.runtime.store.report_reader import ReportReader, open_reader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.findings import Finding
from pstn.train.data.split import Collection
from pstn.train.data.taxonomy import find_taxonomy
from pstn.train.memory import NOT_A_MOTH
from pstn.train.specimens.reader import SpecimenReader

logger = logging.getLogger(__name__)

_WITHOUT_TAXON = {"not a moth": NOT_A_MOTH, "not an insect": NOT_A_MOTH}
_UNKNOWN = ("unknown", "unknown moth")
MOST_PER_NAME = 30
"""Visits of one name from one database. More add little, and each costs passes through the backbone."""
_HELD_OUT_EVERY, _HELD_OUT_SHARE = 4, 0.25


@dataclass(frozen=True)
class Lesson:
    """One insect: a visit with its crops, or a photo."""

    id: str
    label: int
    pictures: list[Pixels]
    """At the model's size."""
    sides: list[int]
    night: str | None
    """With its trap. None for a photo."""
    is_held_out: bool = False
    findings: tuple[Finding, ...] = ()
    """Its photo's, if the backbone has searched that."""


class Classes:
    """A model's classes, to which new names are added."""

    def __init__(self, checkpoint: Checkpoint, table: Checklist | None) -> None:
        self.names, self.taxonomy, self.table = list(checkpoint.classes), list(checkpoint.taxonomy), table
        self._by_folder = _WITHOUT_TAXON | {plain_text(name): label for label, name in enumerate(self.names)}
        self._by_taxon = {name_key(one.finest.name): label for label, one in enumerate(self.taxonomy)}
        self._left_out = set(_UNKNOWN)
        if table:  # A person gives the checklist's name, which the model may have under another.
            same = match_classes(table, dict(zip(self.names, self.taxonomy, strict=True))).same
            for label, name in enumerate(self.names):
                for row in same.get(name, ()):
                    self._by_taxon.setdefault(name_key(row.name), label)

    def label(self, name: str, collection: Collection | None = None, listed: Lineage | None = None) -> int | None:
        """Find a class, or add it. A taxon that holds other classes cannot be one.

        `listed` is what a database's checklists say of it, which counts where the table says nothing.
        """
        key = plain_text(name)
        if key in self._by_folder or key in self._left_out:
            return self._by_folder.get(key)
        is_aggregate = self.table and self.table.hidden_aggregate(name)
        label = None if is_aggregate else self._by_taxon.get(name_key(name))
        if label is None:
            [lineage] = find_taxonomy([name], collection or Collection(Path(), {}), self.table, self.taxonomy)
            if listed and listed.finest == lineage.finest:
                lacking = [field for field in ("family", "order", "gbif_key") if not getattr(lineage, field)]
                lineage = msgspec.structs.replace(lineage, **{field: getattr(listed, field) for field in lacking})
            label = self._class_of(lineage)
            if label is None and not self._holds_a_class(lineage):
                label = self._by_taxon[name_key(lineage.finest.name)] = len(self.names)
                self.names.append(name)
                self.taxonomy.append(lineage)
        if label is None:
            self._left_out.add(key)
        else:
            self._by_folder[key] = label
        return label

    def _class_of(self, lineage: Lineage) -> int | None:
        """Find the class of that taxon, or of an aggregate that has all of its species."""
        taxon = parse_name(lineage.finest.name)
        if taxon.key in self._by_taxon:
            return self._by_taxon[taxon.key]
        species = set(taxon.members or [taxon.name])
        for label, one in enumerate(self.taxonomy):
            if species <= set(parse_name(one.finest.name).members):
                return label
        return None

    def _holds_a_class(self, lineage: Lineage) -> bool:
        taxon, rank = lineage.finest
        members = parse_name(taxon).members
        # A model need not know that its moths are of that order.
        return taxon == MOTH_ORDER or any(one.at(rank) == taxon or one.species in members for one in self.taxonomy)


class GivenNames:
    """Finds the classes for the names that people gave in one database, by way of its checklists."""

    def __init__(self, reader: ReportReader, classes: Classes, insisted: Iterable[str]) -> None:
        self._classes = classes
        self._insisted = set(map(name_key, insisted))
        self._own = dict(zip(classes.names, classes.taxonomy, strict=True))
        checklists = [*reader.checklists, classes.table.text] if classes.table else reader.checklists
        self._authority = Authority(checklists, [*(model.lineages for model in reader.models), self._own])
        self._has_checklist = any(text in self._authority.checklists for text in reader.checklists)

    def may_be_typo(self, name: str) -> bool:
        """Say whether nothing vouches for a name. Where the database has no checklist, its form may."""
        if name_key(name) in self._insisted or self._authority.find(name):
            return False
        return self._has_checklist or not parse_name(name).looks_scientific

    def label(self, visit: StoredVisit) -> int | None:
        """Find a visit's class, or add it. Give None for a taxon that holds other classes."""
        if not (visit.taxon and visit.rank):
            return NOT_A_MOTH
        known = self._authority.stored(Taxon(visit.taxon, visit.rank))
        if known is None:
            return self._classes.label(_class_name(Taxon(visit.taxon, visit.rank)))
        # The label may be of another model that ran at the trap, to which it meant something else.
        if known.label in self._own and self._authority.of_class[known.label] is known:
            return self._classes.label(known.label)
        return self._classes.label(_class_name(known.lineage.finest), listed=known.lineage)


def photo_lessons(root: Path, classes: Classes, checkpoint: Checkpoint, unreadable: list[str]) -> Iterator[Lesson]:
    """Leave out the photos that the model has met, and those that the folder keeps for testing."""
    collection, split = Collection.read(root), checkpoint.split
    taught = checkpoint.memory.taught if checkpoint.memory else {}
    met = {*split.train, *split.validation, *split.test} - taught.keys()
    parts, _ = collection.given_parts(None)
    fresh = {key: photo for key, photo in collection.photos.items() if key not in met and parts[key] != "test"}
    if passed := len(collection.photos) - len(fresh):
        logger.info("%d photos of %s are known to the model or kept for testing, and are passed over.", passed, root)
    too_broad, photos = Counter[str](), list(fresh.values())
    reader = SpecimenReader(checkpoint.model, sorted({photo.label for photo in photos}), checkpoint.lines, None)
    loaded = reader.load(photos, may_be_empty=True)
    unreadable += [str(fresh[digest].path) for digest in sorted(reader.unreadable)]
    for index, digest in enumerate(loaded.digests):
        name = fresh[digest].label
        if (label := classes.label(name, collection)) is None:
            too_broad[name] += 1
        else:
            findings = loaded.findings[index : index + 1]
            yield Lesson(
                digest, label, [np.array(loaded.pixels[index])], [loaded.sides[index]], None, findings=findings
            )
    _tell_too_broad(too_broad, "photos")


def visit_lessons(
    db: Path, classes: Classes, checkpoint: Checkpoint, withdrawn: set[str], insisted: Iterable[str] = ()
) -> Iterator[Lesson]:
    """Take up to `MOST_PER_NAME` of each name that people gave, from as many nights as there are.

    `withdrawn` gains the visits that were taught, and whose present names teach nothing.
    A name that is on no checklist and in no model is taught only if it is among `insisted`.
    """
    size, taught = checkpoint.model.recipe.input_size, checkpoint.memory.taught if checkpoint.memory else {}
    counts, too_broad, poor = Counter[int](), Counter[str](), 0
    unknown = Counter[str]()
    with open_reader(db) as reader:
        given_names = GivenNames(reader, classes, insisted)
        named = []
        for visit in reader.visits(with_dismissed=True):
            if visit.by_person and (visit.taxon or visit.is_moth is False):
                named.append(visit)
            elif visit.by_person and visit.uid in taught:
                withdrawn.add(visit.uid)
        for visit in _finest_first(named):
            crops = [
                crop
                for crop in reader.crops(visit)
                if crop.worth and not is_speck(resolution_of(crop.side or size, size))
            ]
            if not crops:
                poor += 1
            elif visit.taxon and given_names.may_be_typo(visit.taxon):
                unknown[visit.taxon] += 1
                withdrawn.update(taught.keys() & {visit.uid})
            elif (label := given_names.label(visit)) is None:
                too_broad[visit.taxon or ""] += 1
                withdrawn.update(taught.keys() & {visit.uid})
            # One that was taught under another name must be put right, whatever the count.
            elif taught.get(visit.uid, {}).get("label") != label and (
                counts[label] < MOST_PER_NAME or visit.uid in taught
            ):
                counts[label] += 1
                pictures, sides = (
                    [fit_square(crop.pixels(), size) for crop in crops],
                    [crop.side or size for crop in crops],
                )
                yield Lesson(visit.uid, label, pictures, sides, f"{visit.trap} {visit.night}")
    logger.info("%s: people have named %d visits, and %d of them are taught.", db, len(named), counts.total())
    if poor:
        logger.info("%d have no picture, or too few pixels to be given a name.", poor)
    _tell_too_broad(too_broad, "visits")
    _tell_unknown(unknown, db)


def with_some_held_out(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Hold out whole nights of visits, since one moth returns many times in a night. With one night, take visits."""
    nights = Counter(lesson.night for lesson in lessons if lesson.night)
    held, room = set[str](), _HELD_OUT_SHARE * nights.total()
    for night in sorted(nights, key=lambda night: (nights[night] > 2 * room, _shuffled(night)))[:-1]:
        if sum(nights[one] for one in held) < room and (not held or nights[night] <= room):
            held.add(night)
    if len(nights) == 1:
        logger.warning("All visits are of one night, so the held-out ones may be moths that were also taught.")
    turns, marked = Counter[tuple[int, bool]](), []
    for lesson in sorted(lessons, key=lambda lesson: _shuffled(lesson.id)):
        turns[key := (lesson.label, bool(lesson.night))] += 1
        by_night = lesson.night is not None and len(nights) > 1
        marked.append(
            replace(lesson, is_held_out=lesson.night in held if by_night else turns[key] % _HELD_OUT_EVERY == 2)
        )
    return marked


def _finest_first(visits: Iterable[StoredVisit]) -> list[StoredVisit]:
    """Species come first, so that it is known which genera hold classes. Within that, nights take turns."""
    turns: dict[object, int] = defaultdict(int)

    def place(visit: StoredVisit) -> tuple[int, int]:
        turns[key := (visit.taxon, visit.trap, visit.night)] += 1
        return rank_order(visit.rank), turns[key]

    return sorted(sorted(visits, key=lambda visit: _shuffled(visit.uid)), key=place)


def _class_name(taxon: Taxon) -> str:
    name, rank = taxon
    return f"{name} sp." if rank == "genus" and Lineage.from_name(name).species else name


def _tell_unknown(counts: Counter[str], db: Path) -> None:
    if counts:
        logger.warning(
            "%s: these names are on no checklist and in no model, so their visits are not taught: %s. "
            "Rename them in pstn-review, or if one is right, pass it as in --insist %s.",
            db,
            "; ".join(f"{name} ({count})" for name, count in counts.most_common()),
            shlex.quote(counts.most_common(1)[0][0]),
        )


def _tell_too_broad(counts: Counter[str], what: str) -> None:
    if counts:
        logger.info(
            "%d %s are unknown, or named only to a group in which the model has classes, such as %s, "
            "and teach nothing.",
            *(counts.total(), what, counts.most_common(1)[0][0]),
        )


def _shuffled(text: str) -> int:
    return zlib.crc32(text.encode())
