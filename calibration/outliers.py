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
"""For each of the head's bands."""
_SHRINKAGE = 0.2
_DISTANCE_WEIGHT = 1e-3
"""Being unusual is no evidence for something else. It only keeps `otherness` above 0, which stands for "not known"."""
_FOLDS = 4
_REAL_OTHERNESS = (0.2, 0.9)
"""Real flies and clutter lie between these shares of the way from moths to drawn ones."""


def fit_outliers(views: Views, is_moth: NDArray[np.bool_], width: int, taught: Sequence[Floats] = ()) -> OutlierModel:
    """Fit on the last `width` features of N views, and of any moths that were `taught`.

    Drawn things and given ones count equally, however many there are of each.
    """
    features = views.mean_features(width)
    moths = torch.cat([features[torch.from_numpy(is_moth)], *(torch.tensor(some[:, -width:]) for some in taught)])
    mean = moths.mean(0)
    deviations = moths - mean
    spread = deviations.square().mean(0).sqrt()
    spread += 1e-3 * spread.mean() + 1e-12
    standard = (deviations / spread).double()
    correlation = standard.T @ standard / len(moths) + _SHRINKAGE * torch.eye(len(mean))
    root = torch.linalg.cholesky(correlation)
    whitening = torch.linalg.solve_triangular(root, torch.diag(1 / spread).double(), upper=False).T.float()
    whitening /= len(mean) ** 0.5

    toward_others = torch.zeros(len(mean))
    if kinds := [rows for kind in NOT_MOTH_KINDS if (rows := torch.from_numpy(views.is_kind(kind))).any()]:
        centres = [(features[rows].mean(0) - mean) @ whitening for rows in kinds]
        # Each kind's centre gets a score of about 1.
        toward_others = torch.stack([centre / (centre @ centre + 1e-12) for centre in centres]).mean(0)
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
        folds[rows] = np.unique(np.array(views.insects)[rows], return_inverse=True)[1] % _FOLDS
    scores = {name: np.zeros(len(views), np.float32) for name in ("otherness", "strangeness")}
    for fold in np.unique(folds):
        is_held_out = folds == fold
        is_seen = ~is_held_out if (is_moth & ~is_held_out).any() else np.ones(len(views), bool)
        model = fit_outliers(views.select(is_seen), is_moth[is_seen], width, taught)
        for name, values in model.scores(views.select(is_held_out).mean_features(width).numpy()).items():
            scores[name][is_held_out] = values
    is_drawn = views.is_kind("drawn")
    scores["otherness"][is_drawn] *= np.random.default_rng(0).uniform(*_REAL_OTHERNESS, is_drawn.sum())
    return scores
