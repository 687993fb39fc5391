"""Reading season.toml. A fault is named with its line."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

import msgspec
from msgspec import Meta

from pstn.runtime.detection.base import WHOLE_FRAME
from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.text import read_text, read_toml
from pstn.runtime.reports.deployment import OF_ONE_TRAP, Deployment
from pstn.runtime.settings import MAX_TRAP_NAME, MIN_SIZE, SEASON_FIELDS, SHEET_WIDTHS_MM, is_region

MAX_TRAPS = 10_000
_OF_ONE = ("name", "frames", "database", "latitude", "longitude")
_PATHS = ("frames", "database", "species")
_HEADER = re.compile(r"\s*\[")
_ZONES = frozenset(available_timezones())


class Trap(msgspec.Struct, frozen=True, kw_only=True):
    """docs/season.md explains each field. Paths are as from the working folder."""

    name: Annotated[str, Meta(min_length=1, max_length=MAX_TRAP_NAME)]
    frames: str | None = None
    database: str | None = None
    timezone: str | None = None
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    species: str | tuple[str, ...] | None = None
    region: tuple[float, ...] = WHOLE_FRAME
    sheet_width_mm: Annotated[float, Meta(ge=SHEET_WIDTHS_MM[0], le=SHEET_WIDTHS_MM[1])] | None = None
    exclude: tuple[str, ...] = ()
    min_size: Annotated[float, Meta(ge=0.001, le=1)] = MIN_SIZE
    detector: Literal["auto", "sheet", "learned"] = "auto"
    time_from: Literal["exif", "filename"] = "exif"
    video_clock: Literal["auto", "utc", "local"] = "auto"
    lines: dict[str, str] = {}
    """Where each field was written, for messages."""

    def where(self, field: str) -> str:
        return self.lines.get(field, self.lines["trap"])


def read_traps(path: Path) -> list[Trap]:
    if not path.is_file():
        raise PstnError(f"There is no file {path}. Copy examples/season.toml, and fill it in.")
    shared, (top, *blocks) = read_toml(path), _lines_of_keys(path)
    tables = shared.pop("trap", [])
    tables = [tables] if isinstance(tables, dict) else tables
    for_all = ({*SEASON_FIELDS, *Deployment.__struct_fields__} | {"trap"}).difference(_OF_ONE)
    _refuse_strangers(
        shared, for_all, {key: line for block in (*blocks[::-1], top) for key, line in block.items()}, path
    )
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise PstnError(f"{path} lists no trap. Begin each with a line [[trap]], as in examples/season.toml.")
    if len(tables) > MAX_TRAPS:
        raise PstnError(f"{path} is over the limit of {MAX_TRAPS:,} traps. Split it.")
    defaults = {name: value for name, value in shared.items() if name in SEASON_FIELDS}
    blocks = blocks if len(blocks) == len(tables) else [{}] * len(tables)  # They are written inline.
    traps = []
    for table, own in zip(tables, blocks, strict=True):
        lines = {"trap": str(path)} | {name: line for name, line in top.items() if name in {*defaults, "trap"}} | own
        _refuse_strangers(table, {"name", *SEASON_FIELDS, *OF_ONE_TRAP}, lines, lines["trap"])
        traps.append(_trap(defaults | table, lines, path.parent))
    _refuse_repeats(traps)
    return traps


def _lines_of_keys(path: Path) -> list[dict[str, str]]:
    """Find where each key stands: above the first table, and in each table. TOML's parser does not say."""
    blocks: list[dict[str, str]] = [{}]
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if key := re.match(r"""\s*(?:\[+\s*["']?([\w-]+)|["']?([\w -]*\w)["']?\s*=)""", line):
            blocks += [{}] * bool(_HEADER.match(line) and line.partition("#")[0].rstrip().endswith("]"))
            blocks[-1].setdefault(key[1] or key[2], f"{path}, line {number}")
    return blocks


def _refuse_strangers(table: dict[str, Any], known: set[str], lines: dict[str, str], otherwise: object) -> None:
    for name in (name for name in table if name not in known):
        if name in _OF_ONE:
            remedy = "It belongs to one trap, so put it below a line [[trap]]."
        elif name in Deployment.__struct_fields__:
            remedy = "The project's fields go above the first [[trap]]."
        else:
            remedy = _suggestion(name, known) or "docs/season.md lists the fields."
        raise PstnError(f"{lines.get(name, otherwise)}: `{name[:60]}` is no field here. {remedy}")


def _suggestion(typed: str, known: Iterable[str]) -> str:
    by_case = {name.casefold(): name for name in known}
    ends = [name for name in sorted(by_case) if name.endswith(f"/{typed.casefold()}")]
    close = ends or difflib.get_close_matches(typed.casefold()[:60], by_case, 1, 0.5)
    return f"Did you mean `{by_case[close[0]]}`?" if close else ""


def _trap(table: dict[str, Any], lines: dict[str, str], folder: Path) -> Trap:
    def fault(field: str, cause: str) -> PstnError:
        return PstnError(f"{lines.get(field, lines['trap'])}: {cause}")

    given = {name: value.strip() if isinstance(value, str) else value for name, value in table.items()}
    for name, value in given.items():
        if isinstance(value, str) and name in Trap.__struct_fields__ and not (value and _is_one_line(value)):
            raise fault(name, f"`{name}` is empty, or has a backslash that TOML reads as a code. Write paths with /.")
        if name in ("name", *_PATHS) and type(value) is int:
            given[name] = value = str(value)
        if isinstance(value, str) and name in _PATHS:
            given[name] = str(folder / os.path.expanduser(value.replace("\\", "/")))  # noqa: PTH111 - It never raises.
        elif isinstance(value, str) and name in ("region", "exclude"):
            given[name] = [side.strip() for side in value.split(",")] if name == "region" else [value]
    try:
        trap = msgspec.convert(given | {"lines": lines}, Trap, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        field = re.split(r"\W", place)[0]
        raise fault(field, f"{f'`{field}`' if field else 'this trap'}: {cause}. See docs/season.md.") from None
    if not (trap.frames or trap.database):
        raise fault("trap", f"the trap {trap.name} needs `frames`, the folder of its cards, or `database`.")
    if trap.frames and not trap.timezone:
        raise fault("trap", f'the trap {trap.name} needs a `timezone`, such as "Europe/Copenhagen".')
    if trap.timezone and trap.timezone not in _ZONES:
        remedy = _suggestion(trap.timezone, _ZONES) or "Give a name such as Europe/Copenhagen."
        raise fault("timezone", f"{trap.timezone[:60]!r} is not a time zone. {remedy}")
    if (trap.latitude is None) != (trap.longitude is None):
        raise fault("trap", f"the trap {trap.name} needs both `latitude` and `longitude`, or neither.")
    if not is_region(trap.region):
        raise fault("region", "`region` needs x, y, width and height as fractions, as in [0.1, 0, 0.8, 0.9].")
    return trap


def _is_one_line(text: str) -> bool:
    return not re.search(r"[\x00-\x1f]", text)


def _refuse_repeats(traps: list[Trap]) -> None:
    names: dict[str, Trap] = {}
    for trap in traps:
        if (first := names.setdefault(trap.name.casefold(), trap)) is not trap:
            raise PstnError(f"{trap.where('name')}: {first.where('name')} has the name {trap.name} too. Change one.")
    folders = sorted(((real_path(Path(t.frames)).parts, t) for t in traps if t.frames), key=lambda pair: pair[0])
    for (outer, first), (inner, second) in pairwise(folders):
        if inner[: len(outer)] == outer and not first.exclude:
            raise PstnError(
                f"{second.where('frames')}: these frames are also the trap {first.name}'s, and would count twice. "
                "Give each trap a folder of its own."
            )
