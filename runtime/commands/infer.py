"""pstn-infer: declares its flags, and starts the work that they ask for."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.infer_flags import InferFlags
from pstn.runtime.commands.shell import command
from pstn.runtime.settings import MAX_THREADS, SHEET_WIDTHS_MM, TIME_SOURCES, VIDEO_CLOCKS, TrapSettings, is_region

_RESOLUTION = re.compile(r"\s*(?P<width>[1-9]\d{0,4})\s*[xX×]\s*(?P<height>[1-9]\d{0,4})\s*")
_SECONDS_PER_DAY = 86400


def _parse_resolution(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = _RESOLUTION.fullmatch(text)
    if match is None:
        raise click.BadParameter("give width and height, as in 3840x2160.")
    return int(match["width"]), int(match["height"])


def _parse_region(_: click.Context, __: click.Parameter, text: str) -> tuple[float, ...]:
    with suppress(ValueError):
        sides = tuple(float(side) for side in text.split(","))
        if is_region(sides):
            return sides
    raise click.BadParameter("give four fractions of the frame that lie within it, as in 0.1,0,0.8,0.9.")


@command
@click.argument("paths", nargs=-1, type=options.PATH, metavar="[PATH]...")
@click.option(
    "--camera",
    metavar="DEVICE|URL|PIPELINE",
    help="A V4L2 device, a stream, a GStreamer pipeline, or rpicam-vid for a Raspberry Pi's module.",
)
@options.model
@click.option("--crops", is_flag=True, help="Each image is one specimen, not a trap frame.")
@options.backend
@options.precision
@click.option("--format", "output_format", type=click.Choice(["text", "jsonl", "csv"]), default="text")
@click.option("--db", type=options.PATH, help="Keep the night in this SQLite file. The same command continues it.")
@click.option("--dry-run", is_flag=True, help="Print the traps, nights and left-out files of PATH, and store nothing.")
@click.option("--reidentify", is_flag=True, help="Name the visits in --db again, with this model.")
@click.option("--correct", is_flag=True, help="Give files that --db has the times that are read now, and --trap.")
@click.option("--trap", metavar="NAME", help="All frames are of this trap.  [default: the stored one, or the folder's]")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out the files and folders that match.")
@click.option(
    "--timezone", metavar="ZONE", help="Such as Europe/Copenhagen.  [default: the stored one, or this machine's]"
)
@click.option("--time-from", type=click.Choice(TIME_SOURCES), default="exif", help="Where a photo has both.")
@click.option(
    "--video-clock",
    type=click.Choice(VIDEO_CLOCKS),
    default="auto",
    help="What the time inside a video is. auto is UTC, unless photos beside it show otherwise.",
)
@click.option("--species", type=options.PATH, help="A list of the species in the region. Others are never named.")
@click.option("--region", callback=_parse_region, default="0,0,1,1", metavar="X,Y,W,H", help="The sheet, in fractions.")
@options.detector
@options.min_size
@click.option(
    "--sheet-width-mm",
    type=click.FloatRange(*SHEET_WIDTHS_MM),
    callback=options.reject_nan,
    help="The real width of what the frame, or --region, shows. Visits then get their length.",
)
@click.option("--save-frames", type=options.PATH, metavar="DIR", help="Save frames with boxes and names drawn.")
@click.option(
    "--keep-frames",
    type=options.PATH,
    metavar="DIR",
    help="Keep a camera's untouched frames in which an insect arrived.",
)
@click.option(
    "--keep-frames-gb",
    type=click.FloatRange(0, 10**6, min_open=True),
    callback=options.reject_nan,
    default=10.0,
    help="The most that --keep-frames may hold.",
)
@click.option("--max-frames", type=click.IntRange(1, 10**12), help="Stop after this many frames.")
@click.option(
    "--resolution", callback=_parse_resolution, metavar="WxH", help="Of a USB or Pi camera.  [default: its largest]"
)
@click.option(
    "--interval",
    type=click.FloatRange(0, _SECONDS_PER_DAY),
    callback=options.reject_nan,
    default=0.0,
    help="Seconds between a camera's frames. 0 takes them as fast as they are named.",
)
@click.option(
    "--stall-seconds",
    type=click.FloatRange(0.1, _SECONDS_PER_DAY),
    callback=options.reject_nan,
    default=10.0,
    help="Reconnect a camera that is silent this long.",
)
@options.max_batch
@options.workspace
@click.option(
    "--threads", type=click.IntRange(1, MAX_THREADS), help="The most that work at once.  [default: all cores]"
)
@click.option("--build-engine", is_flag=True, help="Build and check this node's engine, and exit.")
def main(species: Path | None, **values: Any) -> None:
    """Name the moths in images, folders, videos or a camera's frames."""
    values["species"] = str(species) if species else None
    settings = TrapSettings(**{name: values.pop(name) for name in TrapSettings.__struct_fields__})
    flags = InferFlags(settings=settings, **values)
    flags.refuse_wrong_usage()

    if flags.dry_run:
        from pstn.runtime.commands.dry_run import print_plan

        print_plan(flags.paths, settings, flags.db, flags.trap)
        return

    from pstn.runtime.commands import inference

    if flags.build_engine:
        click.echo(inference.build_engine(flags))
    elif flags.reidentify:
        click.echo(inference.reidentify(flags))
    else:
        inference.run(flags)
