"""Where a model's classes stand among the ranks."""

from __future__ import annotations

from collections.abc import Sequence

from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import species_name
from pstn.runtime.names.ranks import RANKS, Rank, Taxon, rank_order

__all__ = ["RANKS", "Lineage", "Rank", "Taxon", "format_1_taxonomy", "rank_order", "species_name"]


def format_1_taxonomy(classes: Sequence[str]) -> tuple[Lineage, ...]:
    """Give the taxonomy of a file that has none. It was calibrated with aggregates and orders as species."""
    lineages = []
    for label in classes:
        lineage = Lineage.from_name(label)
        if lineage.finest.rank in ("aggregate", "order"):
            lineage = Lineage(species_name(label), lineage.genus)
        lineages.append(lineage)
    return tuple(lineages)
