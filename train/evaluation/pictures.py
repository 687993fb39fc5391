"""Pictures of what a model does: specimens before and after canonicalization, and accuracy against angle."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from pstn.runtime.arrays import Outputs, Pixels, pose_angle
from pstn.train.choices import ORBIT
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import trials
from pstn.train.evaluation.predictors import Predictor
from pstn.train.evaluation.scoring import Answers
from pstn.train.evaluation.statistics import Reliability
from pstn.train.geometry import sample, square_grid

_SPECIMENS = 8


def draw_poses(predictor: Predictor, photos: Photos, path: Path) -> None:
    """Draw some specimens as given and as canonicalized, each with the posterior over its angle."""
    shown = photos.evenly_spaced(_SPECIMENS)
    before = np.stack([trial.pixels for trial in trials(photos.pixels[shown], "loose", 1)])
    outputs = predictor.answer(before)
    images = torch.tensor(before).permute(0, 3, 1, 2).float()
    after = sample(images, torch.tensor(outputs["pose"][:, :1]), square_grid(predictor.input_size))
    figure = Figure((1.8 * len(shown), 5.8), layout="constrained")
    grid = figure.add_gridspec(3, len(shown))
    for column, photo in enumerate(shown):
        named = int(outputs["probabilities"][column].argmax())
        label = photos.labels[photo]
        _draw_specimen(figure.add_subplot(grid[0, column]), before[column], predictor.classes[label], "black")
        canonical = after[column].permute(1, 2, 0).byte().numpy()
        colour = "black" if named == label else "firebrick"
        _draw_specimen(figure.add_subplot(grid[1, column]), canonical, f"→ {predictor.classes[named]}", colour)
        _draw_posterior(figure.add_subplot(grid[2, column], projection="polar"), outputs, column)
    figure.suptitle("As given, as canonicalized, and the posterior over where the head points")
    figure.savefig(path, dpi=110)


def _draw_specimen(axes: Any, pixels: Pixels, title: str, colour: str) -> None:
    axes.imshow(pixels)
    axes.set_title(title, fontsize=7, color=colour, parse_math=False)
    axes.axis("off")


def _draw_posterior(axes: Any, outputs: Outputs, row: int) -> None:
    """Draw a line for each pose, over the whole posterior where the method has one."""
    axes.set_theta_zero_location("N")
    axes.set(xticks=np.arange(4) * np.pi / 2, xticklabels=[], yticks=[], ylim=(0, 1.05))
    if "posterior" in outputs:
        posterior = outputs["posterior"][row]
        step = 2 * np.pi / len(posterior)
        axes.bar(np.arange(len(posterior)) * step, np.sqrt(posterior / posterior.max()), step, alpha=0.6)
    for rank, angle in enumerate(np.radians(pose_angle(outputs["pose"][row]))):
        axes.plot([angle, angle], [0, 1], color="black" if rank == 0 else "grey", linewidth=1)


def draw_reliability(answers: dict[str, Answers], path: Path) -> None:
    """Draw a reliability diagram. A bin's mark has the area of its share of the trials, since most bins hold few."""
    figure = Figure((5, 5), layout="constrained")
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    for name, found in answers.items():
        bins = Reliability.of(found)
        areas = 8 + 600 * bins.trials / bins.trials.sum()
        axes.scatter(bins.confidence, bins.accuracy, areas, alpha=0.6, label=f"{name}: error {bins.error():.3f}")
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
