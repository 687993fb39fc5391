"""Chooses which of a download's photos to try for each species, and in what order.

The tables are streamed. Memory holds 8 bytes for each photo, and a bounded number of occurrences for each species.
"""

from __future__ import annotations

import hashlib
import re
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pstn.train.gbif.archive import Archive
from pstn.train.gbif.taxa import TAXON_TERMS, Species, binomial, gather_species

_ADULT_STAGES = frozenset({"adult", "imago"})
_UNSTATED_STAGES = frozenset({"", "unknown", "undetermined"})
_MAX_PHOTOS_PER_OCCURRENCE = 10
_POOL_SLACK = 1.5
"""A class's occurrences are sorted and cut back only once there are this many times too many."""
_MAX_TEXT_LENGTH = 300
_MAX_LINK_LENGTH = 2000
_CREDIT_TERMS = ("license", "creator", "rightsHolder", "publisher", "references")


@dataclass(frozen=True, slots=True)
class Occurrence:
    """One GBIF record: an insect that was seen."""

    id: str
    species: str
    """The class that its photos go to."""
    observer: str
    date: str
    is_stated_adult: bool
    shuffle_key: int
    """A number that is as good as random, and the same in every run."""


@dataclass(frozen=True, slots=True)
class Candidate:
    """A link to a photo, with its credit."""

    occurrence: Occurrence
    url: str
    licence: str
    creator: str
    rights_holder: str
    publisher: str
    page: str


class CandidateFinder:
    """Reads a download's usable occurrences: adults that have a photo, and are named to species."""

    def __init__(self, archive: Archive, *, stated_adults_only: bool) -> None:
        self._archive = archive
        self._stages = _ADULT_STAGES if stated_adults_only else _ADULT_STAGES | _UNSTATED_STAGES
        # `species` is the accepted name, and is empty for a record that is named only to its genus.
        self._name_term = "species" if "species" in archive.occurrences.index_by_term else "scientificName"
        # A sorted array of hashes takes 8 bytes for each photo, where a set of the ids would take over 100.
        self._hashes_with_photo = array("q", (hash(row["id"]) for row in self._photo_rows((), "Finding photos")))
        np.frombuffer(self._hashes_with_photo, np.int64).sort()  # In place.
        self.left_out: Counter[str] = Counter()
        """The occurrences that cannot be used, by cause."""
        self.truncated_classes: set[str] = set()
        """The classes that have more occurrences than `candidates` last took."""

    def species(self) -> dict[str, Species]:
        """Return the species of the usable occurrences, by GBIF's name."""
        return gather_species(self._usable_rows(TAXON_TERMS, "Finding species"))

    def candidates(self, classes: Mapping[str, str], max_occurrences: int) -> dict[str, list[Candidate]]:
        """List each class's photos, best first. `classes` gives the class for each of GBIF's names that is wanted."""
        chosen = self._choose_occurrences(classes, max_occurrences)
        by_id = {occurrence.id: occurrence for occurrence in chain.from_iterable(chosen.values())}
        photos: dict[str, list[Candidate]] = defaultdict(list)
        species_by_url: dict[str, str] = {}
        ambiguous_urls = set()
        for row in self._photo_rows(_CREDIT_TERMS, "Reading links"):
            occurrence = by_id.get(row["id"])
            if occurrence is None or len(photos[occurrence.id]) == _MAX_PHOTOS_PER_OCCURRENCE:
                continue
            photos[occurrence.id].append(_candidate(occurrence, row))
            # One picture of a whole sheet may be the evidence for several species.
            url = row["identifier"]
            first_species = species_by_url.setdefault(url, occurrence.species)
            if first_species != occurrence.species:
                ambiguous_urls.add(url)
        by_class = {}
        for label, occurrences in chosen.items():
            in_order = _first_photos_first([photos[occurrence.id] for occurrence in occurrences])
            by_class[label] = [photo for photo in in_order if photo.url not in ambiguous_urls]
        return by_class

    def _choose_occurrences(self, classes: Mapping[str, str], limit: int) -> dict[str, list[Occurrence]]:
        """Return each class's best occurrences, up to `limit`."""
        pools: dict[str, list[Occurrence]] = defaultdict(list)
        self.truncated_classes.clear()
        for name, row in self._usable_rows(("recordedBy", "eventDate"), "Choosing occurrences"):
            if name not in classes:
                continue
            label = classes[name]
            pools[label].append(_occurrence(label, row))
            if len(pools[label]) > limit:
                self.truncated_classes.add(label)
            if len(pools[label]) > limit * _POOL_SLACK:
                pools[label] = _most_varied_first(pools[label])[:limit]
        return {label: _most_varied_first(pools[label])[:limit] for label in sorted(pools)}

    def _usable_rows(self, terms: Sequence[str], title: str) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each usable occurrence's species and row, and count the others in `left_out`."""
        self.left_out.clear()
        terms = (self._name_term, "lifeStage", "occurrenceStatus", *terms)
        for row in self._archive.rows(self._archive.occurrences, terms, title):
            stage = row["lifeStage"].lower()
            if not self._has_photo(row["id"]):
                self.left_out["without a photo"] += 1
            elif row["occurrenceStatus"].lower() == "absent":
                self.left_out["absences"] += 1
            elif stage not in self._stages:
                cause = "without a life stage" if stage in _UNSTATED_STAGES else "not adult"
                self.left_out[cause] += 1
            elif name := binomial(row[self._name_term]):
                yield name, row
            else:
                self.left_out["not named to species"] += 1

    def _has_photo(self, occurrence_id: str) -> bool:
        key = hash(occurrence_id)
        index = bisect_left(self._hashes_with_photo, key)
        return index < len(self._hashes_with_photo) and self._hashes_with_photo[index] == key

    def _photo_rows(self, terms: Sequence[str], title: str) -> Iterator[dict[str, str]]:
        for row in self._archive.rows(self._archive.multimedia, ("type", "format", "identifier", *terms), title):
            is_other_medium = row["type"] in ("Sound", "MovingImage") or row["format"].startswith(("audio", "video"))
            link = row["identifier"]
            is_usable_link = 0 < len(link) <= _MAX_LINK_LENGTH and link.isprintable()
            if row["id"] and is_usable_link and not is_other_medium:
                yield row


def _most_varied_first(occurrences: list[Occurrence]) -> list[Occurrence]:
    """Put stated adults first. Within that, observers take turns, and each goes through their days in turn."""
    shuffled = sorted(occurrences, key=lambda one: one.shuffle_key)
    by_day = _in_turns(shuffled, with_date=True)
    by_observer = _in_turns(by_day, with_date=False)
    return sorted(by_observer, key=lambda one: not one.is_stated_adult)


def _in_turns(occurrences: list[Occurrence], *, with_date: bool) -> list[Occurrence]:
    """Put the first occurrence of each observer, or of each observer's day, before any second one."""
    seen: Counter[tuple[bool, str, str]] = Counter()
    by_turn = defaultdict(list)
    for occurrence in occurrences:
        group = (occurrence.is_stated_adult, occurrence.observer, occurrence.date if with_date else "")
        by_turn[seen[group]].append(occurrence)
        seen[group] += 1
    return list(chain.from_iterable(by_turn.values()))


def _first_photos_first(by_occurrence: list[list[Candidate]]) -> list[Candidate]:
    """Put the first photo of each occurrence before any second one."""
    in_order = []
    for turn in range(_MAX_PHOTOS_PER_OCCURRENCE):
        in_order += [photos[turn] for photos in by_occurrence if turn < len(photos)]
    return in_order


def _occurrence(species: str, row: Mapping[str, str]) -> Occurrence:
    day = re.match(r"\d{4}(-\d\d){0,2}", row["eventDate"])
    id_digest = hashlib.sha256(row["id"].encode()).digest()
    return Occurrence(
        id=row["id"],
        species=species,
        observer=tidy_text(row["recordedBy"]),
        date=day[0] if day else "",
        is_stated_adult=row["lifeStage"].lower() in _ADULT_STAGES,
        shuffle_key=int.from_bytes(id_digest[:6], "big"),
    )


def _candidate(occurrence: Occurrence, row: Mapping[str, str]) -> Candidate:
    return Candidate(
        occurrence=occurrence,
        url=row["identifier"],
        licence=tidy_text(row["license"]),
        creator=tidy_text(row["creator"]),
        rights_holder=tidy_text(row["rightsHolder"]),
        publisher=tidy_text(row["publisher"]),
        page=tidy_text(row["references"]),
    )


def tidy_text(text: str) -> str:
    """Shorten a stranger's text, and replace the control characters that a terminal or a table would obey."""
    text = text[:_MAX_TEXT_LENGTH]
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)
