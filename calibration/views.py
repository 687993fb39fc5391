"""The views that calibration fits on, as the backbone's features. Any head can then answer them without the photos."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from pstn.calibration.drawn_others import draw_other
from pstn.runtime.classification.quality import picture_quality
from pstn.runtime.io.batching import batched
from pstn.runtime.io.images import fit_square
from pstn.train.data.outlines import Outline
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import FixedView, trial
from pstn.train.data.trap_views import Specimen, boxed_pose, show_at_trap
from pstn.train.fitting.precision import mixed_precision
from pstn.train.model.eager import Eager
from pstn.train.recipe import Recipe
from pstn.train.stored_features import NOT_A_MOTH, StoredFeatures

Kind = Literal["clear", "poor", "at_trap", "not_moths", "drawn"]
NOT_MOTH_KINDS: tuple[Kind, ...] = ("not_moths", "drawn")
"""The things that a user gave or taught as no moths, and those that calibration draws."""

_CLEAR_SIDE = 80
_KINDS_BY_TEST_SET: dict[str, Kind] = {"plain": "clear", "roto_scaled": "clear", "degraded": "poor"}
"""A photo is shown as in each of these test sets."""
_TRAP_SIDES = ((24, _CLEAR_SIDE), (_CLEAR_SIDE, 160), (160, 320))
"""A photo is also laid on a drawn sheet, in a crop from each of these ranges of pixels."""
_WAYS = len(_KINDS_BY_TEST_SET) + len(_TRAP_SIDES)
_BACKBONE_PASSES = 4000
_FEWEST_VIEWS = 1000
_DRAWN_SHARE = 0.08
"""The drawn things that are no moths, as a share of the views of moths."""
_FEWEST_DRAWN = 60
_AT_ONCE = 16


@dataclass(frozen=True)
class Views:
    """N views, of which several may show one insect."""

    features: Tensor
    """N×S×D, in FP16."""
    sample_weights: Tensor
    """N×S. Each row sums to 1."""
    labels: Tensor
    resolution: Tensor
    focus: Tensor
    insects: list[str]
    """A photo's digest, or a visit's uid."""
    kinds: list[str]

    @classmethod
    def of_features(cls, features: Tensor, labels: Tensor, insects: list[str], kind: Kind) -> Views:
        """Take features N×D as views with one sample each, and pictures as good as the model can use."""
        count = len(features)
        return cls(
            features=features[:, None].half(),
            sample_weights=torch.ones(count, 1),
            labels=labels,
            resolution=torch.zeros(count),
            focus=torch.zeros(count),
            insects=insects,
            kinds=[kind] * count,
        )

    @classmethod
    def join(cls, parts: Sequence[Views]) -> Views:
        """Concatenate views. Where some have S samples, a single sample stands for all S."""
        samples = max(part.samples for part in parts)
        weights = torch.cat([part.sample_weights.expand(-1, samples) for part in parts])
        return cls(
            features=torch.cat([part.features.expand(-1, samples, -1) for part in parts]),
            sample_weights=weights / weights.sum(1, keepdim=True),
            labels=torch.cat([part.labels for part in parts]),
            resolution=torch.cat([part.resolution for part in parts]),
            focus=torch.cat([part.focus for part in parts]),
            insects=[insect for part in parts for insect in part.insects],
            kinds=[kind for part in parts for kind in part.kinds],
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def samples(self) -> int:
        return self.features.shape[1]

    def with_fewer_samples(self, samples: int) -> Views:
        """Keep each view's first samples."""
        weights = self.sample_weights[:, :samples]
        return replace(self, features=self.features[:, :samples], sample_weights=weights / weights.sum(1, keepdim=True))

    def with_samples_averaged(self) -> Views:
        """Give each view one sample, its mean."""
        features = self.mean_features()[:, None].half()
        return replace(self, features=features, sample_weights=torch.ones(len(self), 1))

    def select(self, rows: NDArray[np.bool_]) -> Views:
        mask = torch.from_numpy(rows)
        return Views(
            features=self.features[mask],
            sample_weights=self.sample_weights[mask],
            labels=self.labels[mask],
            resolution=self.resolution[mask],
            focus=self.focus[mask],
            insects=list(compress(self.insects, rows)),
            kinds=list(compress(self.kinds, rows)),
        )

    def is_kind(self, kind: Kind) -> NDArray[np.bool_]:
        return np.array([own == kind for own in self.kinds], bool)

    def is_not_moth(self) -> NDArray[np.bool_]:
        return np.isin(self.kinds, NOT_MOTH_KINDS)

    def shows(self, insects: set[str]) -> NDArray[np.bool_]:
        """Say for each view whether it shows one of these insects."""
        return np.array([insect in insects for insect in self.insects], bool)

    def mean_features(self, last: int = 0) -> Tensor:
        """Give the graph's `features`, N×D, or only so many of the last."""
        return torch.einsum("nsd,ns->nd", self.features[..., -last:].float(), self.sample_weights)


def view_budget(recipe: Recipe) -> int:
    """Give the most views that calibration reads. A view costs a pass of the backbone for each sample."""
    return max(_FEWEST_VIEWS, _BACKBONE_PASSES // (recipe.draws * recipe.glimpses))


def read_moths(eager: Eager, photos: Photos) -> Views:
    """Show each photo in up to six ways. More photos say more than more views, so many photos get fewer each."""
    each = min(_WAYS, max(1, view_budget(eager.model.recipe) // len(photos)))
    return _read(eager, photos, _views_of_moths(photos, each), each * len(photos))


def read_not_moths(eager: Eager, crops: Photos) -> Views:
    """Show each crop once, as it is."""
    shown: Iterator[tuple[Kind, FixedView]]
    shown = (("not_moths", FixedView(index, 0, crop)) for index, crop in enumerate(crops.pixels))
    return _read(eager, crops, shown, len(crops))


def read_drawn(eager: Eager, views_of_moths: int) -> Views:
    """Draw things that are no moths, in proportion to the views of moths, and show each once."""
    count = max(_FEWEST_DRAWN, round(_DRAWN_SHARE * views_of_moths))
    size = eager.model.recipe.input_size
    crops = [draw_other(number) for number in range(count)]
    drawn = Photos(
        pixels=np.stack([fit_square(crop, size) for crop in crops]),
        labels=np.zeros(count, np.int64),
        sides=tuple(len(crop) for crop in crops),
        digests=tuple(f"drawn {number}" for number in range(count)),
    )
    return replace(read_not_moths(eager, drawn), kinds=["drawn"] * count)


def validation_views(stored_features: StoredFeatures, recipe: Recipe) -> Views:
    """Give the views that training took of the validation photos, in one or more passes over them."""
    count = len(stored_features.validation_labels)
    photos = (
        round(count * stored_features.validation_weight / stored_features.views_per_photo) if recipe.refits else count
    )
    insects = [f"photo {row % photos}" for row in range(count)]
    return Views.of_features(stored_features.validation_features, stored_features.validation_labels, insects, "clear")


def taught_not_moths(stored_features: StoredFeatures | None) -> list[Views]:
    """Give the views of each example that a person called no moth."""
    if stored_features is None:
        return []
    views = []
    for insect, example in stored_features.taught.items():
        if example["label"] == NOT_A_MOTH:
            count = len(example["features"])
            labels = torch.zeros(count, dtype=torch.int64)
            views.append(Views.of_features(example["features"], labels, [insect] * count, "not_moths"))
    return views


def _views_of_moths(photos: Photos, each: int) -> Iterator[tuple[Kind, FixedView]]:
    """Yield `each` views of every photo. The ways to show one take turns, so that all are equally common."""
    test_sets = list(_KINDS_BY_TEST_SET)
    for index, photo in enumerate(photos.pixels):
        random = np.random.RandomState(index)
        specimen = None
        for turn in range(index * each, (index + 1) * each):
            way = turn % _WAYS
            if way < len(test_sets):
                test_set = test_sets[way]
                yield _KINDS_BY_TEST_SET[test_set], trial(photo, test_set, index)
                continue
            if specimen is None:
                specimen = Specimen(photo, photos.outline(index) or Outline.disc())
            smallest, largest = _TRAP_SIDES[way - len(test_sets)]
            side = round(math.exp(random.uniform(math.log(smallest), math.log(largest))))
            pixels = show_at_trap(specimen, boxed_pose(specimen.outline, random), random, side)
            yield "at_trap", FixedView(index, 0, pixels, side)


def _read(eager: Eager, photos: Photos, shown: Iterator[tuple[Kind, FixedView]], count: int) -> Views:
    """Pass `count` views of the photos through the backbone."""
    parts = []
    for batch in batched(tqdm(shown, "Calibrating", count, mininterval=1), _AT_ONCE):
        views = [view for _, view in batch]
        images = np.stack([view.pixels for view in views])
        with mixed_precision(eager.model.grid.device):
            features, sample_weights = eager.sample_features(images)
        quality = picture_quality(images, [view.side or photos.sides[view.photo] for view in views])
        part = Views(
            features=features.half(),
            sample_weights=sample_weights,
            labels=torch.tensor([photos.labels[view.photo] for view in views]),
            resolution=torch.tensor(quality["resolution"]),
            focus=torch.tensor(quality["focus"]),
            insects=[photos.digests[view.photo] for view in views],
            kinds=[kind for kind, _ in batch],
        )
        parts.append(part)
    return Views.join(parts)
