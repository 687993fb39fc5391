"""pstn-bench. It lives here because MODEL may be a checkpoint; on a bundle it imports no torch."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.settings import RUNNING_PRECISIONS


@command
@options.argument_or_flag("model", "--model")
@options.backend
@click.option("--precision", type=click.Choice(RUNNING_PRECISIONS), help="[default: each that the bundle holds]")
@click.option("--repeats", type=click.IntRange(1, 100_000), default=20, help="Timed calls for the latency.")
@options.max_batch
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(model: Path, backend: str, precision: str | None, repeats: int, max_batch: int, as_json: bool) -> None:
    """Time MODEL, a bundle or a checkpoint, on each backend and precision that works on this node."""
    options.refuse_bundle_flags(model, backend=backend != "auto", precision=precision)

    from pstn.runtime.bench.measuring import measure_in_new_process
    from pstn.runtime.bench.survey import as_lines, time_bundle

    if model.is_file():
        from pstn.train.evaluation.predictors import timed_checkpoint

        results = [measure_in_new_process(partial(timed_checkpoint, model, max_batch), repeats)]
        skipped: dict[str, str] = {}
    else:
        results, skipped = time_bundle(model, backend, precision, max_batch, repeats)
    summary = {"results": [asdict(result) for result in results], "skipped": skipped}
    click.echo(json.dumps(summary) if as_json else "\n".join(as_lines(results, skipped)))
