"""Where traps stood and who ran them: what a database cannot know."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_toml
from pstn.runtime.settings import SEASON_FIELDS
from pstn.runtime.store.setup import Trap

_DESIGNS = ("opportunistic", "targeted", "experimental", "simpleRandom", "systematicRandom", "clusteredRandom")
_READ_AS_MISSING = ("", "NA", "NaN", "nan")
"""By Camtrap DP's tables."""
_METRES_PER_DEGREE = 111_700


class Deployment(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/reports.md explains each field."""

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
        return self.rights_holder or self.organization or self.contact

    def as_published(self) -> Deployment:
        """Round the position to `coarsen_degrees`, and leave out the words that could give it away."""
        if not (step := self.coarsen_degrees):
            return self
        latitude, longitude = (
            max(-limit, min(limit, round(round(degrees / step) * step, 6)))
            for degrees, limit in ((self.latitude, 90.0), (self.longitude, 180.0))
        )
        widest = math.cos(math.radians(max(0, abs(latitude) - step / 2)))
        metres = math.ceil(_METRES_PER_DEGREE * step / 2 * math.hypot(1, widest)) + (self.coordinate_uncertainty or 0)
        coarse = {"latitude": latitude, "longitude": longitude, "coordinate_uncertainty": metres}
        return msgspec.structs.replace(self, **coarse, location="", comments="")


Deployments = dict[str, Deployment]
"""By trap."""
OF_ONE_TRAP = (
    "country_code",
    "coarsen_degrees",
    "id",
    "latitude",
    "longitude",
    "location",
    "coordinate_uncertainty",
    "habitat",
    "camera_model",
    "comments",
)
_PLACE = ("id", "latitude", "longitude", "location")


def read_deployments(path: Path, traps: Mapping[str, Trap]) -> Deployments:
    """Read a deployment file, or a season.toml that also has its fields.

    The file's own fields describe a lone trap. Each of several needs a `[[trap]]` table, or a position in the database.
    """
    if not path.is_file():
        raise PstnError(f"There is no deployment file {path}. Copy examples/deployment.toml, and fill it in.")
    shared, where = read_toml(path), ""
    try:
        listed = msgspec.convert(shared.pop("trap", []), list[dict[str, Any]] | dict[str, Any])
        tables = _by_name([listed] if isinstance(listed, dict) else listed)
        if (strays := tables.keys() - traps.keys()) and (undescribed := traps.keys() - tables.keys()):
            # Its position in the database would be published as it is, whatever the table asks.
            raise PstnError(
                f"Deployment {path} has a [[trap]] {min(strays)}, which the database lacks, and none for its trap "
                f"{min(undescribed)}. Correct the name, or add a table for that trap."
            )
        is_lone = not tables and len(traps) <= 1
        shared = {name: value for name, value in shared.items() if is_lone or name not in _PLACE}
        deployments = {}
        for trap, stored in traps.items():
            position = {} if stored.latitude is None else {"latitude": stored.latitude, "longitude": stored.longitude}
            if not (is_lone or position or trap in tables):
                raise PstnError(
                    f"Deployment {path} does not say where the trap {trap} stood. For each of {', '.join(traps)}, "
                    "add a [[trap]] table with its name, latitude and longitude."
                )
            where = "" if is_lone else f", trap {trap}"
            given = {"id": trap} | position | shared | tables.get(trap, {})
            given = {name: value for name, value in given.items() if name not in SEASON_FIELDS}
            deployments[trap] = msgspec.convert(given, Deployment, strict=False).as_published()
        if len({deployment.id for deployment in deployments.values()}) < len(deployments):
            raise ValueError("another trap has its `id`")
    except (msgspec.ValidationError, ValueError) as error:
        raise PstnError(f"Deployment {path}{where}: {error}. docs/reports.md lists the fields.") from None
    return deployments


def _by_name(tables: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    named = {}
    for table in tables:
        if not (name := str(table.pop("name", "")).strip()) or name in named:
            raise ValueError("each [[trap]] needs a `name` of its own")
        if strangers := sorted(set(table) - {*OF_ONE_TRAP, *SEASON_FIELDS}):
            raise ValueError(f"`{strangers[0]}` is no field of a [[trap]]; the project's fields go above the first one")
        named[name] = table
    return named
