"""Keeps all visits of a database in memory, by name, so that a page of a season's visits is quick to make."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from pstn.runtime.bundle.taxonomy import rank_order
from pstn.runtime.classification.embeddings import model_tag, unpacked
from pstn.runtime.io.batching import batched
from pstn.runtime.review.checklists import CurrentVocabulary
from pstn.runtime.review.lookalikes import LARGEST_GROUP, group_lookalikes
from pstn.runtime.review.species_queue import SpeciesQueue
from pstn.runtime.review.vocabulary import WITHOUT_TAXON, Vocabulary
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.review_store import ReviewStore, VisitTile
from pstn.runtime.store.sightings import Arrival

_SMALL_GROUP = 12
"""Groups of fewer visits are made anew when more visits arrive."""
_MOST_COMPARED = 50
"""A visit is compared with this many confirmed examples of each name."""
_ORDER_WITHOUT_TAXON = {name.heading: index for index, name in enumerate(WITHOUT_TAXON)}


class Catalogue:
    """An index of a database's visit tiles: by number, by name, by trap and night, and in groups of look-alikes.

    Its tiles have the checklists' names, whichever name a model or an earlier review stored.
    """

    def __init__(self, store: ReviewStore) -> None:
        self._store = store
        self._current_vocabulary = CurrentVocabulary(store)
        self._load_all(self._current_vocabulary.get())
        for heading in list(self.todo):
            self.lookalikes(heading)

    def refresh(self) -> None:
        """Apply what reviewers and a run have written since the last call."""
        vocabulary = self._current_vocabulary.get()
        if vocabulary is self.vocabulary:
            self._apply_changes(self._store.changes())
        else:
            self._load_all(vocabulary)

    def shown_name(self, tile: VisitTile) -> Name:
        """Return the checklists' name for a tile that comes from the store."""
        if tile.person:
            return self.vocabulary.accepted(tile.name)
        return self.vocabulary.accepted_from_model(tile.name)

    def headings(self) -> list[str]:
        """List the names that visits have: by rank, with moths before other insects and the commonest first."""

        def order(heading: str) -> tuple[bool, bool, int, int, int, str]:
            name = self.names[heading]
            has_no_taxon = name.taxon is None
            is_other_insect = name.taxon is not None and name.is_moth is False
            fixed_order = _ORDER_WITHOUT_TAXON.get(heading, 0)
            count = len(self.todo[heading]) + len(self.done[heading])
            return has_no_taxon, is_other_insect, rank_order(name.rank), fixed_order, -count, heading

        return sorted((heading for heading in self.names if self.todo[heading] or self.done[heading]), key=order)

    def lookalikes(self, heading: str) -> list[list[int]]:
        """Return one name's groups of look-alikes, which may hold visits that have been named since.

        Large groups stay as they are while someone works through them. Small ones are grouped anew with new visits.
        """
        new_visits = self._ungrouped.pop(heading, None)
        if not new_visits:
            return self._groups[heading]
        kept_groups = []
        to_group = set(new_visits)
        for old_group in self._groups[heading]:
            group = [visit for visit in old_group if visit not in new_visits]
            if len(group) >= _SMALL_GROUP:
                kept_groups.append(group)
                continue
            for visit in group:
                to_group.add(visit)
                self._heading_of_grouped.pop(visit, None)
        to_group &= self.todo[heading]
        self._groups[heading] = kept_groups + self._group(to_group)
        self._heading_of_grouped |= dict.fromkeys(to_group, heading)
        return self._groups[heading]

    def arrival(self, visit: int) -> Arrival:
        """Return when a visit arrived. That is read only on demand, since it takes all of the visit's frames."""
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
        own_model = model_tag(tile.embedding)
        distances = {}
        for heading in self.headings():
            if not self.names[heading].taxon:
                continue
            embeddings = [example.embedding for example in self.examples(heading, tile, _MOST_COMPARED)]
            comparable = [embedding for embedding in embeddings if embedding and model_tag(embedding) == own_model]
            if comparable:
                differences = unpacked(comparable) - unpacked([tile.embedding])
                distances[heading] = float((differences**2).sum(1).min())
        return [self.names[heading] for heading in sorted(distances, key=lambda heading: distances[heading])]

    def _load_all(self, vocabulary: Vocabulary) -> None:
        tiles = self._store.changes(from_start=True)
        self.vocabulary = vocabulary
        self.tiles: dict[int, VisitTile] = {}
        self.names: dict[str, Name] = {}
        """By heading: each name that a visit has or had."""
        self.todo: dict[str, set[int]] = defaultdict(set)
        """By heading: the visits that no person has named."""
        self.done: dict[str, set[int]] = defaultdict(set)
        """By heading: the visits that a person has named."""
        self.out_of_season: set[int] = set()
        """The visits still to review whose name does not fly in their month."""
        self.species_queue = SpeciesQueue()
        self.by_trap_and_night: dict[tuple[str, str | None], set[int]] = defaultdict(set)
        self._arrivals: dict[int, Arrival] = {}
        self._groups: dict[str, list[list[int]]] = defaultdict(list)
        self._ungrouped: dict[str, set[int]] = defaultdict(set)
        self._heading_of_grouped: dict[int, str] = {}
        self._apply_changes(tiles)

    def _apply_changes(self, changes: dict[int, VisitTile | None]) -> None:
        for visit, tile in changes.items():
            if before := self.tiles.pop(visit, None):
                self._todo_or_done(before).discard(visit)
                self.out_of_season.discard(visit)
                self.species_queue.remove(before)
                self.by_trap_and_night[before.trap, before.night].discard(visit)
                self._arrivals.pop(visit, None)
            if tile:
                self._add(tile)

    def _add(self, tile: VisitTile) -> None:
        name = self.shown_name(tile)
        if name is not tile.name:
            tile = replace(tile, name=name)
        self.tiles[tile.id] = tile
        self.names[name.heading] = name
        self._todo_or_done(tile).add(tile.id)
        self.species_queue.add(tile)
        self.by_trap_and_night[tile.trap, tile.night].add(tile.id)
        if tile.person is None:
            if self.vocabulary.is_out_of_season(name, tile.night):
                self.out_of_season.add(tile.id)
            if self._heading_of_grouped.get(tile.id) != name.heading:
                self._ungrouped[name.heading].add(tile.id)

    def _todo_or_done(self, tile: VisitTile) -> set[int]:
        by_heading = self.todo if tile.person is None else self.done
        return by_heading[tile.name.heading]

    def _group(self, visits: Collection[int]) -> list[list[int]]:
        """Group visits by their embeddings. Those stored without one go by the model's best candidate."""
        comparable: dict[object, list[VisitTile]] = defaultdict(list)
        for visit in sorted(visits):
            tile = self.tiles[visit]
            key = model_tag(tile.embedding) if tile.embedding else tile.candidate
            comparable[key].append(tile)
        groups = []
        for tiles in comparable.values():
            numbers = [tile.id for tile in tiles]
            if embeddings := [tile.embedding for tile in tiles if tile.embedding]:
                for rows in group_lookalikes(unpacked(embeddings)):
                    groups.append([numbers[row] for row in rows])
            else:
                groups += batched(numbers, LARGEST_GROUP)
        return groups
