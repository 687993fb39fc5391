"""Pictures of what a model does: specimens before and after canonicalization, and accuracy against angle."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from pstn.runtime.arrays import Outputs, pose_angle
from pstn.train.choices import ORBIT
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import trials
from pstn.train.evaluation.predictors import Predictor
from pstn.train.evaluation.scoring import Answers
from pstn.train.evaluation.statistics import Reliability
from pstn.train.geometry import sample, square_grid

_SPECIMENS = 8


def draw_poses(predictor: Predictor, photos: Photos, path: Path) -> None:
    shown = np.linspace(0, len(photos) - 1, min(_SPECIMENS, len(photos))).astype(int)
    before = np.stack([trial.pixels for trial in trials(photos.pixels[shown], "loose", 1)])
    outputs = predictor.answer(before)
    images = torch.tensor(before).permute(0, 3, 1, 2).float()
    after = sample(images, torch.tensor(outputs["pose"][:, :1]), square_grid(predictor.input_size))
    figure = Figure((1.8 * len(shown), 5.8), layout="constrained")
    grid = figure.add_gridspec(3, len(shown))
    for column, photo in enumerate(shown):
        named = int(outputs["probabilities"][column].argmax())
        titles = (predictor.classes[photos.labels[photo]], f"→ {predictor.classes[named]}")
        for row, picture in enumerate((before[column], after[column].permute(1, 2, 0).byte().numpy())):
            axes = figure.add_subplot(grid[row, column])
            axes.imshow(picture)
            wrong = row == 1 and named != photos.labels[photo]
            axes.set_title(titles[row], fontsize=7, color="firebrick" if wrong else "black", parse_math=False)
            axes.axis("off")
        _draw_posterior(figure.add_subplot(grid[2, column], projection="polar"), outputs, column)
    figure.suptitle("As given, as canonicalized, and the posterior over where the head points")
    figure.savefig(path, dpi=110)


def _draw_posterior(axes: Any, outputs: Outputs, row: int) -> None:
    """A line per pose, over the whole posterior where the method has one."""
    axes.set_theta_zero_location("N")
    axes.set(xticks=np.arange(4) * np.pi / 2, xticklabels=[], yticks=[], ylim=(0, 1.05))
    if "posterior" in outputs:
        posterior = outputs["posterior"][row]
        step = 2 * np.pi / len(posterior)
        axes.bar(np.arange(len(posterior)) * step, np.sqrt(posterior / posterior.max()), step, alpha=0.6)
    for rank, angle in enumerate(np.radians(pose_angle(outputs["pose"][row]))):
        axes.plot([angle, angle], [0, 1], color="black" if rank == 0 else "grey", linewidth=1)


def draw_reliability(answers: dict[str, Answers], path: Path) -> None:
    """A band's mark has the area of its share of the trials, since most bands hold few."""
    figure = Figure((5, 5), layout="constrained")
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    for name, found in answers.items():
        bands = Reliability.of(found)
        areas = 8 + 600 * bands.trials / bands.trials.sum()
        axes.scatter(bands.confidence, bands.accuracy, areas, alpha=0.6, label=f"{name}: error {bands.error():.3f}")
    axes.set(xlabel="Confidence", ylabel="Share named rightly", xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    axes.legend(loc="lower right", markerscale=0.5)
    figure.savefig(path, dpi=110)


def draw_accuracy_by_angle(answers: dict[str, Answers], path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot()
    for name, found in answers.items():
        if name == "plain":
            axes.axhline(100 * found.top1(), color="black", linestyle="--", linewidth=1, label=name)
        else:
            steps = np.unique(found.steps)
            top1 = [100 * found.correct()[found.steps == step].mean() for step in steps]
            axes.plot(steps * 360 / ORBIT, top1, marker="o", label=name)
    axes.set(xlabel="Turn, degrees counter-clockwise", ylabel="Top-1, %", xticks=range(0, 361, 45))
    axes.legend()
    figure.savefig(path, dpi=110)
