"""The paper's table and its two plots, from the runs that are done."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pstn.runtime.output.records import csv_text
from pstn.train.comparison.plan import Group, Row, run_name
from pstn.train.comparison.runs import PAPERS_SETS, Result

_RESAMPLINGS = 2000


@dataclass(frozen=True)
class Line:
    group: Group
    name: str
    seeds: int
    top1: dict[str, tuple[float, float, float]]
    """By test set, in percent: the mean, and the ends of its 95% interval."""
    gigamacs: float
    milliseconds: float
    baseline: str
    difference: dict[str, tuple[float, float, float]]
    """From the baseline in points, paired by seed and photo. Empty for the baseline, and until it is done."""


def summarize(rows: list[Row], results: dict[str, Result]) -> list[Line]:
    lines = []
    baselines = {row.group: row for row in rows if row.is_baseline}
    for row in rows:
        if done := [results[name] for name in map(run_name, row.recipes) if name in results]:
            top1 = {name: over_seeds([result.correct[name] for result in done]) for name in PAPERS_SETS}
            milliseconds = float(np.median([result.milliseconds for result in done]))
            baseline = baselines[row.group]
            difference = {} if row.is_baseline else _paired(row, baseline, results)
            lines.append(
                Line(row.group, row.name, len(done), top1, done[0].gigamacs, milliseconds, baseline.name, difference)
            )
    return lines


def _paired(row: Row, baseline: Row, results: dict[str, Result]) -> dict[str, tuple[float, float, float]]:
    names = zip(map(run_name, row.recipes), map(run_name, baseline.recipes), strict=True)
    pairs = [
        (results[ours].correct, results[theirs].correct) for ours, theirs in names if {ours, theirs} <= results.keys()
    ]
    return {
        name: over_seeds([np.subtract(ours[name], theirs[name]).tolist() for ours, theirs in pairs])
        for name in (PAPERS_SETS if pairs else ())
    }


def over_seeds(correct: list[list[float]]) -> tuple[float, float, float]:
    """Seeds × photos to a mean and its interval. Both are resampled, since both are matters of chance."""
    random, table = np.random.default_rng(0), 100 * np.array(correct)
    seeds, photos = table.shape
    means = [
        table[random.integers(seeds, size=seeds)].mean(0)[random.integers(photos, size=photos)].mean()
        for _ in range(_RESAMPLINGS)
    ]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return float(table.mean()), low, high


def as_markdown(lines: list[Line]) -> Iterator[str]:
    for group, grouped in groupby(lines, lambda line: line.group):
        own = list(grouped)
        yield f"| {group} | {' | '.join(PAPERS_SETS)} | GMAC | ms | seeds |"
        yield "| --- |" + " --: |" * (len(PAPERS_SETS) + 3)
        for line in own:
            scores = " | ".join("{:.1f} ({:.1f}–{:.1f})".format(*line.top1[test_set]) for test_set in PAPERS_SETS)
            yield f"| {_escaped(line.name)} | {scores} | {line.gigamacs:.2f} | {line.milliseconds:.1f} | {line.seeds} |"
        yield ""
        if compared := [line for line in own if line.difference]:
            yield f"| {group}, paired with {_escaped(own[0].baseline)} | {' | '.join(PAPERS_SETS)} |"
            yield "| --- |" + " --: |" * len(PAPERS_SETS)
            for line in compared:
                points = " | ".join("{:+.1f} ({:+.1f} to {:+.1f})".format(*three) for three in line.difference.values())
                yield f"| {_escaped(line.name)} | {points} |"
            yield ""


def _escaped(name: str) -> str:
    return re.sub(r"([\\|<>*_`\[\]])", r"\\\1", " ".join(name.split()))


def write_tables(lines: list[Line], out: Path) -> None:
    (out / "table.md").write_text("\n".join(as_markdown(lines)), encoding="utf-8")
    scores = [f"{name}{end}" for name in PAPERS_SETS for end in ("", "_low", "_high")]
    paired = [f"{name}_difference{end}" for name in PAPERS_SETS for end in ("", "_low", "_high")]
    rows: list[list[object]] = [["group", "name", "seeds", *scores, "gigamacs", "milliseconds", "baseline", *paired]]
    for line in lines:
        numbers = [*np.ravel(list(line.top1.values())).tolist(), line.gigamacs, line.milliseconds]
        rows.append([line.group, line.name, line.seeds, *(round(number, 3) for number in numbers), line.baseline])
        rows[-1] += np.ravel(list(line.difference.values())).round(3).tolist() or [""] * len(paired)
    (out / "table.csv").write_bytes(csv_text(rows).encode("utf-8-sig"))
    for group in ("ablations", "samples"):
        if own := [line for line in lines if line.group == group]:
            _plot(own).savefig(out / f"{group}.png", dpi=120)


def _plot(lines: list[Line]) -> Figure:
    figure = Figure((8, 4.5), layout="constrained")
    axes, places, is_series = figure.add_subplot(), np.arange(len(lines)), lines[0].group == "samples"
    for offset, test_set in zip((-0.12, 0, 0.12), PAPERS_SETS, strict=True):
        mean, low, high = np.array([line.top1[test_set] for line in lines]).T
        errors = np.abs([mean - low, high - mean])
        axes.errorbar(places + offset, mean, errors, fmt="o-" if is_series else "o", capsize=3, label=test_set)
    slant: dict[str, Any] = {} if is_series else {"rotation": 25, "ha": "right"}
    axes.set_xticks(places, [line.name for line in lines], parse_math=False, **slant)
    axes.set(xlabel="S, the poses per image" if is_series else "", ylabel="Top-1, %, with its 95% interval")
    axes.grid(axis="y", alpha=0.3)
    axes.legend()
    return figure
