"""pstn-infer"""

import re
from pathlib import Path
from typing import Any

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command


def _resolution(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×]\s*([1-9]\d{0,4})\s*", text)):
        raise click.BadParameter("give width and height, as in 3840x2160.")
    return int(match[1]), int(match[2])


@command
@click.argument("paths", nargs=-1, type=options.PATH, metavar="[PATH]...")
@click.option("--camera", metavar="DEVICE|URL|PIPELINE", help="A V4L2 device, a stream or a GStreamer pipeline.")
@options.model
@click.option("--crops", is_flag=True, help="Each image is one specimen, not a trap frame.")
@options.backend
@options.precision
@click.option("--format", "form", type=click.Choice(["text", "jsonl", "csv"]), default="text")
@click.option("--max-frames", type=click.IntRange(1, 10**12), help="Stop after this many frames.")
@click.option("--resolution", callback=_resolution, metavar="WxH", help="Of a V4L2 camera.  [default: its largest]")
@options.max_batch
@options.workspace
@click.option("--build-engine", is_flag=True, help="Build and check this node's engine, and exit.")
def main(paths: tuple[Path, ...], camera: str | None, build_engine: bool, **flags: Any) -> None:
    """Name the moths in images, folders, videos or a camera's frames."""
    if [bool(paths), camera is not None, build_engine].count(True) != 1:
        raise click.UsageError("Give exactly one of PATH..., --camera and --build-engine.")

    from pstn.runtime.inference import Job, provision, run

    job = Job(paths, camera, **flags)
    if build_engine:
        click.echo(provision(job))
    else:
        run(job)
