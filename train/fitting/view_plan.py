"""Chooses how many views of each photo the head learns from, so that rare classes get many and common ones few."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from pstn.train.data.layouts import Photo

MOST_VALIDATION_VIEWS = 2000
"""They are limited, since each adds D numbers to a checkpoint."""
MOST_CROSS_VALIDATED = 2000
"""Training photos. More would hardly narrow the bound on the precision, and each adds D numbers to a checkpoint."""
_LARGEST_UNIT = 100
"""Photos that are held out together. More would spend cross-validation on a few photographers or classes."""
PLAIN_VIEW = 1
"""The number of the view that shows a photo as it is. It is not the first, so that single views are varied."""


def plan_views(photos: Sequence[Photo], photo_views: int, class_views: int | None) -> dict[str, int]:
    """Give the number of views by digest: at most `photo_views` each, and `class_views` for a whole class.

    A class with more photos than that leaves some out. Photos come first by their digests, so that adding
    some to a collection changes little of the plan.
    """
    plan = {}
    for own in _by_class(photos):
        budget = photo_views * len(own)
        if class_views:
            budget = min(budget, class_views)
        each, spare = divmod(budget, len(own))
        for place, photo in enumerate(own[:budget]):
            plan[photo.digest] = each + 1 if place < spare else each
    return plan


def view_share(number: int, count: int, plain_share: float) -> float:
    """Give the share of its photo for which one of `count` views counts. A photo's shares add up to 1.

    The plain view says best where a class lies, and the others how a photo may differ from that.
    """
    if not plain_share or count <= PLAIN_VIEW:
        return 1 / count
    return plain_share if number == PLAIN_VIEW else (1 - plain_share) / (count - 1)


def spread_over_classes(photos: Sequence[Photo], count: int) -> list[Photo]:
    """Choose up to `count` photos, by taking one of each class in turn."""
    classes = sorted(_by_class(photos), key=lambda own: own[0].digest)
    return _in_turn(classes)[:count]


def held_out_units(photos: Sequence[Photo]) -> dict[str, str]:
    """Give each digest a name that it shares with the photos that cross-validation holds out with it.

    A unit is an observer's photos or, in a folder without observers, that folder's photos of one class. The answers
    are then those to a stranger's photos. Where a unit has most of a class, too little would be left to stand for
    that, and only an observer's day is held out.
    """
    members = defaultdict(list)
    for photo in photos:
        members[photo.observer or f"{photo.source} {photo.label}"].append(photo)
    of_class = Counter(photo.label for photo in photos)
    units: dict[str, str] = {}
    for key, own in members.items():
        own_of_class = Counter(photo.label for photo in own)
        has_most_of_a_class = any(2 * count > of_class[label] for label, count in own_of_class.items())
        has_groups_without_observer = not own[0].observer and any(photo.group for photo in own)
        if has_most_of_a_class or has_groups_without_observer or len(own) > _LARGEST_UNIT:
            units |= {photo.digest: photo.group or photo.digest for photo in own}
        else:
            # The unit's name goes into the checkpoint, where an observer's should not.
            unit = hashlib.sha256(key.encode()).hexdigest()[:16]
            units |= {photo.digest: unit for photo in own}
    return units


def cross_validated(photos: Sequence[Photo]) -> list[str]:
    """Choose the digests of the photos that cross-validation will hold out. The order of units is as good as random.

    Units are taken whole, since a photo that is not chosen cannot be taken out of the statistics.
    """
    members = defaultdict(list)
    for digest, unit in sorted(held_out_units(photos).items()):
        members[unit].append(digest)
    chosen: list[str] = []
    for unit in sorted(members):
        if len(chosen) + len(members[unit]) <= MOST_CROSS_VALIDATED:
            chosen += members[unit]
    return chosen


def _by_class(photos: Sequence[Photo]) -> list[list[Photo]]:
    """List each class's photos, with one of every observer's day before the second of any."""
    classes = defaultdict(list)
    for photo in photos:
        classes[photo.label].append(photo)
    return [_in_turn(_by_group(own)) for own in classes.values()]


def _by_group(photos: Sequence[Photo]) -> list[list[Photo]]:
    groups = defaultdict(list)
    for photo in sorted(photos, key=lambda photo: photo.digest):
        groups[photo.group or photo.digest].append(photo)
    return list(groups.values())


def _in_turn(lists: list[list[Photo]]) -> list[Photo]:
    """Take the first of each list, then the second of each, and so on."""
    photos = []
    for turn in zip_longest(*lists):
        photos += [photo for photo in turn if photo is not None]
    return photos
