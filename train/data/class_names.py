"""Gives one class to a species whose name is written differently in several --data folders, or in a model."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.parsing import name_key, parse_name
from pstn.runtime.names.spelling import plain_text
from pstn.train.data.layouts import Photo

logger = logging.getLogger(__name__)


def with_joined_classes(photos: list[Photo], checklists: Sequence[Checklist]) -> list[Photo]:
    """Give one label to the folders' classes that are one taxon, by their spelling or by a checklist's synonyms."""

    def spelling_key(label: str) -> str:
        for checklist in checklists:
            if aggregate := checklist.hidden_aggregate(label):
                return name_key(aggregate.finest.name)
        return _spelling_key(label)

    def accepted_key(label: str) -> str:
        key = spelling_key(label)
        if key != _spelling_key(label):  # An aggregate is not looked up as its first species.
            return key
        for checklist in checklists:
            if entry := checklist.find(label):
                return name_key(entry.name)
        return key

    by_spelling = _joined(photos, spelling_key)
    return _joined(by_spelling, accepted_key)


def with_model_classes(photos: list[Photo], classes: Sequence[str], trained_as: Mapping[str, str]) -> list[Photo]:
    """Give the model's own labels to classes that it has under another name.

    `trained_as` has the class of each digest in training. It shows which synonyms were joined then,
    if another folder still has that class. Else the folder was renamed, and is another class.
    """
    by_spelling = defaultdict(set)
    for name in classes:
        by_spelling[_spelling_key(name)].add(name)
    in_training = defaultdict(set)
    for photo in photos:
        if photo.digest in trained_as:
            in_training[photo.label].add(trained_as[photo.digest])
    folders = _folders_by_label(photos)
    renamed = {}
    for label in sorted(folders.keys() - set(classes)):
        spelt_alike = by_spelling[_spelling_key(label)]
        candidates = spelt_alike or in_training[label].intersection(classes, folders)
        if len(candidates) != 1:
            continue
        name = min(candidates)
        if not folders[label].isdisjoint(folders.get(name, ())):  # A folder that has both keeps them apart.
            continue
        renamed[label] = name
        if not spelt_alike:
            logger.warning("%s counts as %s, as its photos did in training. If it is not, train again.", label, name)
    return _relabelled(photos, renamed)


def _joined(photos: list[Photo], key_of: Callable[[str], str]) -> list[Photo]:
    """Join the labels that share a key, unless one folder has two of them, as with a class for each sex."""
    folders = _folders_by_label(photos)
    by_key = defaultdict(list)
    for label in sorted(folders):
        by_key[key_of(label)].append(label)
    renamed = {}
    for key, labels in by_key.items():
        labels_by_folder = Counter[int]()
        for label in labels:
            labels_by_folder.update(folders[label])
        if len(labels) == 1 or len(labels_by_folder) == 1:
            continue
        if max(labels_by_folder.values()) > 1:
            logger.warning("%s stay apart, as one folder has several. To join them, rename them.", "; ".join(labels))
            continue
        name = next((label for label in labels if name_key(label) == key), labels[0])
        renamed.update({label: name for label in labels if label != name})
    if renamed:
        pairs = [f"{label} as {name}" for label, name in renamed.items()]
        logger.info("%d classes are in another folder under another name: %s", len(pairs), "; ".join(pairs[:20]))
    return _relabelled(photos, renamed)


def _spelling_key(label: str) -> str:
    """Give the same text for all ways of writing a taxon. `Noctua cf. comes` is not Noctua comes."""
    parsed = parse_name(label)
    if parsed.is_doubtful:
        return f"{plain_text(label)}?"
    return parsed.key or label


def _folders_by_label(photos: list[Photo]) -> dict[str, set[int]]:
    folders = defaultdict(set)
    for photo in photos:
        folders[photo.label].add(photo.source)
    return dict(folders)


def _relabelled(photos: list[Photo], renamed: Mapping[str, str]) -> list[Photo]:
    return [replace(photo, label=renamed[photo.label]) if photo.label in renamed else photo for photo in photos]
