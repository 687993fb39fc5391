"""pstn-calibrate"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import MAX_SAMPLES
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
    words = ["pstn-calibrate", "--checkpoint", str(checkpoint)]
    for folder in data:
        words += ["--data", str(folder)]
    return shlex.join(words)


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
@click.option("--samples", type=click.IntRange(1, MAX_SAMPLES), help="S, the poses per image.  [default: as before]")
@click.option("--teachable", is_flag=True, help="Add what pstn-teach needs, if the checkpoint lacks it.")
def main(
    checkpoint: Path,
    data: tuple[Path, ...],
    wanted_precision: float | None,
    taxonomy: Path | None,
    not_moths: Path | None,
    samples: int | None,
    teachable: bool,
) -> None:
    """Fit again which names are safe to state, with other data or another aim. Export afterwards."""
    from pstn.calibration.calibrating import calibrate, save, set_samples
    from pstn.train.checkpoint import Checkpoint
    from pstn.train.data.not_moths import load_not_moths
    from pstn.train.data.split import Collection
    from pstn.train.data.taxonomy import find_taxonomy, read_taxonomy
    from pstn.train.device import best_device

    loaded = Checkpoint.load(checkpoint)
    if samples:
        set_samples(loaded, samples)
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
