"""Normalizes the spelling of names, so that they can be compared."""

from __future__ import annotations

import re
import unicodedata

DASHES = r"\u2010-\u2015\u2212"
"""The dashes that word processors put for a hyphen, to be used in a pattern's character class."""
_INVISIBLE_CATEGORY = "Cf"


def tidy(text: str) -> str:
    """Normalize spaces, underscores and dashes, and drop invisible characters. Case and punctuation stay."""
    if not text.isascii():
        characters = unicodedata.normalize("NFKC", text)
        text = "".join(one for one in characters if unicodedata.category(one) != _INVISIBLE_CATEGORY)
        text = re.sub(f"[{DASHES}]", "-", text)
    return " ".join(text.replace("_", " ").split())


def exact_text(text: str) -> str:
    """Drop the differences of case and spacing, and keep punctuation, such as a question mark."""
    spaced = unicodedata.normalize("NFKC", text).replace("_", " ")
    return " ".join(spaced.casefold().split())


def plain_text(text: str) -> str:
    """Reduce text to lower-case words, without accents or punctuation."""
    if not text.isascii():
        characters = unicodedata.normalize("NFKD", tidy(text))
        text = "".join(one for one in characters if not unicodedata.combining(one))
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def epithet_stem(epithet: str) -> str:
    """Drop from an epithet its hyphens, doubled letters, and the ending, which follows the gender of the genus."""
    letters = plain_text(epithet).replace(" ", "").replace("j", "i")
    without_doubles = re.sub(r"(\D)\1", r"\1", letters)
    return re.sub(r"(?<=...)(us|um|is|a|e)$", "", without_doubles)
