"""Reads season.toml and deployment files, which are one format. A fault is named with its line."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError, SettingError
from pstn.runtime.io.text import read_text, read_toml
from pstn.runtime.settings import MAX_TRAP_NAME, TrapSettings

MAX_TRAPS = 10_000
PLACE_FIELDS = ("id", "latitude", "longitude", "location")
"""They say where one deployment was."""
_SITE_FIELDS = ("country_code", "coarsen_degrees", "coordinate_uncertainty", "habitat", "camera_model", "comments")
_PROJECT_FIELDS = (
    "project",
    "contact",
    "email",
    "organization",
    "sampling_design",
    "rights_holder",
    "data_license",
    "media_license",
    "package_id",
    "media_url",
)
_OF_ONE_TABLE = ("name", "frames", "database", "first_night", "last_night")
_ANYWHERE = (*TrapSettings.__struct_fields__, *PLACE_FIELDS, *_SITE_FIELDS)
_KEY = re.compile(r"""\s*(?:\[+\s*["']?([\w-]+)|["']?([\w -]*\w)["']?\s*=)""")

S = TypeVar("S", bound=msgspec.Struct)


class Stay(msgspec.Struct, frozen=True):
    """The trap that a [[trap]] table describes, and in which nights."""

    name: Annotated[str, Meta(min_length=1, max_length=MAX_TRAP_NAME)]
    first_night: date | None = None
    last_night: date | None = None

    @property
    def is_dated(self) -> bool:
        return bool(self.first_night or self.last_night)

    def has(self, night: date | None) -> bool:
        if night is None:
            return self.first_night is None
        return (self.first_night or date.min) <= night <= (self.last_night or date.max)


@dataclass(frozen=True)
class Table:
    """The fields above the first [[trap]], or those of one."""

    values: dict[str, Any]
    lines: dict[str, str]
    """Where each field was written. The table itself is under "trap"."""

    def where(self, field: str) -> str:
        return self.lines.get(field, self.lines["trap"])

    def fault(self, field: str, cause: str) -> PstnError:
        return PstnError(f"{self.where(field)}: {cause}")

    def below(self, top: Table, but: Collection[str] = ()) -> Table:
        """Add what stands above all tables."""
        shared = {name: value for name, value in top.values.items() if name not in but}
        return Table(shared | self.values, {name: top.where(name) for name in shared} | self.lines)

    def convert(self, kind: type[S], **changes: object) -> S:
        """Check and return the fields that a struct has."""
        own = {name: value for name, value in (self.values | changes).items() if name in kind.__struct_fields__}
        try:
            return msgspec.convert(own, kind, strict=False)
        except SettingError as error:
            raise self.fault(error.name, f"`{error.name}`{str(error).removeprefix(error.name)}") from None
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$.")
            field = re.split(r"\W", place)[0]
            subject = f"`{field}`: " if field else ""
            named = field or next(iter(re.findall(r"`(\w+)`", cause)), "trap")
            raise self.fault(named, f"{subject}{cause}. docs/season.md and docs/reports.md list the fields.") from None


@dataclass(frozen=True)
class TrapFile:
    top: Table
    traps: list[tuple[Stay, Table]]


def read_trap_file(path: Path) -> TrapFile:
    values = read_toml(path)
    top_lines, *blocks = _lines_of_keys(path)
    tables = values.pop("trap", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise PstnError(f"{path} lists no trap. Begin each with a line [[trap]], as in examples/season.toml.")
    if len(tables) > MAX_TRAPS:
        raise PstnError(f"{path} is over the limit of {MAX_TRAPS:,} traps. Split it.")
    headings = {key: line for block in reversed(blocks) for key, line in block.items()}
    top = _table(values, headings | top_lines | {"trap": str(path)}, {*_ANYWHERE, *_PROJECT_FIELDS, "trap"})
    if len(blocks) != len(tables):  # They are written inline.
        blocks = [{}] * len(tables)
    own = [
        _table(table, {"trap": top_lines.get("trap", str(path))} | lines, {*_ANYWHERE, *_OF_ONE_TABLE})
        for table, lines in zip(tables, blocks, strict=True)
    ]
    traps = [(table.convert(Stay), table) for table in own]
    _refuse_overlaps(traps)
    return TrapFile(top, traps)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Suggest the known name that is nearest to a mistyped one, as a sentence. It is empty if none is near."""
    by_case = {name.casefold(): name for name in known}
    ends = [name for name in sorted(by_case) if name.endswith(f"/{typed.casefold()}")]
    close = ends or difflib.get_close_matches(typed.casefold()[:60], by_case, 1, 0.5)
    return f"Did you mean `{by_case[close[0]]}`?" if close else ""


def _lines_of_keys(path: Path) -> list[dict[str, str]]:
    """Find where each key stands: above the first table, and in each table. TOML's parser does not say."""
    blocks: list[dict[str, str]] = [{}]
    for number, line in enumerate(read_text(path).split("\n"), 1):
        match = _KEY.match(line)
        if match is None:
            continue
        heading, key = match.groups()
        if heading and line.partition("#")[0].rstrip().endswith("]"):
            blocks.append({})
        blocks[-1].setdefault(heading or key, f"{path}, line {number}")
    return blocks


def _table(values: dict[str, Any], lines: dict[str, str], known: set[str]) -> Table:
    table = Table({}, lines)
    for name, value in values.items():
        if name in _OF_ONE_TABLE and name not in known:
            raise table.fault(name, f"`{name}` belongs to one trap, so put it below a line [[trap]].")
        if name in _PROJECT_FIELDS and name not in known:
            raise table.fault(name, f"`{name}` is no field here. The project's fields go above the first [[trap]].")
        if name not in known:
            remedy = suggestion(name, known) or "docs/season.md and docs/reports.md list the fields."
            raise table.fault(name, f"`{name[:60]}` is no field here. {remedy}")
        is_a_number_for_text = type(value) is int and name in ("name", "frames", "database", "species")
        table.values[name] = str(value).strip() if isinstance(value, str) or is_a_number_for_text else value
    return table


def _refuse_overlaps(traps: list[tuple[Stay, Table]]) -> None:
    """Refuse tables of one trap whose nights overlap. A trap that was moved has a table for each place."""
    for stay, table in traps:
        if (stay.first_night or date.min) > (stay.last_night or date.max):
            raise table.fault("last_night", "`last_night` is before `first_night`. Correct one.")
    in_order = sorted(traps, key=lambda trap: (trap[0].name.casefold(), trap[0].first_night or date.min))
    for (earlier, first), (later, second) in pairwise(in_order):
        if earlier.name.casefold() != later.name.casefold():
            continue
        if earlier.name != later.name or (earlier.last_night or date.max) >= (later.first_night or date.min):
            raise second.fault(
                "name",
                f"{first.where('name')} has the name {later.name} too. Change one. If the trap was moved, "
                "give the earlier table a `last_night`, and the later one a `first_night` after it.",
            )
