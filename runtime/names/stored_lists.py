"""Reads the checklists that a database keeps, and leaves out what only repeats the labels of classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from pstn.runtime.names.checklist import Checklist, split_lines
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import name_key, parse_name


def checklists_by_text(
    texts: Sequence[str], models: Sequence[Mapping[str, Lineage]], given: Checklist | None
) -> dict[str, Checklist]:
    """Read stored lists, and put the latest first. `given` is later than all of them.

    A stored list of labels alone was for allowing classes. It vouches for no name, so it is no checklist.
    """
    labels = set()
    informal_labels = {}
    for classes in models:
        for written, lineage in classes.items():
            label = written.strip()
            labels.add(label)
            if name_key(label) != name_key(lineage.finest.name):
                informal_labels[name_key(label)] = label
    checklists = {}
    if given:
        checklists[given.text] = _without_informal_labels(given, informal_labels)
    for text in reversed(texts):
        if text not in checklists and not _has_only_labels(text, labels):
            checklists[text] = _without_informal_labels(_parse_stored(text), informal_labels)
    return {text: checklist for text, checklist in checklists.items() if checklist.entries}


def _has_only_labels(text: str, labels: set[str]) -> bool:
    lines = [line.strip() for line in text.removeprefix("\ufeff").splitlines()]
    return all(line in labels for line in lines if line)


def _without_informal_labels(checklist: Checklist, informal_labels: Mapping[str, str]) -> Checklist:
    """Drop a plain list's lines such as `yellow_underwing`, whose class has a scientific name of its own.

    `informal_labels` has the labels of such classes, by key.
    """
    if checklist.headings:
        return checklist
    dropped_lines = set()
    for entry in checklist.entries:
        if label := informal_labels.get(name_key(entry.name)):
            is_folder_name = "_" in label and label in entry.free_text
            if is_folder_name or not parse_name(entry.name).looks_scientific:
                dropped_lines.add(entry.line)
    if not dropped_lines:
        return checklist
    kept = [line for number, line in enumerate(split_lines(checklist.text), 1) if number not in dropped_lines]
    return _parse_stored("".join(kept))


@lru_cache(maxsize=8)
def _parse_stored(text: str) -> Checklist:
    """Parse a stored checklist. The result is cached, since a national one takes seconds."""
    return Checklist.from_text(text, "A checklist in the database")
