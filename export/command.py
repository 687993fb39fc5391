"""pstn-export"""

from pathlib import Path
from typing import Literal

import click
from click.core import ParameterSource

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import MAX_SAMPLES, MAX_SEED, PRECISIONS


def _parse_samples(context: click.Context, parameter: click.Parameter, text: str | None) -> object:
    if text in (None, "fewest"):
        return text
    return click.IntRange(1, MAX_SAMPLES)(text, parameter, context)


@command
@click.option("--checkpoint", type=options.PATH, help="A file from pstn-train.")
@click.option(
    "--bundle",
    type=options.PATH,
    help="In place of --checkpoint: copy this bundle to --out with only the graphs of --precision.",
)
@click.option("--out", type=options.PATH, help="The bundle.  [default: the checkpoint's path with .pstn]")
@click.option("--trt", is_flag=True, help="Also build and check a TensorRT engine for this machine's GPU.")
@click.option(
    "--precision",
    "precisions",
    type=click.Choice(PRECISIONS),
    multiple=True,
    help="May be repeated.  [default: fp32, fp16, and int8 if its accuracy is proven]",
)
@click.option(
    "--samples",
    callback=_parse_samples,
    metavar="S|fewest",
    help="Give every crop so many. fewest measures the smallest S that keeps the accuracy, on --data.  "
    "[default: as calibrated, with an early stop where that is proven]",
)
@click.option("--seed", type=click.IntRange(0, MAX_SEED), default=0, help="Of the frozen noise.")
@click.option(
    "--data",
    type=options.PATH,
    multiple=True,
    help="Take validation photos from these folders. --precision int8 needs it.",
)
@click.option("--detector", type=options.PATH, help="Add this file from pstn-train --task detector to the bundle.")
@options.max_batch
@options.workspace
def main(
    checkpoint: Path | None,
    bundle: Path | None,
    out: Path | None,
    trt: bool,
    precisions: tuple[str, ...],
    samples: int | Literal["fewest"] | None,
    seed: int,
    data: tuple[Path, ...],
    detector: Path | None,
    max_batch: int,
    workspace_mb: int,
) -> None:
    """Freeze a checkpoint into ONNX graphs, and prove that they answer as PyTorch does."""
    if bundle:
        _copy_some_precisions(bundle, out, precisions)
        return
    if checkpoint is None:
        raise click.UsageError("Missing option '--checkpoint'.")
    if "int8" in precisions and not data:
        raise click.UsageError("--precision int8 is gated on the accuracy of validation photos. Pass --data.")
    if samples == "fewest" and not data:
        raise click.UsageError("--samples fewest is measured on validation photos. Pass --data.")

    from pstn.export.bundling import export_bundle

    out = out or checkpoint.parent / f"{checkpoint.stem}.pstn"
    export_bundle(checkpoint, out, precisions, samples, seed, data, detector)
    click.echo(out)
    if trt:
        try:
            _build_engines(out, precisions, max_batch, workspace_mb)
        except PstnError as error:
            raise PstnError(f"{out} is written and usable, but has no engine. {error}") from None


def _build_engines(path: Path, precisions: tuple[str, ...], max_batch: int, workspace_mb: int) -> None:
    """Build and check the engines of the precisions that were named, or else of a GPU's default."""
    from pstn.runtime.bundle.bundle import Bundle
    from pstn.runtime.classification.classifier import Classifier
    from pstn.runtime.detection.selection import DetectorChoice

    bundle = Bundle.open(path)
    asked = set(precisions).intersection(bundle.precisions)
    if "fp16" in asked:  # FP32 is then the fall-back, which a node builds if it comes to that.
        asked.discard("fp32")
    to_build: list[str | None] = [*sorted(asked)] if asked else [None]
    for precision in to_build:
        Classifier(path, "tensorrt", precision, max_batch=max_batch, workspace_mb=workspace_mb).close()
        with DetectorChoice.of(bundle, "auto").open("tensorrt", precision, workspace_mb):
            pass


def _copy_some_precisions(bundle: Path, out: Path | None, precisions: tuple[str, ...]) -> None:
    context = click.get_current_context()
    given = {name for name in context.params if context.get_parameter_source(name) is not ParameterSource.DEFAULT}
    if out is None or given != {"bundle", "out", "precisions"}:
        raise click.UsageError("--bundle takes --precision and --out, and no other option.")

    from pstn.export.subset import write_subset

    write_subset(bundle, out, precisions)
    click.echo(out)
