"""Fits the direction in which other things differ from moths, among the deepest features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from pstn.calibration.views import NOT_MOTH_KINDS, Views
from pstn.runtime.arrays import Floats, Outputs
from pstn.runtime.bundle.outliers import OutlierModel

DEEPEST_FEATURES = 768
"""How many of the last features are used, for each of the head's bands."""
_SHRINKAGE = 0.2
_DISTANCE_WEIGHT = 1e-3
"""Being unusual is no evidence for something else. It only keeps `otherness` above 0, which stands for "not known"."""
_FOLDS = 4
_REAL_OTHERNESS = (0.2, 0.9)
"""Real flies and clutter lie between these shares of the way from moths to drawn ones."""


def fit_outliers(views: Views, is_moth: NDArray[np.bool_], width: int, taught: Sequence[Floats] = ()) -> OutlierModel:
    """Fit the outlier model on the last `width` features of N views, and of any moths that were `taught`.

    Drawn things and given ones count equally, however many there are of each.
    """
    features = views.mean_features(width)
    taught_features = [torch.tensor(some[:, -width:]) for some in taught]
    moths = torch.cat([features[torch.from_numpy(is_moth)], *taught_features])
    mean = moths.mean(0)
    deviations = moths - mean
    spread = deviations.square().mean(0).sqrt()
    spread += 1e-3 * spread.mean() + 1e-12
    standard = (deviations / spread).double()
    correlation = standard.T @ standard / len(moths) + _SHRINKAGE * torch.eye(len(mean))
    root = torch.linalg.cholesky(correlation)
    whitening = torch.linalg.solve_triangular(root, torch.diag(1 / spread).double(), upper=False).T.float()
    whitening /= len(mean) ** 0.5

    directions = []
    for kind in NOT_MOTH_KINDS:
        rows = torch.from_numpy(views.is_kind(kind))
        if rows.any():
            centre = (features[rows].mean(0) - mean) @ whitening
            directions.append(centre / (centre @ centre + 1e-12))  # The kind's centre gets a score of about 1.
    toward_others = torch.stack(directions).mean(0) if directions else torch.zeros(len(mean))
    return OutlierModel(
        mean=mean.numpy(),
        whitening=whitening.contiguous().numpy(),
        toward_others=toward_others.numpy(),
        distance_weight=np.array(_DISTANCE_WEIGHT, np.float32),
    )


def held_out_scores(views: Views, is_moth: NDArray[np.bool_], width: int, taught: Sequence[Floats] = ()) -> Outputs:
    """Score each of N views by a model that has not seen its insect, and drawn things as real ones would be scored."""
    folds = np.zeros(len(views), np.int64)
    for rows in (is_moth, ~is_moth):
        _, insect_numbers = np.unique(np.array(views.insects)[rows], return_inverse=True)
        folds[rows] = insect_numbers % _FOLDS
    scores = {name: np.zeros(len(views), np.float32) for name in ("otherness", "strangeness")}
    for fold in np.unique(folds):
        is_held_out = folds == fold
        is_seen = ~is_held_out
        if not (is_moth & is_seen).any():  # There is only one moth.
            is_seen = np.ones(len(views), bool)
        model = fit_outliers(views.select(is_seen), is_moth[is_seen], width, taught)
        features = views.select(is_held_out).mean_features(width).numpy()
        for name, values in model.scores(features).items():
            scores[name][is_held_out] = values
    is_drawn = views.is_kind("drawn")
    scores["otherness"][is_drawn] *= np.random.default_rng(0).uniform(*_REAL_OTHERNESS, is_drawn.sum())
    return scores
