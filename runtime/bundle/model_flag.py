"""Resolves the commands' `--model` flag, which may be absent, a bundle's path, or `none`."""

from __future__ import annotations

from pathlib import Path

from pstn.runtime.bundle.bundle import default_bundle_path
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import NO_MODEL


def optional_bundle_path(model: Path | None) -> Path | None:
    """Return the path of the bundle to use, or None for `--model none`."""
    path = model or default_bundle_path()
    return None if str(path) == NO_MODEL else path


def required_bundle_path(model: Path | None, needed_by: str) -> Path:
    """Return the path of the bundle to use, for the flag `needed_by`, which cannot work with `--model none`."""
    path = optional_bundle_path(model or default_bundle_path(offers_none=False))
    if path is None:
        raise PstnError(f"{needed_by} needs a model. Name a bundle with --model, in place of `none`.")
    return path
