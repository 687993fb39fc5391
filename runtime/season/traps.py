"""Reads from season.toml what a season needs to run each trap."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import available_timezones

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.settings import TrapSettings
from pstn.runtime.store.traps import Position
from pstn.runtime.trap_file import Stay, Table, read_trap_file, suggestion

_PATHS = ("frames", "database", "species")
_ZONES = frozenset(available_timezones())


class _SourceAndPosition(msgspec.Struct):
    frames: str | None = None
    database: str | None = None
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None


@dataclass(frozen=True)
class SeasonTrap:
    """One [[trap]] table. docs/season.md explains each field. Paths are as from the working folder."""

    stay: Stay
    settings: TrapSettings
    frames: str | None
    database: str | None
    position: Position | None
    table: Table = field(compare=False)

    @property
    def name(self) -> str:
        return self.stay.name


def read_season(path: Path) -> list[SeasonTrap]:
    """Read season.toml, or raise an error that names the line at fault."""
    if not path.is_file():
        raise PstnError(f"There is no file {path}. Copy examples/season.toml, and fill it in.")
    file = read_trap_file(path)
    for name in file.top.values.keys() & {"latitude", "longitude"}:
        raise file.top.fault(name, f"`{name}` belongs to one trap, so put it below a line [[trap]].")
    if not file.traps:
        raise PstnError(f"{path} lists no trap. Begin each with a line [[trap]], as in examples/season.toml.")
    traps = [_read_trap(stay, table.below(file.top), path.parent) for stay, table in file.traps]
    _refuse_shared_folders(traps)
    return traps


def _read_trap(stay: Stay, table: Table, folder: Path) -> SeasonTrap:
    parsed = _parse_text_fields(table, folder)
    settings = table.convert(TrapSettings, **parsed)
    source = table.convert(_SourceAndPosition, **parsed)
    if not (source.frames or source.database):
        raise table.fault("trap", f"the trap {stay.name} needs `frames`, the folder of its cards, or `database`.")
    if source.frames and not settings.timezone:
        raise table.fault("trap", f'the trap {stay.name} needs a `timezone`, such as "Europe/Copenhagen".')
    if settings.timezone and settings.timezone not in _ZONES:
        remedy = suggestion(settings.timezone, _ZONES) or "Give a name such as Europe/Copenhagen."
        raise table.fault("timezone", f"{settings.timezone[:60]!r} is not a time zone. {remedy}")
    position = None
    if source.latitude is not None and source.longitude is not None:
        position = Position(source.latitude, source.longitude)
    elif source.latitude is not None or source.longitude is not None:
        raise table.fault("trap", f"the trap {stay.name} needs both `latitude` and `longitude`, or neither.")
    return SeasonTrap(
        stay=stay, settings=settings, frames=source.frames, database=source.database, position=position, table=table
    )


def _parse_text_fields(table: Table, folder: Path) -> dict[str, Any]:
    """Parse those of a table's texts that stand for a path or a list. Paths are from `folder`."""
    parsed: dict[str, Any] = {}
    for name in ("name", "frames", "database", *TrapSettings.__struct_fields__):
        text = table.values.get(name)
        if not isinstance(text, str):
            continue
        if not text or re.search(r"[\x00-\x1f]", text):
            raise table.fault(
                name, f"`{name}` is empty, or has a backslash that TOML reads as a code. Write paths with /."
            )
        if name in _PATHS:
            path = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 - Path's raises for an unknown user.
            parsed[name] = str(folder / path)
        elif name == "region":
            parsed[name] = [side.strip() for side in text.split(",")]
        elif name == "exclude":
            parsed[name] = [text]
    return parsed


def _refuse_shared_folders(traps: list[SeasonTrap]) -> None:
    """Refuse a trap whose folder is another trap's, or lies in it."""
    folders = [(real_path(Path(trap.frames)), trap) for trap in traps if trap.frames]
    folders.sort(key=lambda pair: pair[0].parts)  # A folder then comes just before those within it.
    for (outer, first), (inner, second) in pairwise(folders):
        if inner.is_relative_to(outer) and first.name != second.name and not first.settings.exclude:
            raise second.table.fault(
                "frames",
                f"these frames are also the trap {first.name}'s, and would count twice. "
                "Give each trap a folder of its own.",
            )
