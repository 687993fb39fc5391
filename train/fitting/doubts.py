"""Lists the photos that a person should look at: those without a specimen, and those unlike their class."""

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
from pstn.runtime.output.tables import csv_text
from pstn.train.data.layouts import Photo
from pstn.train.data.split import Collection
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.fitting.feature_cache import FeatureCache
from pstn.train.fitting.probe import Probe
from pstn.train.fitting.view_plan import view_share

logger = logging.getLogger(__name__)

_LEAST_SIMILARITY = 0.35
"""A photo is doubted below this share of the median photo's similarity to its class."""
_FEWEST_OTHERS = 2
"""How many other photos a class needs, for one to be compared with it."""
_IGNORED_DIRECTIONS = 16
"""Those in which the photos of a class differ most. They tell of light, focus and background."""


class Similarity(NamedTuple):
    """How like the classes one photo is."""

    to_own_class: float
    """The cosine between the photo and the other photos of its class."""
    likeliest: str
    """The class that it is most like."""


class _Doubt(NamedTuple):
    photo: Photo
    reason: str
    more_like: str = ""


@torch.no_grad()
def measure_similarity(
    probe: Probe, cache: FeatureCache, collection: Collection, classes: Sequence[str], plain_share: float
) -> dict[str, Similarity]:
    """Compare this process's photos with their classes, by digest. A class needs a few photos for that."""
    projection = _Projection(probe.statistics)
    label_of = {name: label for label, name in enumerate(classes)}
    class_means = projection.apply(probe.statistics.means().float())
    class_directions = F.normalize(class_means)
    photo_counts = (probe.statistics.counts / probe.views_per_photo).round().float()
    similarities = {}
    for plan, is_in_class_mean in ((probe.own_training, True), (probe.own_validation, False)):
        for digests, features in _photo_means(cache, plan, plain_share):
            labels = torch.tensor([label_of[collection.photos[digest].label] for digest in digests])
            projected = projection.apply(features)
            others = photo_counts[labels]
            sum_of_others = class_means[labels] * others[:, None]
            if is_in_class_mean:
                sum_of_others = sum_of_others - projected
                others = others - 1
            to_own_class = F.cosine_similarity(projected, sum_of_others)
            cosines = F.normalize(projected) @ class_directions.T
            cosines.scatter_(1, labels[:, None], to_own_class[:, None])
            for row, digest in enumerate(digests):
                if others[row] >= _FEWEST_OTHERS:
                    likeliest = classes[int(cosines[row].argmax())]
                    similarities[digest] = Similarity(float(to_own_class[row]), likeliest)
    return similarities


def report_doubts(
    similarities: Mapping[str, Similarity], without_specimen: Sequence[Photo], collection: Collection, path: Path
) -> None:
    """Write the doubted photos as a table, the most doubted first, and say how many there are."""
    median = statistics.median(one.to_own_class for one in similarities.values()) if similarities else 0.0
    doubts = {photo.digest: _Doubt(photo, "no specimen") for photo in without_specimen}
    for digest in sorted(similarities, key=lambda digest: similarities[digest]):
        similarity = similarities[digest]
        if similarity.to_own_class < _LEAST_SIMILARITY * median:
            photo = collection.photos[digest]
            more_like = "" if similarity.likeliest == photo.label else similarity.likeliest
            doubts.setdefault(digest, _Doubt(photo, "unlike its class", more_like))
    table = [["file", "class", "doubt", "more_like"]]
    table += [[str(doubt.photo.path), doubt.photo.label, doubt.reason, doubt.more_like] for doubt in doubts.values()]
    with replacing_file(path) as draft:
        draft.write_text(csv_text(table), encoding="utf-8", errors="backslashreplace", newline="")
    if doubts:
        logger.info(
            "%s lists %d photos with no specimen and %d that are unlike their class. All are still used.",
            path,
            len(without_specimen),
            len(doubts) - len(without_specimen),
        )


class _Projection:
    """Standardizes features, and removes the directions in which the photos of one class differ most."""

    def __init__(self, sums: ClassStatistics) -> None:
        _, covariance = sums.moments()
        self._centre, self._spread = sums.standardization(covariance)
        correlation = covariance.div_(self._spread).div_(self._spread[:, None])
        count = min(_IGNORED_DIRECTIONS, 1 + len(correlation) // 100)
        with torch.random.fork_rng(devices=[]):  # Every process has to find the same directions.
            torch.default_generator.manual_seed(0)
            self._ignored = torch.svd_lowrank(correlation, count, niter=4)[0]

    def apply(self, features: Tensor) -> Tensor:
        """Project features N×D, which keeps their shape."""
        standard = (features - self._centre) / self._spread
        projected: Tensor = standard - standard @ self._ignored @ self._ignored.T
        return projected


def _photo_means(
    cache: FeatureCache, plan: Mapping[str, int], plain_share: float
) -> Iterator[tuple[list[str], Tensor]]:
    """Yield digests and the mean features of their views, N×D, as soon as all views of a photo are read."""
    views: dict[str, list[Tensor]] = {}
    for keys, features in cache.read(plan):
        for (digest, number), row in zip(keys, features, strict=True):
            views.setdefault(digest, []).append(row * view_share(number, plan[digest], plain_share))
        complete = [digest for digest, rows in views.items() if len(rows) == plan[digest]]
        if complete:
            means = [torch.stack(views.pop(digest)).sum(0) for digest in complete]
            yield complete, torch.stack(means)
