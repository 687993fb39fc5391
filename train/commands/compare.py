"""pstn-compare"""

import logging
from pathlib import Path

import click

from pstn.runtime.commands.options import PATH
from pstn.runtime.commands.shell import command

logger = logging.getLogger(__name__)


@command
@click.argument("plan_file", type=PATH, metavar="PLAN.toml")
@click.option(
    "--data",
    type=PATH,
    required=True,
    multiple=True,
    help="A folder per class, or the EU-Moths layout. May be repeated.",
)
@click.option("--out", type=PATH, required=True, help="A folder for the runs, the table and the plots.")
@click.option("--fold", type=click.IntRange(0), help="The test fold of the EU-Moths layout.  [default: 0]")
def main(plan_file: Path, data: tuple[Path, ...], out: Path, fold: int | None) -> None:
    """Train and score the methods, ablations and values of S in a plan.

    The same command continues after a stop. Several at once share the runs between them.
    """
    from pstn.train.comparison.plan import read_plan

    plan, rows = read_plan(plan_file)

    from pstn.train.comparison.runs import run_plan
    from pstn.train.comparison.tables import as_markdown, summarize, write_tables

    summaries = summarize(rows, run_plan(plan, rows, data, out, fold))
    runs_done = sum(summary.seeds for summary in summaries)
    runs_planned = sum(len(row.recipes) for row in rows)
    if runs_done < runs_planned:
        logger.warning("Another process is still on some runs. The last one to end writes the whole table.")
    write_tables(summaries, out)
    click.echo("\n".join(as_markdown(summaries)))
