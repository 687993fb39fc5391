"""Finds the best visit of each species that no person has verified at a trap."""

from __future__ import annotations

from collections import Counter, defaultdict

from pstn.runtime.names.ranks import SPECIES_LEVEL
from pstn.runtime.store.review_store import VisitTile


class SpeciesQueue:
    """Holds the visits of species and aggregates by trap and heading, since a recorder's list is per trap."""

    def __init__(self) -> None:
        self._by_model: dict[tuple[str, str], dict[int, VisitTile]] = defaultdict(dict)
        self._verified: Counter[tuple[str, str]] = Counter()

    def add(self, tile: VisitTile) -> None:
        if tile.person is not None:
            self._verified[_key(tile)] += 1
        elif tile.name.rank in SPECIES_LEVEL:
            self._by_model[_key(tile)][tile.id] = tile

    def remove(self, tile: VisitTile) -> None:
        if tile.person is not None:
            self._verified[_key(tile)] -= 1
        elif tile.name.rank in SPECIES_LEVEL:
            del self._by_model[_key(tile)][tile.id]

    def unverified(self) -> list[tuple[str, str]]:
        """List each trap and heading that has a model's visits, and none of a person's."""
        return [key for key, tiles in self._by_model.items() if tiles and not self._verified[key]]

    def count_unverified(self, trap: str, night: str) -> int:
        """Count the species that have a visit at this trap and in this night. Either may be empty, for any."""
        count = 0
        for own_trap, heading in self.unverified():
            tiles = self._by_model[own_trap, heading].values()
            if trap in ("", own_trap) and any(night in ("", tile.night) for tile in tiles):
                count += 1
        return count

    def best_visit(self, trap: str, heading: str, night: str = "") -> VisitTile | None:
        """Return the visit with a whole picture of which the model is surest, of one night if that is given."""
        tiles = (tile for tile in self._by_model[trap, heading].values() if night in ("", tile.night))
        return max(tiles, key=lambda tile: (tile.crop_worth, tile.confidence, -tile.id), default=None)

    def count_visits(self, tile: VisitTile) -> int:
        """Count the visits that the model gave this one's name at its trap."""
        return len(self._by_model[_key(tile)])


def _key(tile: VisitTile) -> tuple[str, str]:
    return tile.trap, tile.name.heading
