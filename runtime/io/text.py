"""Reads the text files that people write, with errors that name the remedy."""

import re
from pathlib import Path
from typing import Any

import msgspec

from pstn.runtime.errors import PstnError

MAX_TEXT_BYTES = 64 << 20
MAX_TOML_BYTES = 4 << 20
_MAX_DOTS_IN_A_LINE = 200
_MAX_CHARACTERS_SEARCHED = 1000
_TOML_REMEDIES = {
    "\xa0": "It has a no-break space, as text from a web page may. Type that line again.",
    r'".*\\': "A backslash begins a code there. Write paths with /.",
    r"=\s*-?\d+,\d": "Write numbers with a decimal point, and lists within [ ].",
    r"[“”„‘’]|=\s*[^\W\d]": 'Put text within straight quotes, as in "text".',
    r"^\s*\[": "A table that comes several times has two brackets each time, as in [[trap]].",
}
"""The usual mistakes, by a pattern in the faulty line. The first that matches is told."""


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a UTF-8 file, with or without a byte order mark. Every line end becomes a newline."""
    if path.stat().st_size > most_bytes:
        raise PstnError(f"{path} is over the limit of {most_bytes >> 20} MB for text. Check the path.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        up_to_the_fault = error.object[: error.start + 1]
        line = len(up_to_the_fault.splitlines())
        raise PstnError(
            f"{path} is not UTF-8 text (line {line}). Save it as UTF-8, which Excel calls CSV UTF-8."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file that sets at least one value."""
    text = read_text(path, MAX_TOML_BYTES)
    lines = text.split("\n")
    # The parser's time and memory grow with the square of a dotted key's parts.
    for number, line in enumerate(lines, 1):
        if line.count(".") > _MAX_DOTS_IN_A_LINE:
            raise PstnError(
                f"{path}, line {number} is over the limit of {_MAX_DOTS_IN_A_LINE} full stops. Write it on several."
            )
    try:
        settings = msgspec.toml.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError) as error:  # A number of thousands of digits is a plain ValueError.
        raise PstnError(f"{path} is not valid TOML: {error}. {_toml_remedy(error, lines)}") from None
    if not settings:
        raise PstnError(f"{path} sets nothing. Fill it in, or save it again.")
    return settings


def _toml_remedy(error: Exception, lines: list[str]) -> str:
    """Suggest how to correct the line that the parser's error names."""
    if location := re.search(r"at line (\d+)", str(error)):
        line = lines[int(location[1]) - 1]
        without_comment = line.partition("#")[0]
        for pattern, remedy in _TOML_REMEDIES.items():
            if re.search(pattern, without_comment[:_MAX_CHARACTERS_SEARCHED]):
                return remedy
    return "Correct that line."
