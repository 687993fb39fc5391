"""pstn-calibrate"""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.train.choices import WANTED_PRECISION


@command
@click.option("--checkpoint", type=options.PATH, required=True, help="A file from pstn-train. It is updated in place.")
@click.option("--data", type=options.PATH, required=True, help="The photos. The test part is not used.")
@click.option(
    "--wanted-precision",
    type=click.FloatRange(0.5, 1, max_open=True),
    callback=options.number,
    help=f"The share of names that should be right. Doubt gives a genus or a family.  [default: {WANTED_PRECISION}]",
)
@click.option(
    "--keep",
    type=click.FloatRange(0, 1, min_open=True),
    callback=options.number,
    help="In place of that, the share of known moths that get their likeliest species. With 1, nothing is unknown.",
)
@options.taxonomy
@options.not_moths
@click.option("--teachable", is_flag=True, help="Add what pstn-teach needs, if the checkpoint lacks it.")
def main(
    checkpoint: Path,
    data: Path,
    keep: float | None,
    wanted_precision: float | None,
    taxonomy: Path | None,
    not_moths: Path | None,
    teachable: bool,
) -> None:
    """Make confidence match accuracy, and fit which names are safe to state. Export afterwards."""
    if not_moths and keep and not wanted_precision:
        raise click.UsageError("--not-moths is of no use with --keep alone. Leave --keep out.")

    from pstn.calibration.calibrating import calibrate

    diagram = checkpoint.parent / f"{checkpoint.stem}.reliability.png"
    fitted = calibrate(
        checkpoint,
        data,
        keep,
        diagram,
        table=taxonomy,
        wanted_precision=wanted_precision,
        not_moths=not_moths,
        teachable=teachable,
    )
    unknown = "nothing unknown" if fitted.unknown_threshold is None else f"unknown above {fitted.unknown_threshold:.3f}"
    ranks = (
        f", names to {' or '.join(fitted.backoff.weights)} for a precision of {fitted.backoff.wanted_precision:g}"
        if fitted.backoff
        else ""
    )
    click.echo(f"{checkpoint}: temperature {fitted.temperature:.3f}, {unknown}{ranks}; see {diagram}")
