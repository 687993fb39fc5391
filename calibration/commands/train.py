"""pstn-train"""

import logging
from pathlib import Path
from typing import Any

import click

from pstn.calibration.commands.calibrate import as_typed, wanted_precision_option
from pstn.runtime.commands import options
from pstn.runtime.commands.options import PATH
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import MAX_SAMPLES, MAX_SEED
from pstn.train.choices import METHODS, WANTED_PRECISION

logger = logging.getLogger(__name__)

_CLASSIFIER_FLAGS = ("method", "samples", "taxonomy", "wanted_precision", "not_moths")


@command
@click.option("--task", type=click.Choice(["classifier", "detector"]), default="classifier")
@click.option("--data", type=PATH, multiple=True, help="A folder per class, or the EU-Moths layout. May be repeated.")
@click.option("--out", type=PATH, required=True, help="The checkpoint. Metrics go beside it, in NAME.run/.")
@click.option(
    "--recipe",
    metavar="paper|paper-cpu|fast|best|edge|FILE.toml",
    help="The flags below override it.  [default: paper]",
)
@click.option("--backbone", metavar="TIMM_NAME", help="Any timm model.")
@click.option("--weights", metavar="SOURCE", help="pretrained (timm's), a file, a Hub repository, or none.")
@click.option("--method", type=click.Choice(list(METHODS)))
@click.option("--epochs", type=click.IntRange(0))
@click.option("--samples", type=click.IntRange(1, MAX_SAMPLES), help="S, the poses per image.")
@click.option("--fold", type=click.IntRange(0), help="The test fold of the EU-Moths layout.  [default: 0]")
@click.option("--seed", type=click.IntRange(0, MAX_SEED))
@options.taxonomy
@wanted_precision_option(str(WANTED_PRECISION))
@options.not_moths
@click.option("--frames", type=PATH, multiple=True, metavar="DIR", help="For a detector: a trap's unlabelled frames.")
@click.option("--boxes", type=PATH, multiple=True, metavar="DIR", help="For a detector: a COCO or YOLO export.")
@click.option(
    "--start-from",
    metavar="FILE.pt",
    help="Keep this model's localizer and features, so that only new photos take time. A detector is trained further.",
)
@click.option("--resume", is_flag=True, help="Continue from the last finished stage or epoch of the same command.")
def main(task: str, frames: tuple[Path, ...], boxes: tuple[Path, ...], **flags: Any) -> None:
    """Train and calibrate a classifier on labelled photos, or train a detector on photos and a trap's frames."""
    if task == "classifier":
        if frames or boxes:
            raise click.UsageError("--frames and --boxes are for --task detector.")
        if not flags["data"]:
            raise click.UsageError("Missing option '--data'.")
        _train_classifier(**flags)
    else:
        for name in _CLASSIFIER_FLAGS:
            if flags.pop(name):
                flag = name.replace("_", "-")
                raise click.UsageError(f"--{flag} is for a classifier. Leave it out with --task detector.")
        if not (flags["data"] or frames or boxes):
            raise click.UsageError("A detector learns from --data and --frames, or from --boxes. Give some of them.")
        _train_detector(frames, boxes, **flags)


def _train_classifier(
    data: tuple[Path, ...],
    out: Path,
    recipe: str | None,
    fold: int | None,
    taxonomy: Path | None,
    wanted_precision: float | None,
    not_moths: Path | None,
    start_from: str | None,
    resume: bool,
    **overrides: object,
) -> None:
    from pstn.train.recipe import load_recipe

    # A fault in the recipe is told at once, before torch is imported.
    chosen = load_recipe("paper" if recipe is None else recipe, **overrides)
    if overrides["samples"] and not chosen.parts.takes_samples:
        logger.warning("%s draws no poses, so --samples is ignored.", chosen.method)

    from pstn.calibration.calibrating import calibrate, save
    from pstn.train.checkpoint import Checkpoint
    from pstn.train.data.not_moths import load_not_moths
    from pstn.train.data.split import Collection
    from pstn.train.data.taxonomy import read_taxonomy
    from pstn.train.fitting.distributed import join_processes
    from pstn.train.fitting.run_folder import kept_folders, locked_run
    from pstn.train.fitting.training import train

    table = read_taxonomy(taxonomy) if taxonomy else None
    others = load_not_moths(not_moths, chosen.input_size) if not_moths else None
    with join_processes() as processes:
        collection = Collection.read(*data, table=table)
        earlier = Path(start_from) if start_from else None
        outcome = train(chosen, collection, out, processes, fold=fold, resume=resume, table=table, start_from=earlier)
    if outcome is None:  # Only the main process goes on to calibrate.
        return
    best = outcome.best
    click.echo(f"{out}: epoch {best.epoch}, validation top-1 {best.validation_top1:.1%} over {outcome.scored_on}")
    logger.info("Calibrating. If that is cut short, this finishes it: %s", as_typed(out, data))
    with locked_run(out):
        wanted = wanted_precision or WANTED_PRECISION
        findings, _ = kept_folders(out)
        calibrated = calibrate(
            Checkpoint.load(out), collection, wanted, others, device=processes.device, findings=findings
        )
        save(calibrated, out)
    click.echo(f"{out} {calibrated.support.describe(as_typed(out, data))}")
    unreadable = outcome.unreadable
    if others:
        unreadable += others.unreadable
    if unreadable:
        raise PstnError(f"{out} is usable, but {unreadable} photos, named above, could not be read.")


def _train_detector(
    frames: tuple[Path, ...],
    boxes: tuple[Path, ...],
    data: tuple[Path, ...],
    out: Path,
    recipe: str | None,
    fold: int | None,
    resume: bool,
    **overrides: object,
) -> None:
    from pstn.train.detector.recipe import load_detector_recipe

    chosen = load_detector_recipe(recipe, **overrides)

    from pstn.train.detector.training import train_detector
    from pstn.train.detector.training_data import load_training_data
    from pstn.train.fitting.run_folder import locked_run, refuse_as_checkpoint

    refuse_as_checkpoint(out)
    with locked_run(out):
        material = load_training_data(chosen, data, frames, boxes, fold)
        outcome = train_detector(chosen, material, out, resume=resume)
    click.echo(f"{out}: F1 {outcome.rates['f1']:.1%} on {outcome.scored_on}; see {outcome.sheet}")
    if material.unreadable:
        raise PstnError(f"{out} is usable, but {material.unreadable} images, named above, could not be read.")
