"""Where a trap stood and who ran it: what a database cannot know."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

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


def read_deployment(path: Path) -> Deployment:
    if not path.is_file():
        raise PstnError(f"There is no deployment file {path}. Copy examples/deployment.toml, and fill it in.")
    try:
        return msgspec.convert(read_toml(path), Deployment)
    except msgspec.ValidationError as error:
        raise PstnError(f"Deployment {path}: {error}. docs/reports.md lists the fields.") from None
