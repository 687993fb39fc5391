"""Reading a list of the species that occur in a region."""

from __future__ import annotations

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.lengths import Lengths, is_wingspan, lengths_in
from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_text

logger = logging.getLogger(__name__)


def allowed_classes(
    species: Iterable[str] | str | os.PathLike[str], classes: Sequence[str], taxonomy: Sequence[Lineage] = ()
) -> dict[str, Lengths]:
    """The classes that some names, or the lines of a file, allow, with their lengths. They are in the model's order."""
    lineages = dict(zip(classes, taxonomy or map(Lineage.from_name, classes), strict=True))
    if not isinstance(species, str | os.PathLike):
        return _named_classes(map(str, species), lineages, "`species`")
    if not (path := Path(species)).exists():
        raise PstnError(f"There is no species list {path}. Check the path; in Python, names go in a list.")
    return _named_classes(read_text(path).splitlines(), lineages, str(path))


def _named_classes(lines: Iterable[str], classes: dict[str, Lineage], origin: str) -> dict[str, Lengths]:
    """A line names a class if it holds its words or its scientific name, in any case and among any others.

    So a spreadsheet's rows will do, and so will `Noctua pronuba (Linnaeus, 1758)`. A genus's class is named by any of
    its species that has no class. A family's class always stays, since a line does not say which family it is of.
    """
    by_words = defaultdict(list)
    for name, lineage in classes.items():
        plain = re.sub(r"\(.*\)\s*$", "", name)  # It may have its author too.
        for key in {words(name), words(plain), words(lineage.finest.name), *members(plain)} - {()}:
            by_words[key].append(name)
    longest = max(map(len, by_words), default=0)
    listed: dict[str, Lengths] = {}
    strangers, unclear, are_wingspans = [], [], False
    for line in lines:
        said = words(text := line.partition("#")[0])
        found, start = [], 0
        while start < len(said):
            # The longest name wins, so that a species does not also name the class of its genus.
            length = next((n for n in range(longest, 0, -1) if said[start : start + n] in by_words), 0)
            found += by_words.get(said[start : start + length], [])
            start += max(1, length)
        are_wingspans |= not found and is_wingspan(text)  # A heading says so for the lines below it.
        if (lengths := lengths_in(text)) is None or (are_wingspans and lengths != Lengths()):
            unclear.append(line.strip()[:60])
            lengths = Lengths()
        listed |= {name: lengths.joined(listed.get(name, lengths)) for name in found}
        if said and not found:
            strangers.append(line.strip()[:60])
    if not listed:
        raise PstnError(
            f"{origin} names none of the model's classes. List one per line, such as {next(iter(classes))}."
        )
    listed = {name: Lengths() for name, lineage in classes.items() if lineage.finest.rank == "family"} | listed
    if strangers:
        examples = "; ".join(strangers[:5])
        logger.warning("%d lines of %s name no class of the model, such as: %s", len(strangers), origin, examples)
    if unclear:
        logger.warning(
            "%d lines of %s have a size that is not used, such as: %s. Give the length from head to tail, and not "
            "the wingspan, as in `Noctua pronuba; 24-32 mm`.",
            *(len(unclear), origin, unclear[0]),
        )
    masked = [name for name in classes if name not in listed]
    logger.info(
        "The species list allows %d classes, and masks %d: %s", len(listed), len(masked), "; ".join(masked[:50])
    )
    return {name: listed[name] for name in classes if name in listed}


def members(name: str) -> list[tuple[str, ...]]:
    """The species of a joined class, such as `noctua_janthina_-_janthe` or `Mesapamea secalis/didyma`."""
    first, *others = map(words, re.split(r"[_ ]+-[_ ]+|/", name))
    if len(first) < 2 or not others:
        return []
    return [first, *(other if other[:1] == first[:1] else (first[0], *other) for other in others if other)]


def covers(name: str, species: str) -> bool:
    """Whether a name is that species, or a joined class of which it is a member."""
    return name == species or words(species) in members(name)


def words(text: str) -> tuple[str, ...]:
    """A name in a form that ignores case, underscores and punctuation."""
    return tuple(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))
