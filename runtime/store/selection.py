"""Which visits a report has, and at which rank it states a model's name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pstn.runtime.bundle.taxonomy import RANKS, Lineage, Rank
from pstn.runtime.classification.choice import NO_RANK, choose_rank
from pstn.runtime.classification.naming import Option, Prediction
from pstn.runtime.names.higher_taxa import MOTH_ORDER


class Stated(NamedTuple):
    label: str | None
    taxon: str | None
    rank: Rank | None
    confidence: float
    taxon_probability: float | None = None


@dataclass(frozen=True)
class Selection:
    verified_only: bool = False
    min_confidence: float = 0.0
    """A model's name that is less likely right gives way to a coarser one. A visit with none is left out."""
    least_for_species: float = 0.0
    """The same for a species alone, and a visit with no name is kept as unknown."""

    @property
    def warnings(self) -> list[str]:
        if self.verified_only:
            return ["Only the visits that a person has named are reported, so these are not the trap's counts."]
        if self.min_confidence:
            return [
                f"Only the visits with a name of {self.min_confidence:.0%} confidence or a person's are reported, "
                "so these are not the trap's counts."
            ]
        return []

    def of_model(self, name: Stated, options: Sequence[Option]) -> Stated | None:
        """Return what is stated of a model's name, or None if its visit is left out."""
        if self.verified_only:
            return None
        least = self.min_confidence
        if not least and name.rank == "species":
            least = self.least_for_species
        place = int(choose_rank([[one.probability for one in options]], least)[0]) if options else NO_RANK
        if place == NO_RANK:
            return None if self.min_confidence else Stated(None, None, None, name.confidence)
        taxon, rank, probability = options[place]
        return Stated(name.label if place == 0 else None, taxon, rank, name.confidence, probability)


def options_of(prediction: Prediction, lineages: Mapping[str, Lineage]) -> Sequence[Option]:
    """List a model's stated name, and then the coarser ones."""
    if not (prediction.taxon and prediction.rank):
        return ()
    if prediction.grounds:
        return prediction.grounds.options
    # A database up to format 3 kept names without their evidence. The sum of its candidates stands for a probability.
    candidates = [(lineages.get(one.label, Lineage()), one.probability) for one in prediction.top]
    options = []
    for rank in RANKS[RANKS.index(prediction.rank) :]:
        best = candidates[0][0].at(rank) if candidates else None
        taxon = prediction.taxon if rank == prediction.rank else best
        summed = sum(probability for lineage, probability in candidates if lineage.at(rank) == taxon)
        if rank == prediction.rank or (taxon and taxon != MOTH_ORDER):
            options.append(Option(str(taxon), rank, prediction.confidence if rank == "species" else min(1.0, summed)))
    return options
