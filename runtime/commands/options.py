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


def reject_nan(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    """Refuse `nan`, which passes every `click.FloatRange`. Use it as an option's callback."""
    if value is not None and math.isnan(value):
        raise click.BadParameter("give a number.")
    return value


detector = click.option(
    "--detector", type=click.Choice(DETECTORS), default="auto", help="auto takes the bundle's learned one, if any."
)
min_size = click.option(
    "--min-size",
    type=click.FloatRange(0.001, 1),
    callback=reject_nan,
    default=MIN_SIZE,
    help="The shortest insect, as a fraction of the frame's width.",
)


def argument_or_flag(name: str, flag: str, *, several: bool = False) -> Callable[[Callable[..., None]], Any]:
    """Make a decorator that takes a path as an argument, or behind the flag that it has in the other commands.

    The command gets it as its parameter `name`: one path, or with `several` a tuple of them.
    """
    metavar = name.upper().removesuffix("S")

    def remember_flag(context: click.Context, _: click.Parameter, paths: tuple[Path, ...]) -> None:
        context.meta[flag] = paths

    def all_paths(context: click.Context, _: click.Parameter, arguments: tuple[Path, ...]) -> tuple[Path, ...]:
        paths: tuple[Path, ...] = arguments + context.meta.get(flag, ())
        if not paths:
            raise click.UsageError(f"Give {metavar}, as an argument or with {flag}.")
        return paths

    def only_path(context: click.Context, parameter: click.Parameter, argument: Path | None) -> Path:
        paths = all_paths(context, parameter, (argument,) if argument else ())
        if len(paths) > 1:
            raise click.UsageError(f"Give {metavar} once, as an argument or with {flag}.")
        return paths[0]

    if several:
        add_argument = click.argument(name, type=PATH, nargs=-1, callback=all_paths, metavar=f"{metavar}...")
    else:
        add_argument = click.argument(name, type=PATH, required=False, callback=only_path, metavar=metavar)
    add_flag = click.option(
        flag,
        f"{name}_flag",
        type=PATH,
        multiple=True,
        is_eager=True,  # So that it is read before the argument.
        expose_value=False,
        callback=remember_flag,
        help=f"The same as {metavar}.",
    )
    return lambda function: add_argument(add_flag(function))


def refuse_bundle_flags(model: Path, **given: object) -> None:
    """Raise a usage error if MODEL is a checkpoint, and one of these flags, which need a bundle, is set."""
    if not model.is_file():
        return
    for name, value in given.items():
        if value:
            raise click.UsageError(f"--{name} needs MODEL to be a bundle. Leave it out, or run pstn-export first.")
