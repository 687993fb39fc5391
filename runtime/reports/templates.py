"""Loads the reports' templates, which escape all text that comes from users."""

from functools import cache

import jinja2


@cache
def templates_in(folder: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("pstn.runtime.reports", folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
