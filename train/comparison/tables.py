"""The paper's table and its two plots, from the runs that are done."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pstn.runtime.output.tables import csv_text
from pstn.train.comparison.plan import Group, Row, run_name
from pstn.train.comparison.runs import PAPERS_SETS, Result

_RESAMPLINGS = 2000
_PLOT_OFFSETS = (-0.12, 0, 0.12)
"""How far each test set's mark stands beside its row's tick."""
_ENDS = ("", "_low", "_high")
_SCORE_COLUMNS = [f"{test_set}{end}" for test_set in PAPERS_SETS for end in _ENDS]
_DIFFERENCE_COLUMNS = [f"{test_set}_difference{end}" for test_set in PAPERS_SETS for end in _ENDS]
_CSV_COLUMNS = ["group", "name", "seeds", *_SCORE_COLUMNS, "gigamacs", "milliseconds", "baseline", *_DIFFERENCE_COLUMNS]


class Estimate(NamedTuple):
    """A mean in percent, with the ends of its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class RowSummary:
    """One row's scores and cost, over the seeds that are done."""

    group: Group
    name: str
    seeds: int
    top1: dict[str, Estimate]
    """By test set."""
    gigamacs: float
    milliseconds: float
    baseline: str
    difference: dict[str, Estimate]
    """From the baseline in points, paired by seed and photo. Empty for the baseline, and until it is done."""


def summarize(rows: list[Row], results: dict[str, Result]) -> list[RowSummary]:
    """Summarize each row of which at least one run is done."""
    summaries = []
    baselines = {row.group: row for row in rows if row.is_baseline}
    for row in rows:
        names = [run_name(recipe) for recipe in row.recipes]
        done = [results[name] for name in names if name in results]
        if not done:
            continue
        baseline = baselines[row.group]
        summary = RowSummary(
            group=row.group,
            name=row.name,
            seeds=len(done),
            top1={test_set: over_seeds([result.correct[test_set] for result in done]) for test_set in PAPERS_SETS},
            gigamacs=done[0].gigamacs,
            milliseconds=float(np.median([result.milliseconds for result in done])),
            baseline=baseline.name,
            difference={} if row.is_baseline else _paired_differences(row, baseline, results),
        )
        summaries.append(summary)
    return summaries


def _paired_differences(row: Row, baseline: Row, results: dict[str, Result]) -> dict[str, Estimate]:
    differences = defaultdict(list)
    for recipe, baseline_recipe in zip(row.recipes, baseline.recipes, strict=True):
        ours = results.get(run_name(recipe))
        theirs = results.get(run_name(baseline_recipe))
        if ours and theirs:
            for test_set in PAPERS_SETS:
                differences[test_set].append(np.subtract(ours.correct[test_set], theirs.correct[test_set]).tolist())
    return {test_set: over_seeds(by_seed) for test_set, by_seed in differences.items()}


def over_seeds(correct: list[list[float]]) -> Estimate:
    """Estimate the mean of seeds×photos shares. The bootstrap resamples both, since both are matters of chance."""
    random = np.random.default_rng(0)
    percent = 100 * np.array(correct)
    seeds, photos = percent.shape
    means = []
    for _ in range(_RESAMPLINGS):
        by_photo = percent[random.integers(seeds, size=seeds)].mean(0)
        means.append(by_photo[random.integers(photos, size=photos)].mean())
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return Estimate(float(percent.mean()), low, high)


def as_markdown(summaries: list[RowSummary]) -> Iterator[str]:
    """Yield the lines of two tables for each group: its scores, and their differences from its baseline."""
    for group, grouped in groupby(summaries, lambda summary: summary.group):
        rows = list(grouped)
        yield from _markdown_heading(group, [*PAPERS_SETS, "GMAC", "ms", "seeds"])
        for row in rows:
            scores = [f"{top1.mean:.1f} ({top1.low:.1f}–{top1.high:.1f})" for top1 in row.top1.values()]
            costs = [f"{row.gigamacs:.2f}", f"{row.milliseconds:.1f}"]
            yield _markdown_row([_escaped(row.name), *scores, *costs, str(row.seeds)])
        yield ""
        compared = [row for row in rows if row.difference]
        if compared:
            yield from _markdown_heading(f"{group}, paired with {_escaped(rows[0].baseline)}", PAPERS_SETS)
            for row in compared:
                points = [f"{one.mean:+.1f} ({one.low:+.1f} to {one.high:+.1f})" for one in row.difference.values()]
                yield _markdown_row([_escaped(row.name), *points])
            yield ""


def _markdown_heading(title: str, columns: Sequence[str]) -> Iterator[str]:
    yield _markdown_row([title, *columns])
    yield _markdown_row(["---"] + ["--:"] * len(columns))


def _markdown_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escaped(name: str) -> str:
    return re.sub(r"([\\|<>*_`\[\]])", r"\\\1", " ".join(name.split()))


def write_tables(summaries: list[RowSummary], out: Path) -> None:
    """Write table.md, table.csv, and plots of the ablations and of the values of S."""
    (out / "table.md").write_text("\n".join(as_markdown(summaries)), encoding="utf-8")
    table: list[list[object]] = [list(_CSV_COLUMNS)]
    for summary in summaries:
        cells = _csv_row(summary)
        table.append([cells[column] for column in _CSV_COLUMNS])
    (out / "table.csv").write_bytes(csv_text(table).encode("utf-8-sig"))
    for group in ("ablations", "samples"):
        in_group = [summary for summary in summaries if summary.group == group]
        if in_group:
            _plot(in_group).savefig(out / f"{group}.png", dpi=120)


def _csv_row(summary: RowSummary) -> dict[str, object]:
    row: dict[str, object] = {"group": summary.group, "name": summary.name, "seeds": summary.seeds}
    for test_set in PAPERS_SETS:
        row |= _csv_cells(test_set, summary.top1[test_set])
    row["gigamacs"] = round(summary.gigamacs, 3)
    row["milliseconds"] = round(summary.milliseconds, 3)
    row["baseline"] = summary.baseline
    for test_set in PAPERS_SETS:
        row |= _csv_cells(f"{test_set}_difference", summary.difference.get(test_set))
    return row


def _csv_cells(heading: str, estimate: Estimate | None) -> dict[str, object]:
    headings = [heading + end for end in _ENDS]
    if estimate is None:
        return dict.fromkeys(headings, "")
    return {name: round(value, 3) for name, value in zip(headings, estimate, strict=True)}


def _plot(summaries: list[RowSummary]) -> Figure:
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.add_subplot()
    ticks = np.arange(len(summaries))
    is_series = summaries[0].group == "samples"
    for offset, test_set in zip(_PLOT_OFFSETS, PAPERS_SETS, strict=True):
        mean, low, high = np.array([summary.top1[test_set] for summary in summaries]).T
        errors = np.abs([mean - low, high - mean])
        axes.errorbar(ticks + offset, mean, errors, fmt="o-" if is_series else "o", capsize=3, label=test_set)
    names = [summary.name for summary in summaries]
    if is_series:
        axes.set_xticks(ticks, names, parse_math=False)
        axes.set_xlabel("S, the poses per image")
    else:
        axes.set_xticks(ticks, names, parse_math=False, rotation=25, ha="right")
    axes.set_ylabel("Top-1, %, with its 95% interval")
    axes.grid(axis="y", alpha=0.3)
    axes.legend()
    return figure
