"""A closed-form head from few photos, on drawn features whose truth is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pstn.calibration.centres import centres_from
from pstn.calibration.cross_validation import closed_form_head, cross_validate
from pstn.calibration.fitting import fit_calibration
from pstn.calibration.scores import Scores
from pstn.calibration.views import Views
from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.naming import Namer
from pstn.train.checkpoint import Checkpoint
from pstn.train.evaluation.names import NameCounts
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.recipe import Recipe
from pstn.train.stored_features import StoredFeatures

WIDTH, VIEWS, LISTED, UNLISTED = 48, 4, 120, 94
RECIPE = Recipe(probe_views=VIEWS, epochs=0, label_smoothing=0.0)
TAXONOMY = [Lineage(f"S{number}", f"G{number % 44}") for number in range(LISTED + UNLISTED)]


class Photographed:
    """Species of which two in three have two photos, and the others one. A photo's views differ less than photos do."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        genera = 0.8 * torch.randn(44, WIDTH)
        self.species = genera[torch.arange(len(TAXONOMY)) % 44] + 0.8 * torch.randn(len(TAXONOMY), WIDTH)
        self.labels = torch.cat([torch.arange(LISTED), torch.arange(LISTED * 2 // 3)])
        self.photos = self.species[self.labels] + 0.8 * torch.randn(len(self.labels), WIDTH)
        trained_on = self.photos[:, None] + 0.4 * torch.randn(len(self.labels), VIEWS, WIDTH)
        self.statistics = ClassStatistics(LISTED, WIDTH)
        self.statistics.add(trained_on.flatten(0, 1), self.labels.repeat_interleave(VIEWS))
        means = {
            str(row): {"label": int(label), "features": views.mean(0, keepdim=True)}
            for row, (label, views) in enumerate(zip(self.labels, trained_on, strict=True))
        }
        self.stored_features = replace(
            StoredFeatures.of(self.statistics, VIEWS, self.photos[:0], self.labels[:0]), photos=means
        )
        self.views = Views.of_features(
            self.photos + 0.4 * torch.randn_like(self.photos), self.labels, [*means], "clear"
        )

    def night(self, head):
        """Answer 2,140 other moths, of which 44% are of unlisted species."""
        labels = torch.arange(len(TAXONOMY)).repeat(10)
        features = self.species[labels] + 0.8 * torch.randn(len(labels), WIDTH) + 0.4 * torch.randn(len(labels), WIDTH)
        views = Views.of_features(features, labels, list(map(str, range(len(labels)))), "clear")
        return Scores.of(views, head, centres_from(head, self.statistics))

    def tallies(self, *wanted_precisions):
        scores, scale = cross_validate(self.views, self.statistics, self.stored_features, RECIPE)
        classes, taxonomy = tuple(one.species for one in TAXONOMY[:LISTED]), TAXONOMY[:LISTED]
        checkpoint = Checkpoint(SimpleNamespace(recipe=RECIPE), classes, None, None, Calibration(), taxonomy)
        night = self.night(closed_form_head(self.statistics, RECIPE, scale))
        for wanted in wanted_precisions:
            calibration = fit_calibration(checkpoint, scores, wanted, by_strangers=1.0).checkpoint.calibration
            answers = replace(night, logits=night.logits / calibration.temperature).answers()
            yield NameCounts.of(Namer(classes, taxonomy, calibration), answers, TAXONOMY, at_trap=True)


def test_over_ten_seeds_one_or_two_photos_a_species_keep_the_claimed_precision_or_state_nothing():
    stating = 0
    for seed in range(10):
        for wanted, tally in zip((0.8, 0.97), Photographed(seed).tallies(0.8, 0.97), strict=True):
            assert tally.right >= wanted * tally.stated, (seed, wanted, tally)
            stating += tally.stated > 0
    assert stating >= 5  # Silence alone would pass too.


def test_a_held_out_photo_does_no_better_than_another_moth_and_a_class_without_photos_cannot_be_named():
    world = Photographed(0)
    scores, scale = cross_validate(world.views, world.statistics, world.stored_features, RECIPE)
    has_two = (world.labels < LISTED * 2 // 3).numpy()
    np.testing.assert_array_equal(scores.has_own_class(), has_two)
    assert not scores.answers().correct()[~has_two].any()

    head = closed_form_head(world.statistics, RECIPE, scale)
    learned = Scores.of(world.views, head, centres_from(head, world.statistics)).answers().top1()
    night = world.night(head).answers()
    others = night.correct()[night.labels < LISTED * 2 // 3].mean()
    assert scores.answers().correct()[has_two].mean() < others < learned == pytest.approx(1, abs=0.01)


def test_far_fewer_views_than_features_give_the_same_distances_from_the_rounded_statistics_of_a_checkpoint():
    torch.manual_seed(0)
    labels = torch.arange(70).repeat(2)
    photos = 100 + torch.randn(70, 500)[labels] + torch.randn(140, 500)
    statistics = ClassStatistics(70, 500)
    statistics.add(photos.repeat(VIEWS, 1), labels.repeat(VIEWS))
    means = {str(row): {"label": int(labels[row]), "features": photo[None]} for row, photo in enumerate(photos)}
    stored_features = replace(StoredFeatures.of(statistics, VIEWS, photos[:0], labels[:0]), photos=means)
    views = Views.of_features(photos, labels, [*means], "clear")
    exact, stored = (
        cross_validate(views, own, stored_features, RECIPE).scores
        for own in (statistics, stored_features.statistics(70))
    )
    np.testing.assert_allclose(stored.distances, exact.distances, rtol=0.05)
