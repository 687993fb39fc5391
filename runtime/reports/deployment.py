"""Reads a deployment file, which says what a database cannot know: where the traps stood, and who ran them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError
from pstn.runtime.store.traps import Position, Site
from pstn.runtime.trap_file import PLACE_FIELDS, Stay, Table, read_trap_file

_DESIGNS = ("opportunistic", "targeted", "experimental", "simpleRandom", "systematicRandom", "clusteredRandom")
_READ_AS_MISSING = ("", "NA", "NaN", "nan")
"""Camtrap DP's tables take these values for missing."""
_METRES_PER_DEGREE = 111_700


class Deployment(msgspec.Struct, frozen=True, kw_only=True):
    """A trap at one position for a run of nights, with its project's details. docs/reports.md explains each field."""

    id: str
    latitude: Annotated[float, Meta(ge=-90, le=90)]
    longitude: Annotated[float, Meta(ge=-180, le=180)]
    project: str
    contact: str

    location: str = ""
    coordinate_uncertainty: Annotated[int, Meta(ge=1)] | None = None
    habitat: str = ""
    camera_model: str = ""
    comments: str = ""
    email: str = ""
    organization: str = ""
    sampling_design: str = "opportunistic"
    data_license: str = ""
    media_license: str = ""
    rights_holder: str = ""
    package_id: str = ""
    country_code: Annotated[str, Meta(pattern="^([A-Z]{2})?$")] = ""
    media_url: Annotated[str, Meta(pattern=r"^(https?://\S+)?$")] = ""
    coarsen_degrees: Annotated[float, Meta(ge=1e-4, le=1)] | None = None

    def __post_init__(self) -> None:
        for name in ("id", "project", "contact"):
            if getattr(self, name).strip() in _READ_AS_MISSING:
                raise ValueError(f"`{name}` needs a value other than {getattr(self, name)!r}")
        if self.sampling_design not in _DESIGNS:
            raise ValueError(f"`sampling_design` must be one of {', '.join(_DESIGNS)}")
        if self.email and not re.fullmatch(r"[^@\s]+@[^@\s]+", self.email):
            raise ValueError("`email` must be one address, such as ada@example.org")
        if bool(self.data_license) != bool(self.media_license):
            raise ValueError("`data_license` and `media_license` go together; give both or neither")
        for name in ("data_license", "media_license"):
            if not re.fullmatch(r"[-\w.]*", getattr(self, name), re.ASCII):
                raise ValueError(f"`{name}` must be an identifier without spaces, such as CC-BY-4.0")

    @property
    def holder(self) -> str:
        """The rights holder, or whoever stands in for one."""
        return self.rights_holder or self.organization or self.contact

    def as_published(self) -> Deployment:
        """Round the position to `coarsen_degrees`, and leave out the words that could give it away."""
        step = self.coarsen_degrees
        if not step:
            return self
        latitude = _round_to_step(self.latitude, step, limit=90.0)
        longitude = _round_to_step(self.longitude, step, limit=180.0)
        # The true position lies within half of the diagonal of its grid cell, which is widest toward the equator.
        width_to_height = math.cos(math.radians(max(0, abs(latitude) - step / 2)))
        half_diagonal = math.ceil(_METRES_PER_DEGREE * step / 2 * math.hypot(1, width_to_height))
        return msgspec.structs.replace(
            self,
            latitude=latitude,
            longitude=longitude,
            coordinate_uncertainty=half_diagonal + (self.coordinate_uncertainty or 0),
            location="",
            comments="",
        )


def _round_to_step(degrees: float, step: float, limit: float) -> float:
    on_grid = round(round(degrees / step) * step, 6)
    return max(-limit, min(limit, on_grid))


Sites = Mapping[date | None, Site]
"""One trap's stored position and time zone for each night, in the order of the nights."""


@dataclass(frozen=True)
class Deployments:
    """The deployment that each trap's night belongs to. It is empty without a deployment file."""

    _by_night: dict[tuple[str, date | None], Deployment] = field(default_factory=dict)

    def at(self, trap: str, night: date | None) -> Deployment:
        """Return a night's deployment. A night without frames goes with the one before it, or else with the first."""
        if (trap, night) in self._by_night:
            return self._by_night[trap, night]
        recorded = [day for name, day in self._by_night if name == trap]
        earlier = [day for day in recorded if day and night and day < night]
        nearest = earlier[-1] if earlier else recorded[0]
        return self._by_night[trap, nearest]

    def __iter__(self) -> Iterator[Deployment]:
        return iter(dict.fromkeys(self._by_night.values()))

    def __bool__(self) -> bool:
        return bool(self._by_night)


class _TrapTable(NamedTuple):
    """A `[[trap]]` table with the fields that it inherits, and the nights that it is for."""

    stay: Stay
    table: Table


def read_deployments(path: Path, sites: Mapping[str, Sites]) -> Deployments:
    """Read a deployment file, or a season.toml that also has its fields. `sites` are by trap.

    The file's own fields describe a lone trap. Each of several needs a `[[trap]]` table, or a position in the database.
    """
    if not path.is_file():
        raise PstnError(f"There is no deployment file {path}. Copy examples/deployment.toml, and fill it in.")
    file = read_trap_file(path)
    _refuse_mistyped_trap(path, described={stay.name for stay, _ in file.traps}, stored=set(sites))
    is_lone_trap = not file.traps and len(sites) <= 1
    inherited = Table({}, {"trap": str(path)}).below(file.top, but=() if is_lone_trap else PLACE_FIELDS)
    tables_by_trap: dict[str, list[_TrapTable]] = {}
    for stay, table in file.traps:
        tables_by_trap.setdefault(stay.name, []).append(_TrapTable(stay, table.below(inherited)))

    by_night = {}
    trap_by_id: dict[str, str] = {}
    for trap, trap_sites in sites.items():
        tables = tables_by_trap.get(trap) or [_TrapTable(Stay(trap), inherited)]
        for night, deployment in _deployments_of_trap(trap_sites, tables).items():
            first_trap_with_id = trap_by_id.setdefault(deployment.id, trap)
            if first_trap_with_id != trap:
                raise PstnError(f"Deployment {path}, trap {trap}: another trap has its `id`. Give each its own.")
            by_night[trap, night] = deployment
    return Deployments(by_night)


def _refuse_mistyped_trap(path: Path, described: set[str], stored: set[str]) -> None:
    """Refuse a table for an unknown trap while a stored one has none, whose exact position would be published."""
    unknown = described - stored
    undescribed = stored - described
    if unknown and undescribed:
        raise PstnError(
            f"Deployment {path} has a [[trap]] {min(unknown)}, which the database lacks, and none for its trap "
            f"{min(undescribed)}. Correct the name, or add a table for that trap."
        )


def _deployments_of_trap(sites: Sites, tables: list[_TrapTable]) -> dict[date | None, Deployment]:
    """Begin a deployment wherever the table, the position or the time zone changes. Each has an id of its own."""
    all_positions = {site.position for site in sites.values() if site.position}
    deployments: dict[date | None, Deployment] = {}
    used_ids = set()
    current: Deployment | None = None
    current_setup: tuple[Deployment, str] | None = None
    for night, site in sites.items():
        if night is None and current:
            deployments[night] = current
            continue
        described = _describe_night(_table_of_night(tables, night), site.position, all_positions)
        setup = (described, site.timezone)
        if current is None or setup != current_setup:
            current_setup = setup
            current = described.as_published()
            if current.id in used_ids:
                current = msgspec.structs.replace(current, id=f"{current.id}-{night}")
            used_ids.add(current.id)
        deployments[night] = current
    return deployments


def _table_of_night(tables: list[_TrapTable], night: date | None) -> _TrapTable:
    for trap_table in tables:
        if trap_table.stay.has(night):
            return trap_table
    first = tables[0]
    raise first.table.fault(
        "trap", f"no table of the trap {first.stay.name} has the night of {night}. Widen the dates of one."
    )


def _describe_night(trap_table: _TrapTable, position: Position | None, all_positions: set[Position]) -> Deployment:
    """Describe a night at its stored position. A table overrules that if it has dates, or if the trap never moved."""
    stay = trap_table.stay
    table = trap_table.table
    if position is None and "latitude" not in table.values:
        raise table.fault(
            "trap",
            f"it does not say where the trap {stay.name} stood. Give its `latitude` and `longitude`. For each of "
            "several traps, add a [[trap]] table with its name.",
        )
    stored_fields: dict[str, object] = {"id": stay.name}
    if position:
        stored_fields |= position._asdict()
    deployment = table.convert(Deployment, **(stored_fields | table.values))
    given = Position(deployment.latitude, deployment.longitude)
    has_moved = len(all_positions) > 1
    if position in (None, given) or stay.is_dated or not has_moved:
        return deployment
    if given not in all_positions:
        raise table.fault(
            "latitude",
            f"the trap {stay.name} stood at {len(all_positions)} positions, and this is none of them. Leave it out, or "
            "say which nights it is for, with `first_night` and `last_night` in a [[trap]] table.",
        )
    # The table describes another of the trap's places.
    return table.convert(Deployment, **stored_fields, location="", habitat="", comments="")
