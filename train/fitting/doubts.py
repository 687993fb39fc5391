"""Listing the photos that a person should look at: those without a specimen, and those unlike their class."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.output.records import csv_text
from pstn.train.data.layouts import Photo
from pstn.train.data.split import Collection
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.fitting.feature_cache import FeatureCache
from pstn.train.fitting.probe import Probe
from pstn.train.fitting.view_plan import view_share

logger = logging.getLogger(__name__)

_LEAST_LIKENESS = 0.35
"""As a share of the median photo's."""
_FEWEST_OTHERS = 2
_IGNORED_DIRECTIONS = 16
"""Those in which the photos of a class differ most. They tell of light, focus and background."""


class Likeness(NamedTuple):
    to_own_class: float
    """The cosine between a photo and the other photos of its class."""
    likeliest: str
    """The class that it is most like."""


@torch.no_grad()
def measure_likeness(
    probe: Probe, cache: FeatureCache, collection: Collection, classes: Sequence[str], plain_share: float
) -> dict[str, Likeness]:
    """Compare this process's photos with their classes, by digest. A class needs a few photos for that."""
    space, indices = _Space(probe.statistics), {name: label for label, name in enumerate(classes)}
    means = space.place(probe.statistics.means().float())
    directions = F.normalize(means)
    photo_counts = (probe.statistics.counts / probe.views_per_photo).round().float()
    found = {}
    for plan, is_in_mean in ((probe.own_training, True), (probe.own_validation, False)):
        for digests, features in _photo_means(cache, plan, plain_share):
            labels = torch.tensor([indices[collection.photos[digest].label] for digest in digests])
            places, counts = space.place(features), photo_counts[labels]
            others = means[labels] * counts[:, None]
            if is_in_mean:
                others, counts = others - places, counts - 1
            own = F.cosine_similarity(places, others)
            cosines = (F.normalize(places) @ directions.T).scatter_(1, labels[:, None], own[:, None])
            for row in (counts >= _FEWEST_OTHERS).nonzero()[:, 0].tolist():
                found[digests[row]] = Likeness(float(own[row]), classes[int(cosines[row].argmax())])
    return found


def report_doubts(
    likeness: Mapping[str, Likeness], without_specimen: Sequence[Photo], collection: Collection, path: Path
) -> None:
    """Write the doubted photos as a table, the most doubted first, and say how many there are."""
    usual = statistics.median(one.to_own_class for one in likeness.values()) if likeness else 0.0
    rows = {photo.digest: (photo.path, photo.label, "no specimen", "") for photo in without_specimen}
    for digest in sorted(likeness, key=likeness.__getitem__):
        photo, (own, likeliest) = collection.photos[digest], likeness[digest]
        if own < _LEAST_LIKENESS * usual:
            instead = "" if likeliest == photo.label else likeliest
            rows.setdefault(digest, (photo.path, photo.label, "unlike its class", instead))
    table = [("file", "class", "doubt", "more_like"), *([str(cell) for cell in row] for row in rows.values())]
    with replacing_file(path) as draft:
        draft.write_text(csv_text(table), encoding="utf-8", errors="backslashreplace", newline="")
    if rows:
        logger.info(
            "%s lists %d photos with no specimen and %d that are unlike their class. All are still used.",
            *(path, len(without_specimen), len(rows) - len(without_specimen)),
        )


class _Space:
    """Standardized features, less the directions in which the photos of one class differ most."""

    def __init__(self, sums: ClassStatistics) -> None:
        covariance = sums.moments()[1]
        self._centre, self._spread = sums.standardization(covariance)
        correlation = covariance.div_(self._spread).div_(self._spread[:, None])
        count = min(_IGNORED_DIRECTIONS, 1 + len(correlation) // 100)
        with torch.random.fork_rng(devices=[]):  # Every process has to find the same directions.
            torch.default_generator.manual_seed(0)
            self._ignored = torch.svd_lowrank(correlation, count, niter=4)[0]

    def place(self, features: Tensor) -> Tensor:
        """N×D to N×D."""
        standard = (features - self._centre) / self._spread
        places: Tensor = standard - standard @ self._ignored @ self._ignored.T
        return places


def _photo_means(
    cache: FeatureCache, plan: Mapping[str, int], plain_share: float
) -> Iterator[tuple[list[str], Tensor]]:
    """Yield digests and the mean features of their views, N×D, as soon as all views of a photo are read."""
    views: dict[str, list[Tensor]] = {}
    for keys, features in cache.read(plan):
        for (digest, number), row in zip(keys, features, strict=True):
            views.setdefault(digest, []).append(row * view_share(number, plan[digest], plain_share))
        if whole := [digest for digest, rows in views.items() if len(rows) == plan[digest]]:
            yield whole, torch.stack([torch.stack(views.pop(digest)).sum(0) for digest in whole])
