"""Scoring bundles on the visits that people have named, before one replaces another at a trap."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from tqdm import tqdm

from pstn.runtime.bundle.bundle import SPLIT, Bundle
from pstn.runtime.bundle.taxonomy import RANKS, Lineage
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import evidence_from
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.classification.species import covers
from pstn.runtime.errors import PstnError
from pstn.runtime.store.actions import Name
from pstn.runtime.store.survey import StoredVisit, Survey, open_survey
from pstn.train.data.split import Split, photo_digest

logger = logging.getLogger(__name__)

Verdict = Literal["right", "coarser", "false", "unnamed", "undecided"]
WORTH: dict[Verdict, float] = {"right": 1, "coarser": 0.5, "false": -2, "unnamed": 0, "undecided": 0}
"""A false name on a list is worse than none."""
_FEWEST_UNTAUGHT, _MOST_LINES = 20, 40


@dataclass(frozen=True)
class _Truths:
    lineages: dict[str, Lineage]
    """By a taxon's name, as far as the bundles know it."""

    @classmethod
    def of(cls, taxonomy: Sequence[Lineage]) -> _Truths:
        upward = [(one, Lineage(None, one.genus, one.family), Lineage(family=one.family)) for one in taxonomy]
        return cls({one.finest.name: one for own in upward for one in own if one.species or one.genus or one.family})

    def judge(self, name: Prediction, visit: StoredVisit) -> Verdict:
        """A name that is finer than the person's, or whose relation to it nobody knows, is undecided."""
        if not (visit.taxon and visit.rank):
            return "false" if name.taxon else "right"
        if not (name.taxon and name.rank):
            return "unnamed"
        if covers(name.taxon, visit.taxon):
            return "right"
        shared = max(name.rank, visit.rank, key=RANKS.index)
        said, truth = (
            self._lineage(taxon, rank).at(shared)
            for taxon, rank in ((name.taxon, name.rank), (visit.taxon, visit.rank))
        )
        if said and truth and said != truth:
            return "false"
        return "coarser" if truth and shared == name.rank else "undecided"

    def _lineage(self, taxon: str, rank: str) -> Lineage:
        if taxon in self.lineages or rank == "family":
            return self.lineages.get(taxon) or Lineage(family=taxon)
        genus = taxon.split()[0]
        return Lineage(taxon if rank == "species" else None, genus, self.lineages.get(genus, Lineage()).family)


def score_reviewed(
    db: Path, model: Path, against: Path | None, backend: str, precision: str | None, species: Path | None = None
) -> dict[str, Any]:
    """Leave out the visits that either bundle was taught with, as long as enough others are left."""
    bundles = [Bundle.open(path) for path in (model, against) if path]
    splits = [msgspec.json.decode(bundle.verified(SPLIT).read_bytes(), type=Split) for bundle in bundles]
    taught = {one for split in splits for one in (*split.taught_visits, *split.train, *split.validation)}
    truths = _Truths.of([one for bundle in bundles for one in bundle.taxonomy])
    with open_survey(db) as survey:
        reviewed = [
            visit
            for visit in survey.visits(with_dismissed=True)
            if visit.by_person and (visit.taxon or visit.is_moth is False)
        ]
        visits = [visit for visit in reviewed if any(crop.worth for crop in survey.crops(visit))]
        if not visits:
            raise PstnError(f"No person has named a visit in {db}. Run pstn-review {db} first.")
        # A visit may also have been learned as a photo, by way of `--format crops`.
        untaught = [
            visit
            for visit in visits
            if taught.isdisjoint([visit.uid, *(photo_digest(crop.jpeg) for crop in survey.crops(visit))])
        ]
        if len(untaught) >= min(len(visits), _FEWEST_UNTAUGHT):
            visits = untaught
        else:
            logger.warning(
                "Only %d reviewed visits were not used in teaching, so all are scored, which flatters a taught model.",
                len(untaught),
            )
        names = [_name_all(survey, visits, bundle.path, backend, precision, species) for bundle in bundles]
    verdicts = [list(map(truths.judge, own, visits)) for own in names]
    summary = {"reviewed": len(reviewed), "visits": len(visits), "taught": len(visits) - len(untaught)} | _tally(
        verdicts[0]
    )
    if not against:
        return summary
    changes = [
        {"visit": visit.id, "person": Name(None, visit.taxon, visit.rank, visit.is_moth, visit.is_insect).heading}
        | {"before": old.taxon, "after": new.taxon, "was": was, "is": now}
        for visit, new, old, now, was in zip(visits, *names, *verdicts, strict=True)
        if new.taxon != old.taxon
    ]
    before = _tally(verdicts[1])
    return summary | {"against": before, "changes": changes, "worse": summary["score"] < before["score"]}


def as_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Scored on {summary['visits']} of {summary['reviewed']} reviewed visits, {summary['taught']} taught."
    for title, tally in (("This bundle", summary), ("The older one", summary.get("against"))):
        if tally:
            yield (
                f"{title}: "
                + ", ".join(f"{tally[verdict]} {verdict}" for verdict in WORTH)
                + f"; score {tally['score']:g}"
            )
    changes = sorted(summary.get("changes", ()), key=lambda change: WORTH[change["is"]] - WORTH[change["was"]])
    for change in changes[:_MOST_LINES]:
        before, after = (
            f"{change[name] or 'no name'} ({change[verdict]})" for name, verdict in (("before", "was"), ("after", "is"))
        )
        yield f"Visit {change['visit']}, {change['person']}: {before} -> {after}"
    if len(changes) > _MOST_LINES:
        yield f"{len(changes) - _MOST_LINES} more names change. --json lists them all."


def _name_all(
    survey: Survey,
    visits: Sequence[StoredVisit],
    bundle: Path,
    backend: str,
    precision: str | None,
    species: Path | None,
) -> list[Prediction]:
    with Classifier(bundle, backend, precision, species=species) as classifier:
        crops = map(survey.crops, tqdm(visits, bundle.name, disable=None))
        return [classifier.name(evidence_from(own, classifier)[0].reading()) for own in crops]


def _tally(verdicts: Sequence[Verdict]) -> dict[str, float]:
    counts = Counter(verdicts)
    return {verdict: counts[verdict] for verdict in WORTH} | {"score": sum(map(WORTH.__getitem__, verdicts))}
