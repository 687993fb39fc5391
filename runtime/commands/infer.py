"""pstn-infer"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.io.files import real_path
from pstn.runtime.settings import MAX_THREADS, SHEET_WIDTHS_MM, TIME_SOURCES, VIDEO_CLOCKS, TrapSettings, is_region


def _resolution(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×]\s*([1-9]\d{0,4})\s*", text)):
        raise click.BadParameter("give width and height, as in 3840x2160.")
    return int(match[1]), int(match[2])


def _region(_: click.Context, __: click.Parameter, text: str) -> tuple[float, ...]:
    with suppress(ValueError):
        if is_region(sides := tuple(map(float, text.split(",")))):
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
@click.option("--format", "form", type=click.Choice(["text", "jsonl", "csv"]), default="text")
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
@click.option("--region", callback=_region, default="0,0,1,1", metavar="X,Y,W,H", help="The sheet, in fractions.")
@options.detector
@options.min_size
@click.option(
    "--sheet-width-mm",
    type=click.FloatRange(*SHEET_WIDTHS_MM),
    callback=options.number,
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
    callback=options.number,
    default=10.0,
    help="The most that --keep-frames may hold.",
)
@click.option("--max-frames", type=click.IntRange(1, 10**12), help="Stop after this many frames.")
@click.option(
    "--resolution", callback=_resolution, metavar="WxH", help="Of a USB or Pi camera.  [default: its largest]"
)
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
@click.option(
    "--threads", type=click.IntRange(1, MAX_THREADS), help="The most that work at once.  [default: all cores]"
)
@click.option("--build-engine", is_flag=True, help="Build and check this node's engine, and exit.")
def main(paths: tuple[Path, ...], camera: str | None, build_engine: bool, reidentify: bool, **flags: Any) -> None:
    """Name the moths in images, folders, videos or a camera's frames."""
    if [bool(paths), camera is not None, build_engine, reidentify].count(True) != 1:
        raise click.UsageError("Give exactly one of PATH..., --camera, --reidentify and --build-engine.")
    if reidentify and not flags["db"]:
        raise click.UsageError("--reidentify needs --db: the database whose visits are to be named again.")
    if flags["crops"] and (flags["trap"] or flags["keep_frames"] or flags["sheet_width_mm"]):
        raise click.UsageError(
            "--trap, --keep-frames and --sheet-width-mm are for a trap's frames. Leave them out with --crops."
        )
    if flags["crops"] and flags["detector"] != "auto":
        raise click.UsageError("With --crops nothing is detected. Leave out --detector.")
    if flags["correct"] and not (paths and flags["db"]):
        raise click.UsageError("--correct needs PATH and --db: the files, and the database that has them.")
    if not paths and flags["exclude"]:
        raise click.UsageError("--exclude is for PATH.")
    if flags["crops"] and flags["db"]:
        raise click.UsageError("--db keeps visits, and --crops has none. Leave one out; --format csv lists crops.")
    if camera is None and (flags["interval"] or flags["resolution"] or flags["keep_frames"]):
        raise click.UsageError("--interval, --resolution and --keep-frames are for --camera.")
    if (drawn := flags["save_frames"]) and any(real_path(drawn).is_relative_to(real_path(path)) for path in paths):
        raise click.UsageError("--save-frames is inside the input, and its pictures would be counted. Name another.")

    if flags["dry_run"] and (not paths or flags["crops"]):
        raise click.UsageError("--dry-run is for a trap's frames in PATH. Give PATH, and leave out --crops.")
    flags["species"] = flags["species"] and str(flags["species"])
    settings = TrapSettings(**{name: flags.pop(name) for name in TrapSettings.__struct_fields__})
    if flags.pop("dry_run"):
        from pstn.runtime.commands.dry_run import print_plan

        print_plan(paths, settings, flags["db"], flags["trap"])
        return

    from pstn.runtime.commands import inference

    job = inference.Job(paths, camera, settings, **flags)
    if build_engine:
        click.echo(inference.provision(job))
    elif reidentify:
        click.echo(inference.reidentify(job))
    else:
        inference.run(job)
