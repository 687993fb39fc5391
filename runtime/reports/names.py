"""Names and times as reports write them."""

from __future__ import annotations

from datetime import datetime


def species_name(label: str) -> str:
    """`noctua_pronuba`, as a class's folder is named, becomes `Noctua pronuba`."""
    words = label.replace("_", " ").strip() or label
    return words[:1].upper() + words[1:]


def timestamp(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None
