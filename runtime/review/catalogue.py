"""All visits of a database in memory, by name, so that a page of a season's visits is quick to make."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from pstn.runtime.bundle.taxonomy import rank_order
from pstn.runtime.classification.embeddings import model_tag, unpacked
from pstn.runtime.review.checklists import CurrentVocabulary
from pstn.runtime.review.lookalikes import LARGEST_GROUP, group_lookalikes
from pstn.runtime.review.species_queue import SpeciesQueue
from pstn.runtime.review.vocabulary import WITHOUT_TAXON, Vocabulary
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.review_store import ReviewStore, VisitTile
from pstn.runtime.store.sightings import Arrival

_SMALL_GROUP = 12
_MOST_COMPARED = 50
_LAST_HEADINGS = {name.heading: place for place, name in enumerate(WITHOUT_TAXON)}


class Catalogue:
    """Its tiles have the checklists' names, whichever name a model or an earlier review stored."""

    def __init__(self, store: ReviewStore) -> None:
        self._store = store
        self._current_vocabulary = CurrentVocabulary(store)
        self._fill(self._current_vocabulary.get())
        for heading in list(self.todo):
            self.lookalikes(heading)

    def refresh(self) -> None:
        """Take in what reviewers and a run have written since."""
        vocabulary = self._current_vocabulary.get()
        if vocabulary is self.vocabulary:
            self._take_in(self._store.changes())
        else:
            self._fill(vocabulary)

    def shown_name(self, tile: VisitTile) -> Name:
        """Give the checklists' name for a tile as the store has it."""
        accepted = self.vocabulary.accepted if tile.person else self.vocabulary.accepted_from_model
        return accepted(tile.name)

    def headings(self) -> list[str]:
        """List those that a visit has: by rank, with moths before other insects and the commonest first."""

        def place(heading: str) -> tuple[bool, bool, int, int, int, str]:
            name = self.names[heading]
            is_other_insect = name.taxon is not None and name.is_moth is False
            last_place = _LAST_HEADINGS.get(heading, 0)
            count = len(self.todo[heading]) + len(self.done[heading])
            return name.taxon is None, is_other_insect, rank_order(name.rank), last_place, -count, heading

        return sorted((heading for heading in self.names if self.todo[heading] or self.done[heading]), key=place)

    def lookalikes(self, heading: str) -> list[list[int]]:
        """Groups stay as they are while someone works through them. Only small ones are dealt again with arrivals."""
        if arrivals := self._ungrouped.pop(heading, None):
            groups = [[visit for visit in group if visit not in arrivals] for group in self._groups[heading]]
            small = {visit for group in groups if len(group) < _SMALL_GROUP for visit in group}
            for visit in small:
                self._grouped_under.pop(visit, None)
            dealt = (arrivals | small) & self.todo[heading]
            self._groups[heading] = [group for group in groups if len(group) >= _SMALL_GROUP] + self._dealt(dealt)
            self._grouped_under |= dict.fromkeys(dealt, heading)
        return self._groups[heading]

    def arrival(self, visit: int) -> Arrival:
        """Read it only when it is wanted, since it takes all of a visit's frames."""
        if visit not in self._arrivals:
            self._arrivals[visit] = self._store.arrival(visit)
        return self._arrivals[visit]

    def examples(self, heading: str, beside: VisitTile, count: int) -> list[VisitTile]:
        """List other visits that people gave this name: whole ones of the same trap first, and then the latest."""
        tiles = (self.tiles[visit] for visit in self.done.get(heading, ()) if visit != beside.id)
        return heapq.nlargest(count, tiles, lambda tile: (tile.trap == beside.trap, tile.crop_worth, tile.change))

    def names_of_lookalikes(self, tile: VisitTile) -> list[Name]:
        """List the taxa that people have named, by how like this visit the most alike of their visits is."""
        if not tile.embedding:
            return []
        distances = {}
        for heading in self.headings():
            stored = (one.embedding for one in self.examples(heading, tile, _MOST_COMPARED))
            comparable = [one for one in stored if one and model_tag(one) == model_tag(tile.embedding)]
            if comparable and self.names[heading].taxon:
                differences = unpacked(comparable) - unpacked([tile.embedding])
                distances[heading] = float((differences**2).sum(1).min())
        return [self.names[heading] for heading in sorted(distances, key=distances.__getitem__)]

    def _fill(self, vocabulary: Vocabulary) -> None:
        tiles = self._store.changes(from_start=True)
        self.vocabulary = vocabulary
        self.tiles: dict[int, VisitTile] = {}
        self.names: dict[str, Name] = {}
        """By heading, for those that a visit has or had."""
        self.todo: dict[str, set[int]] = defaultdict(set)
        self.done: dict[str, set[int]] = defaultdict(set)
        self.out_of_season: set[int] = set()
        """The visits with such a name that are still to review."""
        self.species_queue = SpeciesQueue()
        self.places: dict[tuple[str, str | None], set[int]] = defaultdict(set)
        """Visits by trap and night."""
        self._arrivals: dict[int, Arrival] = {}
        self._groups: dict[str, list[list[int]]] = defaultdict(list)
        self._ungrouped: dict[str, set[int]] = defaultdict(set)
        self._grouped_under: dict[int, str] = {}
        self._take_in(tiles)

    def _take_in(self, changes: dict[int, VisitTile | None]) -> None:
        for visit, tile in changes.items():
            if before := self.tiles.pop(visit, None):
                self._shelf(before).discard(visit)
                self.out_of_season.discard(visit)
                self.species_queue.remove(before)
                self.places[before.trap, before.night].discard(visit)
                self._arrivals.pop(visit, None)
            if tile:
                self._add(tile)

    def _add(self, tile: VisitTile) -> None:
        name = self.shown_name(tile)
        if name is not tile.name:
            tile = replace(tile, name=name)
        self.tiles[tile.id] = tile
        self.names[name.heading] = name
        self._shelf(tile).add(tile.id)
        self.species_queue.add(tile)
        self.places[tile.trap, tile.night].add(tile.id)
        if tile.person is None:
            if self.vocabulary.is_out_of_season(name, tile.night):
                self.out_of_season.add(tile.id)
            if self._grouped_under.get(tile.id) != name.heading:
                self._ungrouped[name.heading].add(tile.id)

    def _shelf(self, tile: VisitTile) -> set[int]:
        return (self.todo if tile.person is None else self.done)[tile.name.heading]

    def _dealt(self, visits: Collection[int]) -> list[list[int]]:
        """Visits from before embeddings were stored go by the model's best candidate."""
        comparable: dict[object, list[VisitTile]] = defaultdict(list)
        for tile in map(self.tiles.__getitem__, sorted(visits)):
            comparable[model_tag(tile.embedding) if tile.embedding else tile.candidate].append(tile)
        groups = []
        for tiles in comparable.values():
            if embeddings := [tile.embedding for tile in tiles if tile.embedding]:
                groups += [[tiles[row].id for row in rows] for rows in group_lookalikes(unpacked(embeddings))]
            else:
                starts = range(0, len(tiles), LARGEST_GROUP)
                groups += [[tile.id for tile in tiles[start : start + LARGEST_GROUP]] for start in starts]
        return groups
