"""Reads the lines by which a user settles a doubtful name: `Aus albus = Bus albus`, and `not Aus albus`.

They may stand anywhere in a table or a list.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pstn.runtime.names.entries import Entry
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.ranks import SPECIES_LEVEL

_NAME = r"[^,;|\t=]+"
_ABSENCE = re.compile(rf"not +(?P<name>{_NAME})", re.I)
_SYNONYMY = re.compile(rf"(?P<synonym>{_NAME})=(?P<accepted>{_NAME})")


class Synonymy(NamedTuple):
    """A line that says that two names are one species."""

    line: int
    synonym: str
    accepted: str


@dataclass(frozen=True)
class Overrides:
    """A checklist's override lines, and what is left of it without them."""

    synonymies: list[Synonymy]
    absent_keys: frozenset[str]
    other_lines: list[str]
    """All lines, with the overrides blanked, so that the others keep their numbers."""


def read_overrides(lines: Sequence[str]) -> Overrides:
    synonymies = []
    absent_keys = set()
    other_lines = []
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip(',;|" \t\n')
        absence = _ABSENCE.fullmatch(text)
        pair = _SYNONYMY.fullmatch(text)
        if absence and _is_species(absence["name"]):
            absent_keys.add(name_key(absence["name"]))
            other_lines.append("\n")
        elif pair and _is_species(pair["synonym"]) and _is_species(pair["accepted"]):
            synonym = parse_name(pair["synonym"]).name
            accepted = parse_name(pair["accepted"]).name
            synonymies.append(Synonymy(line=number, synonym=synonym, accepted=accepted))
            other_lines.append("\n")
        else:
            other_lines.append(line)
    return Overrides(synonymies=synonymies, absent_keys=frozenset(absent_keys), other_lines=other_lines)


def apply_synonymies(entries: list[Entry], synonymies: list[Synonymy]) -> list[Entry]:
    """Make one name of each pair a synonym of the one that has a row. If neither has, the second gets one."""
    if not synonymies:
        return entries
    entries = list(entries)
    keys_with_a_row = {name_key(entry.name) for entry in entries}
    synonyms_by_key = defaultdict(list)
    for pair in synonymies:
        if name_key(pair.synonym) in keys_with_a_row and name_key(pair.accepted) not in keys_with_a_row:
            synonyms_by_key[name_key(pair.synonym)].append(pair.accepted)
            continue
        if name_key(pair.accepted) not in keys_with_a_row:
            keys_with_a_row.add(name_key(pair.accepted))
            entries.append(Entry(lineage=Lineage.from_name(pair.accepted), line=pair.line))
        synonyms_by_key[name_key(pair.accepted)].append(pair.synonym)
    for index, entry in enumerate(entries):
        if added := synonyms_by_key.get(name_key(entry.name)):
            entries[index] = replace(entry, synonyms=entry.synonyms + tuple(added))
    return entries


def _is_species(text: str) -> bool:
    return parse_name(text).rank in SPECIES_LEVEL
