"""Views like a detector's crops, and the poses that go with them."""

import math

import msgspec
import numpy as np
import pytest
import torch

from examples.drawn_moths import SPECIES, draw_photo, draw_sheet, draw_specimen, place
from pstn.runtime.detection.silhouette import find_silhouette
from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.outlines import find_outline
from pstn.train.data.photos import Photos
from pstn.train.geometry import Pose, sample, square_grid
from pstn.train.model.localizers.straightener import Straightener, stretch_loss
from pstn.train.recipe import Recipe
from tests.helpers import SMALL_CONVNET


def views_of(photo, count, **settings):
    recipe = msgspec.convert(SMALL_CONVNET | settings, Recipe)
    views = TrainingViews(Photos(photo[None], np.zeros(1, np.int64)), recipe)
    return [views[0, seed] for seed in range(count)]


def undone(view):
    image, matrix = view.pixels.permute(2, 0, 1)[None].float(), Pose.unpack(view.pose).matrix()[None, None]
    return sample(image, matrix, square_grid(96))[0].permute(1, 2, 0).byte().numpy()


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("name", SPECIES)
def test_an_outline_covers_the_specimen_and_not_the_sheet(name):
    random = np.random.default_rng(0)
    specimen, photo, truth = draw_specimen(SPECIES[name], random), draw_sheet(112, 112, random), np.zeros((112, 112, 3))
    place(photo, specimen, (56, 56), 112, 20)
    place(truth, specimen[..., [3, 3, 3, 3]], (56, 56), 112, 20)
    assert overlap(find_outline(photo).body > 127, truth[..., 0] > 0.5) > 0.85


def test_a_photo_without_a_specimen_is_shown_whole():
    sheet = draw_sheet(96, 96, np.random.default_rng(0))
    assert find_outline(sheet) is None
    for view in views_of(sheet, 3, trap_views=1.0, framing="specimen"):
        assert view.pixels.float().mean() == pytest.approx(sheet.mean(), abs=5)


def test_undoing_the_pose_of_a_trap_view_gives_the_photos_specimen_back_on_another_sheet():
    photo = draw_photo("banded_brown", np.random.default_rng(0), 30)
    views = views_of(photo, 20, trap_views=1.0, flip=0.0)
    assert np.median([overlap(find_silhouette(undone(view)), find_silhouette(photo)) for view in views]) > 0.8
    assert np.ptp([view.pixels[0, 0].float().mean() for view in views]) > 40


@pytest.mark.parametrize("trap_views", [0.0, 1.0])
def test_framing_by_the_specimen_does_not_depend_on_how_the_photo_was_cropped(trap_views):
    random, frames = np.random.default_rng(0), []
    specimen = draw_specimen(SPECIES["spotted_green"], random)
    for centre, size in (((56, 56), 112), ((62, 50), 76)):
        place(photo := draw_sheet(112, 112, random), specimen, centre, size, 0)
        outlines = [find_outline(undone(v)) for v in views_of(photo, 9, framing="specimen", trap_views=trap_views)]
        frames.append(np.median([(*outline.frame()[0], outline.frame()[1]) for outline in outlines], axis=0))
    np.testing.assert_allclose(frames, [[0, 0, 1]] * 2, atol=0.08)


@pytest.mark.parametrize("seed", range(5))
def test_the_stretch_within_a_pose_does_not_depend_on_its_size_or_on_the_specimens_own_angle(seed):
    torch.manual_seed(seed)
    along, across = torch.randn(2).mul(0.4).tolist()
    diagonal = math.sqrt(1 + along**2 + across**2)
    stretch = torch.tensor([[[diagonal + along, across, 0], [across, diagonal - along, 0]]])
    applied = stretch[..., :2] @ Pose.similarity(torch.randn(1), torch.rand(1) + 0.5, torch.randn(1, 2)).matrix()
    assert stretch_loss(stretch, applied) == pytest.approx(0.01, abs=1e-3)
    assert stretch_loss(torch.eye(2, 3)[None], applied) > math.hypot(along, across)


def test_a_stretch_keeps_area_and_angle_and_does_not_jump_where_the_axis_wraps():
    torch.manual_seed(0)
    straightener, images = Straightener(16).eval(), torch.randn(1, 3, 56, 56).cumsum(2).expand(2, -1, -1, -1)
    torch.nn.init.normal_(straightener.head.weight)
    logits = torch.zeros(2, 48)
    logits[:, 12], logits[0, 11], logits[1, 13] = 9, 3, 3
    stretch = straightener(images, torch.eye(2, 3).expand(2, 2, 3), logits).detach()[..., :2]
    assert (stretch[0] - torch.eye(2)).abs().max() > 0.01
    torch.testing.assert_close(stretch[0], stretch[1], atol=1e-4, rtol=0)
    torch.testing.assert_close(stretch, stretch.mT)
    torch.testing.assert_close(torch.linalg.det(stretch), torch.ones(2))
