"""What pstn-eval prints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from pstn.runtime.output.tables import csv_text
from pstn.train.choices import END_TO_END, ORBIT
from pstn.train.data.photos import Photos
from pstn.train.evaluation.names import score_names
from pstn.train.evaluation.parity import Parity
from pstn.train.evaluation.predictors import Predictor
from pstn.train.evaluation.scoring import Answers
from pstn.train.evaluation.statistics import (
    FOLLOWING_DEGREES,
    Reliability,
    confusions,
    interval,
    per_class,
    per_photo,
    share_following,
    top5,
)

_MOST_PAIRS = 20
"""How many pairs of confused classes the JSON has."""
_MOST_PRINTED = 5
_CSV_COLUMNS = ("set", "photo", "turn", "label", "named", "confidence", "angle")


def summarize(
    predictor: Predictor, photos: Photos, answers: dict[str, Answers], parity: Parity | None
) -> dict[str, Any]:
    """Return the scores of the answers to each test set, as --json prints them."""
    classes = predictor.classes
    pooled = Answers.join(list(answers.values()))
    summary: dict[str, Any] = {
        "top1": {name: found.top1() for name, found in answers.items()},
        "top1_interval": {name: interval(per_photo(found.photos, found.correct())) for name, found in answers.items()},
        "top5": {name: top5(found) for name, found in answers.items()},
        "calibration_error": {name: _calibration_error(predictor, found) for name, found in answers.items()},
        "names": {name: score_names(predictor.namer, found, predictor.taxonomy) for name, found in answers.items()},
        "per_species": {classes[label]: top1 for label, top1 in per_class(pooled).items()},
        "confused": [
            {"label": classes[label], "named": classes[named], "trials": count}
            for (label, named), count in confusions(pooled).most_common(_MOST_PAIRS)
        ],
        "trials": {name: len(found.labels) for name, found in answers.items()},
        "photos": len(photos),
        "unreadable": photos.unreadable,
        "backend": predictor.backend,
        "precision": predictor.precision,
    }
    if predictor.is_calibrated:
        summary["unknown"] = {name: 1 - shares["any"] for name, shares in summary["names"].items()}
    if "plain" in answers and any(found.angles.any() for found in answers.values()):
        # A shear turns an image too, so in that set the applied angle is not the one to follow.
        turned = {name: found for name, found in answers.items() if name not in ("plain", "sheared")}
        summary["angle_follows"] = {name: share_following(answers["plain"], found) for name, found in turned.items()}
    if parity:
        summary["against"] = asdict(parity)
    return summary


def _calibration_error(predictor: Predictor, answers: Answers) -> float:
    """Return the expected calibration error of the confidence that users are given."""
    stated = np.stack([reading.probabilities for reading in answers.readings(predictor.namer)])
    return Reliability.of(replace(answers, probabilities=stated)).error()


def as_lines(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the summary as text."""
    yield f"{summary['photos']} photos, {summary['backend']} in {summary['precision']}"
    for test_set in summary["top1"]:
        yield _accuracy_line(summary, test_set)
    for test_set, shares in summary["names"].items():
        yield f"{test_set:<12} {_names_line(shares)}"
    yield from unlisted_lines(summary)
    if END_TO_END in summary:
        for line in _end_to_end_lines(summary[END_TO_END]):
            yield f"{END_TO_END:<12} {line}"
    weakest = sorted((top1, name) for name, top1 in summary["per_species"].items() if top1 < 1)[:_MOST_PRINTED]
    if weakest:
        yield "Weakest species: " + ", ".join(f"{name} {top1:.0%}" for top1, name in weakest)
    for pair in summary["confused"][:_MOST_PRINTED]:
        yield "{label} was named {named} in {trials} trials".format_map(pair)
    if against := summary.get("against"):
        yield f"Equal labels: {against['equal_labels']:.2%}, with {against['ties']} tied poses"
        limit = f" (limit {against['limit']:g})" if against["limit"] else ""
        yield f"Largest gap in probability: {against['largest_gap']:.1e}{limit}"


def _accuracy_line(summary: dict[str, Any], test_set: str) -> str:
    top1 = summary["top1"][test_set]
    low, high = summary["top1_interval"][test_set]
    parts = [
        f"{test_set:<12} top-1 {top1:6.1%} ({low:.1%} to {high:.1%}) of {summary['trials'][test_set]}",
        f"top-5 {summary['top5'][test_set]:.1%}",
        f"calibration error {summary['calibration_error'][test_set]:.3f}",
    ]
    if "unknown" in summary:
        parts.append(f"{summary['unknown'][test_set]:.1%} unknown")
    if test_set in summary.get("angle_follows", ()):
        parts.append(f"angle within {FOLLOWING_DEGREES}° in {summary['angle_follows'][test_set]:.1%}")
    if "against" in summary:
        parts.append(f"{100 * summary['against']['top1_difference'][test_set]:+.2f} points from PyTorch")
    return ", ".join(parts)


def _end_to_end_lines(scores: dict[str, Any]) -> Iterator[str]:
    yield "top-1 {top1:6.1%} of {trials}; the detector found {found:.1%}".format_map(scores)
    yield _names_line(scores)
    if learned := scores.get("learned"):
        yield f"once the mixture is learned, {_names_line(learned)}"
    if others := scores.get("not_moths"):
        yield f"of {others['trials']} that are no moths, {_false_names_line(others)}"


def unlisted_lines(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the scores of unlisted species and of things that are no moths, as text."""
    if unlisted := summary.get("unlisted"):
        yield "{photos} photos of {classes} classes that the model lacks: ".format_map(unlisted) + _names_line(unlisted)
    if others := summary.get("not_moths"):
        yield f"{others['crops']} crops that are no moths: {_false_names_line(others)}"


def _names_line(shares: dict[str, Any]) -> str:
    if not shares["any"]:
        return "no name is stated"
    line = f"{shares['species']:.1%} get a species, {shares['right_genus_or_family']:.1%} their genus or family"
    return f"{line}; {shares['precision']:.1%} of stated names are right"


def _false_names_line(shares: dict[str, Any]) -> str:
    return f"{shares['species']:.1%} get a species, {shares['any']:.1%} a name at any rank"


def as_csv(classes: tuple[str, ...], answers: dict[str, Answers]) -> str:
    """Return a table with a row per trial, from which two models can be compared photo by photo."""
    rows: list[list[object]] = [list(_CSV_COLUMNS)]
    for test_set, found in answers.items():
        for trial, probabilities in enumerate(found.probabilities):
            row = {
                "set": test_set,
                "photo": int(found.photos[trial]),
                "turn": int(found.steps[trial]) * 360 / ORBIT,
                "label": classes[found.labels[trial]],
                "named": classes[probabilities.argmax()],
                "confidence": float(probabilities.max()),
                "angle": float(found.angles[trial]),
            }
            rows.append([row[column] for column in _CSV_COLUMNS])
    return csv_text(rows)
