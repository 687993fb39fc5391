"""Judges the name that a model states for a visit against the name that a person gave it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from pstn.runtime.classification.naming import Prediction
from pstn.runtime.classification.species import covers
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import parse_name
from pstn.runtime.names.ranks import RANKS, Rank, Taxon
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.store.report_rows import StoredVisit

Verdict = Literal["right", "coarser", "false", "unnamed", "undecided"]
POINTS: dict[Verdict, float] = {"right": 1, "coarser": 0.5, "false": -2, "unnamed": 0, "undecided": 0}
"""What each verdict adds to a model's score. A false name on a list is worse than none."""


class NameJudge:
    """Compares names across ranks, by a taxonomy. Where two of its lineages disagree, the later counts."""

    def __init__(self, taxonomy: Sequence[Lineage]) -> None:
        self._lineages: dict[str, Lineage] = {}
        for lineage in taxonomy:
            for rank in RANKS:
                if lineage.at(rank):
                    upward = lineage.from_rank(rank)
                    self._lineages[upward.finest.name] = upward

    def judge(self, name: Prediction, visit: StoredVisit) -> Verdict:
        """Judge a model's name. One that is finer than the person's, or of unknown relation to it, is undecided."""
        if not (visit.taxon and visit.rank):  # The person said "not a moth" or "not an insect".
            if name.taxon and name.is_moth is False and visit.is_insect:
                return "undecided"
            return "false" if name.taxon else "right"
        if not (name.taxon and name.rank):
            return "coarser" if name.is_moth is False and visit.is_moth is False else "unnamed"
        if covers(name.taxon, visit.taxon):
            return "right"
        if covers(visit.taxon, name.taxon):
            return "undecided"
        by_model = self._lineage(name.taxon, name.rank)
        by_person = self._lineage(visit.taxon, visit.rank)
        only_one_is_moth = (by_model.is_moth is False) != (by_person.is_moth is False)
        if only_one_is_moth and "order" in (name.rank, visit.rank):
            return "false"
        coarser_rank = max(name.rank, visit.rank, key=RANKS.index)
        said = by_model.at(coarser_rank)
        truth = by_person.at(coarser_rank)
        if coarser_rank == "aggregate":  # A species that is in no aggregate is not in this one.
            said = said or name.taxon
            truth = truth or visit.taxon
        if said and truth and said != truth:
            return "false"
        return "coarser" if truth and coarser_rank == name.rank else "undecided"

    def _lineage(self, taxon: str, rank: Rank) -> Lineage:
        """Find a taxon's lineage. One that the taxonomy lacks gets the family and order of its genus."""
        if taxon in self._lineages:
            return self._lineages[taxon]
        own = Lineage.from_parsed(parse_name(taxon)) or Lineage()
        of_genus = self._lineages.get(own.genus or "", own)
        placed = msgspec.structs.replace(own, family=of_genus.family, order=of_genus.order)
        return msgspec.structs.replace(placed, **{rank: taxon})


def judge_names(
    names: Sequence[Prediction],
    visits: Sequence[StoredVisit],
    classes: dict[str, Lineage],
    taxonomy: Sequence[Lineage],
    checklists: Sequence[str],
) -> list[Verdict]:
    """Judge one bundle's name for each visit. People give the checklist's names, which its `classes` may not use."""
    authority = NameResolver(checklists, [classes])
    given = {Taxon(visit.taxon, visit.rank) for visit in visits if visit.taxon and visit.rank}
    known = {}
    for taxon in sorted(given):
        if found := authority.stored(taxon):
            known[taxon.name] = found
    listed = [found.lineage for found in known.values()]
    judge = NameJudge([*listed, *taxonomy, *classes.values()])
    verdicts: list[Verdict] = []
    for name, visit in zip(names, visits, strict=True):
        label = known[visit.taxon].label if visit.taxon in known else None
        if label:
            of_class = classes[label].finest
            visit = replace(visit, taxon=of_class.name, rank=of_class.rank)
        verdicts.append(judge.judge(name, visit))
    return verdicts
