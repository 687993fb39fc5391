"""Holds photos out by photographer where that is known, and says how far that was possible."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pstn.train.checkpoint import Checkpoint
from pstn.train.data.layouts import Photo
from pstn.train.data.split import Collection
from pstn.train.fitting.view_plan import held_out_units
from pstn.train.stored_features import StoredFeatures


def with_units(stored_features: StoredFeatures, training: Sequence[Photo]) -> StoredFeatures:
    """Note which photos cross-validation holds out together, so that teaching does the same without them."""
    units = held_out_units(training)
    photos = dict(stored_features.photos)
    for digest, unit in units.items():
        if digest in photos:
            photos[digest] = photos[digest] | {"unit": unit}
    return replace(stored_features, photos=photos)


def share_by_strangers(checkpoint: Checkpoint, collection: Collection, held_out: Sequence[Photo]) -> float:
    """Give the share of held-out photos that are answered by a head with no photo of their class by their photographer.

    A photo whose class has no other says nothing of that, and is not counted.
    """
    remembered = checkpoint.stored_features.photos if checkpoint.stored_features else {}
    units = {digest: one.get("unit", digest) for digest, one in remembered.items()}
    learned = defaultdict(list)
    for photo in collection.select(checkpoint.split.train):
        learned[photo.label].append(photo)
    verdicts = []
    for photo in held_out:
        unit = units.get(photo.digest, photo.digest)
        others = [other for other in learned[photo.label] if units.get(other.digest) != unit]
        if others or photo.digest not in units:
            verdicts.append(all(other.photographer != photo.photographer for other in others))
    return sum(verdicts) / len(verdicts) if verdicts else 0.0
