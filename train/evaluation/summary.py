"""What pstn-eval prints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pstn.train.data.photos import Photos
from pstn.train.evaluation.parity import Parity
from pstn.train.evaluation.scoring import Answers
from pstn.train.evaluation.subjects import Subject


def summarize(subject: Subject, photos: Photos, answers: dict[str, Answers], parity: Parity | None) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "top1": {name: found.top1() for name, found in answers.items()},
        "trials": {name: len(found.labels) for name, found in answers.items()},
        "photos": len(photos),
        "unreadable": photos.unreadable,
        "backend": subject.backend,
        "precision": subject.precision,
    }
    if parity:
        summary["against"] = asdict(parity)
    return summary


def as_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"{summary['photos']} photos, {summary['backend']} in {summary['precision']}"
    against = summary.get("against")
    for name, top1 in summary["top1"].items():
        line = f"{name:<12} top-1 {top1:6.1%} of {summary['trials'][name]}"
        yield line + (f", {100 * against['top1_difference'][name]:+.2f} points from PyTorch" if against else "")
    if against:
        yield f"Equal labels: {against['equal_labels']:.2%}, with {against['ties']} tied poses"
        yield f"Largest gap in probability: {against['largest_gap']:.1e} (limit {against['limit']:g})"
