"""Scores bundles on the visits that people have named, before one replaces another at a trap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.kept_crops import evidence_from
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.errors import PstnError
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.report_reader import ReportReader, open_reader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.train.data.split import photo_digest
from pstn.train.evaluation.predictors import bundle_split
from pstn.train.evaluation.statistics import SIGNIFICANCE, fall_p_value
from pstn.train.evaluation.verdicts import POINTS, Verdict, judge_names

FEWEST_TO_PASS = 20
"""How many visits it takes to pass a model. On fewer, even a much worse model would show no evidence of it."""
_MOST_LINES = 40


@dataclass(frozen=True)
class _Judged:
    """One bundle's name for each visit, and the verdict on it."""

    names: list[Prediction]
    verdicts: list[Verdict]


def score_reviewed(
    db: Path, model: Path, against: Path | None, backend: str, precision: str | None, species: Path | None = None
) -> dict[str, Any]:
    """Score the reviewed visits that neither bundle has learned. The others would flatter a taught model."""
    bundles = [Bundle.open(path) for path in (model, against) if path]
    with open_reader(db) as reader:
        reviewed = [visit for visit in reader.visits(with_dismissed=True) if is_named_by_person(visit)]
        with_crops = [visit for visit in reviewed if any(crop.worth for crop in reader.crops(visit))]
        if not with_crops:
            raise PstnError(f"No person has named a visit in {db}. Run pstn-review {db} first.")
        visits = _untaught(reader, with_crops, bundles)
        if not visits:
            raise PstnError(
                f"All {len(with_crops)} reviewed visits in {db} were taught, and would flatter the model. "
                f"Name some others with pstn-review {db}, best of another night."
            )
        names = [_name_all(reader, visits, bundle.path, backend, precision, species) for bundle in bundles]
        checklists = list(reader.checklists)
    if species:
        checklists.append(Checklist.read(species).text)
    taxonomy: list[Lineage] = []
    for bundle in bundles:
        taxonomy += bundle.taxonomy
    judged = []
    for bundle, own_names in zip(bundles, names, strict=True):
        classes = dict(zip(bundle.manifest.classes, bundle.taxonomy, strict=True))
        judged.append(_Judged(own_names, judge_names(own_names, visits, classes, taxonomy, checklists)))
    summary: dict[str, Any] = {
        "reviewed": len(reviewed),
        "visits": len(visits),
        "taught": len(with_crops) - len(visits),
    }
    summary |= _count_verdicts(judged[0].verdicts)
    if against:
        summary |= _compare(visits, new=judged[0], old=judged[1])
    return summary


def is_named_by_person(visit: StoredVisit) -> bool:
    """Say whether a person gave the visit a taxon, or said that it is no moth. "Unknown" is neither."""
    return bool(visit.by_person and (visit.taxon or visit.is_moth is False))


def _untaught(reader: ReportReader, visits: Sequence[StoredVisit], bundles: Sequence[Bundle]) -> list[StoredVisit]:
    """List the visits that no bundle has learned, as a visit or as a photo from `--format crops`."""
    taught: set[str] = set()
    for bundle in bundles:
        split = bundle_split(bundle)
        taught.update(split.taught_visits, split.train, split.validation)
    untaught = []
    for visit in visits:
        digests = [photo_digest(crop.jpeg) for crop in reader.crops(visit)]
        if visit.uid not in taught and taught.isdisjoint(digests):
            untaught.append(visit)
    return untaught


def _compare(visits: Sequence[StoredVisit], new: _Judged, old: _Judged) -> dict[str, Any]:
    """List the names that change, and test whether the new bundle is worse."""
    changes = []
    falls = []
    for index, visit in enumerate(visits):
        falls.append(POINTS[old.verdicts[index]] - POINTS[new.verdicts[index]])
        before = _stated(old.names[index])
        after = _stated(new.names[index])
        if before != after:
            person = Name(taxon=visit.taxon, rank=visit.rank, is_moth=visit.is_moth, is_insect=visit.is_insect)
            change = {
                "visit": visit.id,
                "person": person.heading,
                "before": before,
                "after": after,
                "was": old.verdicts[index],
                "is": new.verdicts[index],
            }
            changes.append(change)
    p_value = fall_p_value(falls)
    return {
        "against": _count_verdicts(old.verdicts),
        "changes": changes,
        "p_value": p_value,
        "worse": p_value < SIGNIFICANCE,
    }


def as_lines(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the summary as text, with the changes for the worse first."""
    yield f"Scored on {summary['visits']} of {summary['reviewed']} reviewed visits; {summary['taught']} were taught."
    yield f"This bundle: {_verdicts_line(summary)}"
    if "against" in summary:
        yield f"The older one: {_verdicts_line(summary['against'])}"
    changes = sorted(summary.get("changes", ()), key=lambda change: POINTS[change["is"]] - POINTS[change["was"]])
    for change in changes[:_MOST_LINES]:
        before = f"{change['before'] or 'no name'} ({change['was']})"
        after = f"{change['after'] or 'no name'} ({change['is']})"
        yield f"Visit {change['visit']}, {change['person']}: {before} -> {after}"
    if len(changes) > _MOST_LINES:
        yield f"{len(changes) - _MOST_LINES} more names change. --json lists them all."


def _verdicts_line(counts: dict[str, Any]) -> str:
    by_verdict = ", ".join(f"{counts[verdict]} {verdict}" for verdict in POINTS)
    return f"{by_verdict}; score {counts['score']:g}"


def _name_all(
    reader: ReportReader,
    visits: Sequence[StoredVisit],
    bundle: Path,
    backend: str,
    precision: str | None,
    species: Path | None,
) -> list[Prediction]:
    names = []
    with Classifier(bundle, backend, precision, species=species) as classifier:
        for visit in tqdm(visits, bundle.name, disable=None):
            evidence = evidence_from(reader.crops(visit), classifier)
            names.append(classifier.name(evidence.reading()))
    return names


def _stated(name: Prediction) -> str | None:
    """Give the taxon, or else "Not a moth", or None for unknown."""
    if name.taxon is None and name.is_moth is False:
        return Name(is_moth=False).heading
    return name.taxon


def _count_verdicts(verdicts: Sequence[Verdict]) -> dict[str, float]:
    counts: dict[str, float] = {verdict: verdicts.count(verdict) for verdict in POINTS}
    counts["score"] = sum(POINTS[verdict] for verdict in verdicts)
    return counts
