"""pstn-infer"""

import re
from pathlib import Path
from typing import Any

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.io.files import real_path


def _resolution(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×]\s*([1-9]\d{0,4})\s*", text)):
        raise click.BadParameter("give width and height, as in 3840x2160.")
    return int(match[1]), int(match[2])


def _region(_: click.Context, __: click.Parameter, text: str) -> tuple[float, ...]:
    try:
        x, y, width, height = map(float, text.split(","))
        if x >= 0 and y >= 0 and 0 < width <= 1.0001 - x and 0 < height <= 1.0001 - y:
            return x, y, width, height
    except ValueError:
        pass
    raise click.BadParameter("give four fractions of the frame that lie within it, as in 0.1,0,0.8,0.9.")


@command
@click.argument("paths", nargs=-1, type=options.PATH, metavar="[PATH]...")
@click.option("--camera", metavar="DEVICE|URL|PIPELINE", help="A V4L2 device, a stream or a GStreamer pipeline.")
@options.model
@click.option("--crops", is_flag=True, help="Each image is one specimen, not a trap frame.")
@options.backend
@options.precision
@click.option("--format", "form", type=click.Choice(["text", "jsonl", "csv"]), default="text")
@click.option("--db", type=options.PATH, help="Keep the night in this SQLite file. The same command continues it.")
@click.option("--timezone", metavar="ZONE", help="The trap's, such as Europe/Copenhagen.  [default: this machine's]")
@click.option("--time-from", type=click.Choice(["exif", "filename"]), default="exif", help="Where a photo has both.")
@click.option("--species", type=options.PATH, help="A list of the species in the region. Others are never named.")
@click.option("--region", callback=_region, default="0,0,1,1", metavar="X,Y,W,H", help="The sheet, in fractions.")
@click.option(
    "--min-size",
    type=click.FloatRange(0.001, 1),
    callback=options.number,
    default=0.012,
    help="The shortest insect, as a fraction of the frame's width.",
)
@click.option("--save-frames", type=options.PATH, metavar="DIR", help="Save frames with boxes and names drawn.")
@click.option("--max-frames", type=click.IntRange(1, 10**12), help="Stop after this many frames.")
@click.option("--resolution", callback=_resolution, metavar="WxH", help="Of a V4L2 camera.  [default: its largest]")
@click.option(
    "--interval",
    type=click.FloatRange(0, 86400),
    callback=options.number,
    default=0.0,
    help="Seconds between a camera's frames. 0 takes them as fast as they are named.",
)
@click.option(
    "--stall-seconds",
    type=click.FloatRange(0.1, 86400),
    callback=options.number,
    default=10.0,
    help="Reconnect a camera that is silent this long.",
)
@options.max_batch
@options.workspace
@click.option("--build-engine", is_flag=True, help="Build and check this node's engine, and exit.")
def main(paths: tuple[Path, ...], camera: str | None, build_engine: bool, **flags: Any) -> None:
    """Name the moths in images, folders, videos or a camera's frames."""
    if [bool(paths), camera is not None, build_engine].count(True) != 1:
        raise click.UsageError("Give exactly one of PATH..., --camera and --build-engine.")
    if flags["crops"] and flags["db"]:
        raise click.UsageError("--db keeps visits, and --crops has none. Leave one out; --format csv lists crops.")
    if camera is None and (flags["interval"] or flags["resolution"]):
        raise click.UsageError("--interval and --resolution are for --camera.")
    if (drawn := flags["save_frames"]) and any(real_path(drawn).is_relative_to(real_path(path)) for path in paths):
        raise click.UsageError("--save-frames is inside the input, and its pictures would be counted. Name another.")

    from pstn.runtime.commands.inference import Job, provision, run

    job = Job(paths, camera, **flags)
    if build_engine:
        click.echo(provision(job))
    else:
        run(job)
