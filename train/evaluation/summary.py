"""What pstn-eval prints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from pstn.runtime.output.records import csv_text
from pstn.train.choices import ORBIT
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

_MOST_PAIRS, _MOST_PRINTED = 20, 5


def summarize(
    predictor: Predictor, photos: Photos, answers: dict[str, Answers], parity: Parity | None
) -> dict[str, Any]:
    classes, pooled = predictor.classes, Answers.join(list(answers.values()))
    summary: dict[str, Any] = {
        "top1": {name: found.top1() for name, found in answers.items()},
        "top1_interval": {name: interval(per_photo(a.photos, a.correct())) for name, a in answers.items()},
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
    """Of the confidence that users are given."""
    stated = np.stack([reading.probabilities for reading in answers.readings(predictor.namer)])
    return Reliability.of(replace(answers, probabilities=stated)).error()


def as_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"{summary['photos']} photos, {summary['backend']} in {summary['precision']}"
    against = summary.get("against")
    for name, top1 in summary["top1"].items():
        low, high = summary["top1_interval"][name]
        line = f"{name:<12} top-1 {top1:6.1%} ({low:.1%} to {high:.1%}) of {summary['trials'][name]}"
        line += f", top-5 {summary['top5'][name]:.1%}, calibration error {summary['calibration_error'][name]:.3f}"
        if "unknown" in summary:
            line += f", {summary['unknown'][name]:.1%} unknown"
        if name in summary.get("angle_follows", ()):
            line += f", angle within {FOLLOWING_DEGREES}° in {summary['angle_follows'][name]:.1%}"
        yield line + (f", {100 * against['top1_difference'][name]:+.2f} points from PyTorch" if against else "")
    for name, shares in summary["names"].items():
        yield f"{name:<12} {_names_line(shares)}"
    yield from unlisted_lines(summary)
    if whole := summary.get("whole_way"):
        yield "whole_way    top-1 {top1:6.1%} of {trials}; the detector found {found:.1%}".format_map(whole)
        yield f"whole_way    {_names_line(whole)}"
        if learned := whole.get("learned"):
            yield f"whole_way    once the mixture is learned, {_names_line(learned)}"
        if others := whole.get("not_moths"):
            yield f"whole_way    of {others['trials']} that are no moths, {_false_names_line(others)}"
    weakest = sorted((top1, name) for name, top1 in summary["per_species"].items() if top1 < 1)[:_MOST_PRINTED]
    if weakest:
        yield "Weakest species: " + ", ".join(f"{name} {top1:.0%}" for top1, name in weakest)
    for pair in summary["confused"][:_MOST_PRINTED]:
        yield "{label} was named {named} in {trials} trials".format_map(pair)
    if against:
        yield f"Equal labels: {against['equal_labels']:.2%}, with {against['ties']} tied poses"
        limit = f" (limit {against['limit']:g})" if against["limit"] else ""
        yield f"Largest gap in probability: {against['largest_gap']:.1e}{limit}"


def unlisted_lines(summary: dict[str, Any]) -> Iterator[str]:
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
    """A row per trial, from which two models can be compared photo by photo."""
    rows: list[tuple[object, ...]] = [("set", "photo", "turn", "label", "named", "confidence", "angle")]
    for name, found in answers.items():
        columns = (found.photos, found.steps, found.labels, found.named(), found.probabilities.max(1), found.angles)
        for photo, step, label, named, confidence, angle in zip(*(column.tolist() for column in columns), strict=True):
            rows.append((name, photo, step * 360 / ORBIT, classes[label], classes[named], confidence, angle))
    return csv_text(rows)
