"""Makes users' text safe to print."""

from __future__ import annotations


def without_control_characters(text: str) -> str:
    """Replace control characters with `?`, since a terminal would obey them."""
    return "".join(character if character.isprintable() else "?" for character in text)
