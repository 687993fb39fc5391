"""Flags that several commands take."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pstn.runtime.settings import BACKENDS, DETECTORS, MAX_BATCH, MIN_SIZE, RUNNING_PRECISIONS, Capacity

PATH = click.Path(path_type=Path, readable=False)

model = click.option(
    "--model",
    type=PATH,
    help="The bundle, or `none` to find and count insects without naming them.  "
    "[default: $PSTN_MODEL, else the only *.pstn in this folder]",
)
backend = click.option(
    "--backend", type=click.Choice(BACKENDS), default="auto", help="auto takes a GPU, or else the fastest on the CPU."
)
precision = click.option(
    "--precision",
    type=click.Choice(RUNNING_PRECISIONS),
    help="fastest also tries unproven ones.  [default: fp16 on a GPU; on a CPU, the fastest that export proved]",
)
not_moths = click.option("--not-moths", type=PATH, metavar="DIR", help="Crops of flies, beetles, dirt and the like.")
taxonomy = click.option("--taxonomy", type=PATH, metavar="FILE.csv", help="Each class's genus and family.")
max_batch = click.option(
    "--max-batch",
    type=click.IntRange(1, MAX_BATCH),
    default=Capacity.max_batch,
    help="The most crops in one pass. Each size has its own TensorRT engine.",
)
workspace = click.option(
    "--workspace",
    "workspace_mb",
    type=click.IntRange(1, 1 << 20),
    default=Capacity.workspace_mb,
    metavar="MB",
    help="Scratch memory that TensorRT may use.",
)


def number(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):  # No range excludes it.
        raise click.BadParameter("give a number.")
    return value


detector = click.option(
    "--detector", type=click.Choice(DETECTORS), default="auto", help="auto takes the bundle's learned one, if any."
)
min_size = click.option(
    "--min-size",
    type=click.FloatRange(0.001, 1),
    callback=number,
    default=MIN_SIZE,
    help="The shortest insect, as a fraction of the frame's width.",
)


def argument_or_flag(name: str, flag: str, *, several: bool = False) -> Callable[[Callable[..., None]], Any]:
    """Take a path as an argument, or behind the flag that it has in the other commands."""
    shown = name.upper().removesuffix("S") + "..." * several

    def keep(context: click.Context, _: click.Parameter, paths: tuple[Path, ...]) -> None:
        context.meta[flag] = paths

    def gather(context: click.Context, _: click.Parameter, given: Any) -> object:
        paths = (*(given if several else [given] if given else []), *context.meta.get(flag, ()))
        if not paths or (len(paths) > 1 and not several):
            raise click.UsageError(f"Give {shown.rstrip('.')}{' once' * bool(paths)}, as an argument or with {flag}.")
        return paths if several else paths[0]

    as_argument = click.argument(
        name, type=PATH, nargs=-1 if several else 1, required=False, callback=gather, metavar=shown
    )
    settings: dict[str, Any] = {"multiple": True, "is_eager": True, "expose_value": False, "callback": keep}
    as_flag = click.option(flag, f"{name}_flag", type=PATH, help=f"The same as {shown.rstrip('.')}.", **settings)
    return lambda function: as_argument(as_flag(function))


def refuse_bundle_flags(model: Path, **given: object) -> None:
    if model.is_file() and (flags := [f"--{name}" for name, value in given.items() if value]):
        raise click.UsageError(f"{flags[0]} needs MODEL to be a bundle. Leave it out, or run pstn-export first.")
