"""Selects the visits that a report has, and the rank at which it states a model's name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pstn.runtime.classification.choice import NO_RANK, choose_rank
from pstn.runtime.classification.naming import Option, Prediction
from pstn.runtime.names.higher_taxa import MOTH_ORDER
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import RANKS, Rank


class Stated(NamedTuple):
    """The name that a report states for a visit."""

    label: str | None
    taxon: str | None
    rank: Rank | None
    confidence: float
    taxon_probability: float | None = None


@dataclass(frozen=True)
class Selection:
    """A report's filters."""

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
        index = NO_RANK
        if options:
            probabilities = [option.probability for option in options]
            index = int(choose_rank([probabilities], least)[0])
        if index == NO_RANK:
            unknown = Stated(label=None, taxon=None, rank=None, confidence=name.confidence)
            return None if self.min_confidence else unknown
        option = options[index]
        return Stated(
            label=name.label if index == 0 else None,
            taxon=option.taxon,
            rank=option.rank,
            confidence=name.confidence,
            taxon_probability=option.probability,
        )


def options_of(prediction: Prediction, lineages: Mapping[str, Lineage]) -> Sequence[Option]:
    """List a model's stated name, and then the coarser ones."""
    if not (prediction.taxon and prediction.rank):
        return ()
    if prediction.grounds:
        return prediction.grounds.options
    # A database up to format 3 kept names without their evidence. The sum of its candidates stands for a probability.
    candidates = [lineages.get(candidate.label, Lineage()) for candidate in prediction.top]

    def option(taxon: str, rank: Rank) -> Option:
        if rank == "species":
            return Option(taxon, rank, prediction.confidence)
        summed = 0.0
        for lineage, candidate in zip(candidates, prediction.top, strict=True):
            if lineage.at(rank) == taxon:
                summed += candidate.probability
        return Option(taxon, rank, min(1.0, summed))

    options = [option(prediction.taxon, prediction.rank)]
    for rank in RANKS[RANKS.index(prediction.rank) + 1 :]:
        taxon = candidates[0].at(rank) if candidates else None
        if taxon and taxon != MOTH_ORDER:
            options.append(option(taxon, rank))
    return options
