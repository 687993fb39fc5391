"""pstn-calibrate"""

from pathlib import Path

import click

from pstn.runtime.commands.options import PATH
from pstn.runtime.commands.shell import command


@command
@click.option("--checkpoint", type=PATH, required=True, help="A file from pstn-train. It is updated in place.")
@click.option("--data", type=PATH, required=True, help="The photos. Only the validation part is used.")
def main(checkpoint: Path, data: Path) -> None:
    """Fit the temperature that makes a model's confidence match its accuracy. Export afterwards."""
    from pstn.calibration.temperature import calibrate

    click.echo(f"{checkpoint}: temperature {calibrate(checkpoint, data).temperature:.3f}")
