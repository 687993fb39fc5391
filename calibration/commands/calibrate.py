"""pstn-calibrate"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.train.choices import WANTED_PRECISION


def wanted_precision_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--wanted-precision",
        type=click.FloatRange(0.5, 1, max_open=True),
        callback=options.reject_nan,
        help=f"The share of names that should be right. Doubt gives a genus or a family.  [default: {default}]",
    )


def as_typed(checkpoint: Path, data: Sequence[Path]) -> str:
    """Give the command that calibrates a checkpoint again."""
    folders = [word for folder in data for word in ("--data", str(folder))]
    return shlex.join(["pstn-calibrate", "--checkpoint", str(checkpoint), *folders])


@command
@click.option("--checkpoint", type=options.PATH, required=True, help="A file from pstn-train. It is updated in place.")
@click.option(
    "--data",
    type=options.PATH,
    required=True,
    multiple=True,
    help="The photos, as in training. The test part is not used.",
)
@wanted_precision_option(str(WANTED_PRECISION))
@options.taxonomy
@options.not_moths
@click.option("--teachable", is_flag=True, help="Add what pstn-teach needs, if the checkpoint lacks it.")
def main(
    checkpoint: Path,
    data: tuple[Path, ...],
    wanted_precision: float | None,
    taxonomy: Path | None,
    not_moths: Path | None,
    teachable: bool,
) -> None:
    """Fit again which names are safe to state, with other data or another aim. Export afterwards."""
    from pstn.calibration.calibrating import calibrate, save
    from pstn.train.checkpoint import Checkpoint
    from pstn.train.data.not_moths import load_not_moths
    from pstn.train.data.split import Collection
    from pstn.train.data.taxonomy import find_taxonomy, read_taxonomy
    from pstn.train.device import best_device

    loaded = Checkpoint.load(checkpoint)
    collection = Collection.read(*data, classes=loaded.classes, split=loaded.split)
    if taxonomy:
        loaded = replace(loaded, taxonomy=find_taxonomy(loaded.classes, collection, read_taxonomy(taxonomy)))
    others = load_not_moths(not_moths, loaded.model.recipe.input_size) if not_moths else None
    wanted = wanted_precision or WANTED_PRECISION
    calibrated = calibrate(loaded, collection, wanted, others, device=best_device(), teachable=teachable)
    outcome = calibrated.support.describe(as_typed(checkpoint, data))
    if wanted_precision and not calibrated.support.is_reached:
        raise PstnError(f"{checkpoint} is unchanged. Calibrated so, it {outcome}")
    save(calibrated, checkpoint)
    click.echo(f"{checkpoint} {outcome}")
