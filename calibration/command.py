"""pstn-calibrate"""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command


@command
@click.option("--checkpoint", type=options.PATH, required=True, help="A file from pstn-train. It is updated in place.")
@click.option("--data", type=options.PATH, required=True, help="The photos. The test part is not used.")
@click.option(
    "--keep",
    type=click.FloatRange(0, 1, min_open=True),
    callback=options.number,
    default=0.95,
    help="The share of known moths that get a name. With 1, nothing is unknown.",
)
def main(checkpoint: Path, data: Path, keep: float) -> None:
    """Fit the temperature that makes confidence match accuracy, and the threshold for "unknown". Export afterwards."""
    from pstn.calibration.calibrating import calibrate

    diagram = checkpoint.parent / f"{checkpoint.stem}.reliability.png"
    fitted = calibrate(checkpoint, data, keep, diagram)
    unknown = "nothing unknown" if fitted.unknown_threshold is None else f"unknown above {fitted.unknown_threshold:.3f}"
    click.echo(f"{checkpoint}: temperature {fitted.temperature:.3f}, {unknown}; see {diagram}")
