"""pstn-train"""

import logging
from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.options import PATH
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import MAX_SAMPLES, MAX_SEED
from pstn.train.choices import METHODS

logger = logging.getLogger(__name__)


@command
@click.option("--data", type=PATH, required=True, help="A folder per class, or the EU-Moths layout.")
@click.option("--out", type=PATH, required=True, help="The checkpoint. Metrics go beside it, in NAME.run/.")
@click.option(
    "--recipe", default="paper", metavar="paper|paper-cpu|fast|FILE.toml", help="The flags below override it."
)
@click.option("--backbone", metavar="TIMM_NAME", help="Any timm model.")
@click.option("--weights", metavar="SOURCE", help="pretrained (timm's), a file, a Hub repository, or none.")
@click.option("--method", type=click.Choice(list(METHODS)))
@click.option("--epochs", type=click.IntRange(0))
@click.option("--samples", type=click.IntRange(1, MAX_SAMPLES), help="S, the poses per image.")
@click.option("--fold", type=click.IntRange(0), help="The test fold of the EU-Moths layout.  [default: 0]")
@click.option("--seed", type=click.IntRange(0, MAX_SEED))
@options.taxonomy
@click.option("--resume", is_flag=True, help="Continue from the last finished stage or epoch of the same command.")
def main(
    data: Path, out: Path, recipe: str, fold: int | None, taxonomy: Path | None, resume: bool, **overrides: object
) -> None:
    """Train a model on labelled photos, and keep the epoch with the best validation accuracy."""
    from pstn.train.recipe import load_recipe

    chosen = load_recipe(recipe, **overrides)
    if overrides["samples"] and not chosen.parts.takes_samples:
        logger.warning("%s draws no poses, so --samples is ignored.", chosen.method)

    from pstn.train.data.split import Collection
    from pstn.train.data.taxonomy import read_table
    from pstn.train.fitting.distributed import join_processes
    from pstn.train.fitting.training import train

    table = read_table(taxonomy) if taxonomy else None
    with join_processes() as processes:
        outcome = train(chosen, Collection.read(data), out, processes, fold=fold, resume=resume, table=table)
    if outcome:
        click.echo(f"{out}: epoch {outcome.best.epoch}, validation top-1 {outcome.best.validation_top1:.1%}")
        if outcome.unreadable:
            raise PstnError(f"{out} is usable, but {outcome.unreadable} photos, named above, could not be read.")
