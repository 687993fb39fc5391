"""Where traps stood and who ran them: what a database cannot know."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import read_toml

_DESIGNS = ("opportunistic", "targeted", "experimental", "simpleRandom", "systematicRandom", "clusteredRandom")
_READ_AS_MISSING = ("", "NA", "NaN", "nan")
"""By Camtrap DP's tables."""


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


Deployments = dict[str, Deployment]
"""By trap."""
_OF_ONE_TRAP = (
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


def read_deployments(path: Path, traps: Sequence[str]) -> Deployments:
    """The file's own fields describe a lone trap. Several need a `[[trap]]` table each, since each has its place."""
    if not path.is_file():
        raise PstnError(f"There is no deployment file {path}. Copy examples/deployment.toml, and fill it in.")
    shared, where = read_toml(path), ""
    try:
        tables = _by_name(msgspec.convert(shared.pop("trap", []), list[dict[str, Any]]))
        if not tables and len(traps) <= 1:
            return dict.fromkeys(traps, msgspec.convert(shared, Deployment))
        shared = {name: value for name, value in shared.items() if name not in _PLACE}
        deployments = {}
        for trap in traps:
            if trap not in tables:
                raise PstnError(
                    f"Deployment {path} does not say where the trap {trap} stood. For each of {', '.join(traps)}, "
                    "add a [[trap]] table with its name, latitude and longitude."
                )
            where = f", trap {trap}"
            deployments[trap] = msgspec.convert(shared | {"id": trap} | tables[trap], Deployment)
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
        if strangers := sorted(set(table) - set(_OF_ONE_TRAP)):
            raise ValueError(f"`{strangers[0]}` is no field of a [[trap]]; the project's fields go above the first one")
        named[name] = table
    return named
