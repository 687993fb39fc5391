"""The probability that a name is right, and a trap's mixture, on drawn features whose truth is known."""

from collections import Counter
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from scipy import stats

from pstn.calibration.cases import left_out_shares
from pstn.calibration.fitting import fit_calibration
from pstn.calibration.logistic import fit_logistic
from pstn.calibration.outliers import fit_outliers
from pstn.calibration.scores import Scores
from pstn.calibration.support import precision_bound
from pstn.calibration.views import Views
from pstn.runtime.bundle.calibration import CLUES, Calibration
from pstn.runtime.bundle.novelty import Centres
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.mixture import Mixture
from pstn.runtime.classification.naming import Namer, feature_scores, mixture_of
from pstn.runtime.names.traits import Traits
from pstn.train.checkpoint import Checkpoint
from pstn.train.recipe import Recipe

WIDTH = 24


def views_of(features, labels, insects=None, kind="clear"):
    insects = [f"{kind} {insect}" for insect in (range(len(labels)) if insects is None else insects)]
    return Views.of_features(torch.as_tensor(features), torch.as_tensor(labels), insects, kind)


def calibrated(taxonomy, scores, wanted, by_strangers=1.0):
    classes = tuple(lineage.species for lineage in taxonomy)
    checkpoint = Checkpoint(SimpleNamespace(recipe=Recipe()), classes, None, None, Calibration(), taxonomy)
    return fit_calibration(checkpoint, scores, wanted, by_strangers)


class Fauna:
    """Features of 12 families of 4 genera of 4 species, of which relatives lie close.

    The model lacks four families, and in the others one genus in four, and one species in four.
    """

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        spreads = ((1.6, (12, 1, 1)), (1.2, (12, 4, 1)), (0.9, (12, 4, 4)))
        places = sum(random.normal(0, spread, (*shape, WIDTH)) for spread, shape in spreads)
        self._places = places.reshape(-1, WIDTH).astype(np.float32)
        self.lineages = [Lineage(f"S{index}", f"G{index // 4}", f"F{index // 16}") for index in range(192)]
        family, genus, species = np.unravel_index(np.arange(192), (12, 4, 4))
        lacks = np.select([family >= 8, genus == 3, species == 3], [3, 2, 1], 0)
        self.known, self.unlisted = np.flatnonzero(lacks == 0), np.flatnonzero(lacks)
        shares = np.array([0, 0.35, 0.4, 0.25]) / np.bincount(lacks)
        self._unlisted_shares = shares[lacks[self.unlisted]]
        self.taxonomy = [self.lineages[index] for index in self.known]
        self.centres = Centres(np.eye(WIDTH, dtype=np.float32), self._places[self.known])

    def features(self, species):
        noise = self.random.normal(size=(len(species), WIDTH)) * self.random.uniform(0.6, 1.6, (len(species), 1))
        return (self._places[species] + noise).astype(np.float32)

    def scores(self, features, labels):
        distances = self.centres.distances(features)
        return Scores(views_of(features, labels), torch.tensor(-0.5 * distances**2)[:, None], distances, distances)

    def namer(self, wanted, by_strangers=1.0):
        labels = np.arange(1500) % len(self.known)
        scores = self.scores(self.features(self.known[labels]), labels)
        calibration = calibrated(self.taxonomy, scores, wanted, by_strangers).checkpoint.calibration
        namer = Namer(tuple(lineage.species for lineage in self.taxonomy), self.taxonomy, calibration)
        return SimpleNamespace(namer=namer, temperature=calibration.temperature, calibration=calibration)

    def visitors(self, unlisted, count=2000):
        others = self.random.choice(self.unlisted, round(unlisted * count), p=self._unlisted_shares)
        return np.concatenate([np.resize(self.known, count - len(others)), others])

    def readings(self, model, species):
        features, zeros = self.features(species), np.zeros(len(species), np.float32)
        logits = self.scores(features, zeros.astype(int)).logits[:, 0]
        scores = feature_scores(features, self.centres, None, model.namer.allowed) | {
            "resolution": zeros,
            "focus": zeros,
        }
        return model.namer.readings((logits / model.temperature).softmax(1).numpy(), zeros, scores)

    def judged(self, names, species):
        """Return the stated names, and whether each is right."""
        stated = [(name, self.lineages[one]) for name, one in zip(names, species, strict=True) if name.rank]
        return [name for name, _ in stated], np.array([name.taxon == truth.at(name.rank) for name, truth in stated])


@cache
def fitted_model(seed):
    return Fauna(seed).namer(0.97)


def fauna_and_model(seed):
    """The fauna is new each time, so that what a test draws does not depend on which tests ran before it."""
    fauna = Fauna(seed)
    fauna.random = np.random.default_rng([seed, 1])
    return fauna, fitted_model(seed)


@pytest.mark.parametrize("seed", range(3))
def test_the_precision_and_the_probabilities_hold_among_species_genera_and_families_that_fitting_never_saw(seed):
    fauna, model = fauna_and_model(seed)
    species = fauna.visitors(0.44)
    stated, is_right = fauna.judged(map(model.namer.name, fauna.readings(model, species)), species)
    assert is_right.mean() >= 0.96
    assert np.mean([name.taxon_probability for name in stated]) == pytest.approx(is_right.mean(), abs=0.03)
    assert len(stated) > 0.6 * len(species)
    assert {name.rank for name in stated} == {"species", "genus", "family"}
    assert all((name.label is not None) == (name.rank == "species") for name in stated)


@pytest.mark.parametrize("seed", range(3))
def test_a_trap_learns_how_much_is_unlisted_and_holds_the_precision_for_that(seed):
    fauna, model = fauna_and_model(seed)
    species_named = {}
    for unlisted in (0.1, 0.7):
        mixture = mixture_of(map(model.namer.name, fauna.readings(model, fauna.visitors(unlisted, 600))))
        assert mixture.unlisted == pytest.approx(unlisted, abs=0.12)
        species = fauna.visitors(unlisted, 1200)
        readings = fauna.readings(model, species)
        stated, is_right = fauna.judged(map(model.namer.in_mixture(mixture).name, readings), species)
        assert is_right.mean() >= 0.96
        by_default = sum(model.namer.name(reading).rank == "species" for reading in readings)
        species_named[unlisted] = sum(name.rank == "species" for name in stated) - by_default
    assert species_named[0.1] > 0 > species_named[0.7]


def test_a_few_visits_leave_the_cautious_default():
    fauna, model = fauna_and_model(0)
    assert mixture_of(map(model.namer.name, fauna.readings(model, fauna.visitors(0, 29)))) == Mixture()


def test_a_rare_species_may_lose_its_name_to_its_genus_and_never_to_a_common_one():
    fauna, model = fauna_and_model(0)
    common, rare = fauna.known[:2]
    at_trap = model.namer.in_mixture(mixture_of(map(model.namer.name, fauna.readings(model, np.full(500, common)))))
    changes = Counter()
    for reading in fauna.readings(model, np.full(500, rare)):
        before, after = model.namer.name(reading), at_trap.name(reading)
        assert after.top == before.top
        if before.label == "S1":
            changes[after.taxon] += 1
    assert changes.keys() <= {"S1", "G0", "F0"}
    assert changes["S1"] > changes["G0"]


@pytest.mark.parametrize("lookalike", range(4))
def test_a_common_unlisted_lookalike_is_not_taken_for_its_listed_neighbour_being_common(lookalike):
    fauna, model = fauna_and_model(0)
    names = [model.namer.name(reading) for reading in fauna.readings(model, np.full(500, fauna.unlisted[lookalike]))]
    [(neighbour, _)] = Counter(name.top[0].label for name in names).most_common(1)
    others = map(model.namer.name, fauna.readings(model, fauna.known[12:].repeat(20)))
    mixture = mixture_of([*names, *others])
    assert mixture.unlisted_like[neighbour] > mixture.unlisted


def test_a_model_that_has_seen_one_photographer_states_fewer_families():
    fauna, bold = fauna_and_model(0)
    shy = fauna.namer(0.97, by_strangers=0.0)
    species = fauna.visitors(1.0, 600)
    bold_count, shy_count = (
        sum(model.namer.name(reading).rank is not None for reading in fauna.readings(model, species))
        for model in (bold, shy)
    )
    assert shy_count < 0.9 * bold_count


def named_strangers(fauna, model):
    """Count the names that 300 moths of the families from F4 on are given."""
    strangers = np.resize(np.arange(64, 192), 300)
    return sum(model.namer.name(reading).rank is not None for reading in fauna.readings(model, strangers))


@pytest.mark.parametrize("classes", [2, 3, 9], ids=["two species", "one genus", "one family"])
def test_a_small_model_does_not_give_every_moth_the_only_names_that_it_has(classes):
    fauna = Fauna(0)
    fauna.known, fauna.taxonomy = fauna.known[:classes], fauna.taxonomy[:classes]
    fauna.centres = Centres(fauna.centres.projection, fauna.centres.centres[:classes])
    model = fauna.namer(0.8)
    own = [model.namer.name(reading) for reading in fauna.readings(model, np.resize(fauna.known, 300))]
    right, false = 0.56 * sum(name.rank is not None for name in own), 0.44 * named_strangers(fauna, model)
    assert right > 0.8 * (right + false)


@pytest.mark.parametrize("classes", [1, 3, 9])
def test_nor_does_a_species_list_of_one_family(classes):
    fauna, whole = fauna_and_model(0)
    species = {lineage.species: Traits() for lineage in fauna.taxonomy[:classes]}
    namer = Namer(tuple(lineage.species for lineage in fauna.taxonomy), fauna.taxonomy, whole.calibration, species)
    listed = SimpleNamespace(namer=namer, temperature=whole.temperature)
    assert named_strangers(fauna, listed) <= 15
    own = [namer.name(reading) for reading in fauna.readings(listed, np.resize(fauna.known[:classes], 100))]
    assert sum(name.rank is not None for name in own) >= 50


def test_votes_for_families_that_a_species_list_masks_count_against_its_own_family():
    fauna, whole = fauna_and_model(0)
    species = {lineage.species: Traits() for lineage in fauna.taxonomy[:9]}
    namer = Namer(tuple(lineage.species for lineage in fauna.taxonomy), fauna.taxonomy, whole.calibration, species)
    listed = SimpleNamespace(namer=namer, temperature=whole.temperature)
    own = fauna.readings(listed, np.resize(fauna.known[:9], 100))
    strangers = fauna.readings(listed, np.resize(fauna.known[9:], 100))
    assert np.mean([one.masked_families for one in own]) < 0.5 < np.mean([one.masked_families for one in strangers])

    def named(readings):
        return sum(namer.name(reading).rank is not None for reading in readings)

    relatives = fauna.readings(listed, np.resize(fauna.unlisted[fauna.unlisted < 16], 200))
    assert named(one._replace(masked_genera=1.0, masked_families=1.0) for one in relatives) < named(relatives)


def test_a_model_of_nothing_but_flies_can_be_stored():
    fauna = Fauna(0)
    labels = np.arange(300) % len(fauna.known)
    moths = fauna.scores(fauna.features(fauna.known[labels]), labels)
    scores = replace(moths, views=replace(moths.views, kinds=["clear"] * 280 + ["drawn"] * 20))
    flies = [msgspec.structs.replace(lineage, order="Diptera") for lineage in fauna.taxonomy]
    calibration = calibrated(flies, scores, 0.8).checkpoint.calibration
    assert msgspec.json.decode(msgspec.json.encode(calibration), type=Calibration) == calibration


def test_the_more_of_a_traps_families_a_model_lacks_the_more_often_one_is_left_out():
    macros = ["Erebidae", "Geometridae", "Noctuidae", "Notodontidae", "Drepanidae", "Sphingidae"]
    models = (["Noctuidae"] * 3, macros, [*macros, "Crambidae", "Tortricidae"])
    shares = [left_out_shares([Lineage(family=family) for family in families]) for families in models]
    assert [own["family"] for own in shares] == pytest.approx([0.8, 0.14 / 0.44, 0.1])
    assert [sum(own.values()) for own in shares] == pytest.approx([1] * 3)


def two_classes(first, labels, insects=None):
    """Scores that give the first class these probabilities."""
    logits = torch.tensor(np.log(np.stack([first, 1 - first], 1)), dtype=torch.float32)[:, None]
    features = np.random.default_rng(0).normal(size=(len(labels), 4))
    distances = np.where(np.stack([first > 0.5, first <= 0.5], 1), np.float32(1), np.float32(100))
    return Scores(views_of(features, labels, insects), logits, distances, distances)


def test_a_surer_answer_is_never_less_safe():
    clues = np.ones((200, len(CLUES) + 1))
    clues[:, CLUES.index("odds")] = np.linspace(9, 0, 200)
    is_right = np.arange(200) >= 4  # The only mistakes are the surest answers.
    assert fit_logistic(clues, is_right, np.ones(200), 200, rising=["odds"]).weights == {"odds": 0}


def test_a_model_that_guesses_states_nothing():
    scores = two_classes(np.random.default_rng(0).random(300), np.arange(300) % 2)
    fitted = calibrated([Lineage("a"), Lineage("b")], scores, 0.9)
    assert not fitted.checkpoint.calibration.states_names
    assert "states no name" in fitted.support.describe("")


@pytest.mark.parametrize(("insects", "views", "is_reached"), [(98, 1, False), (99, 1, True), (98, 6, False)])
def test_it_takes_99_insects_without_a_mistake_to_claim_97_percent_however_many_views_each_has(
    insects, views, is_reached
):
    count = insects * views
    scores = two_classes(np.full(count, 0.99), np.zeros(count, int), np.arange(insects).repeat(views))
    checkpoint, support, _ = calibrated([Lineage("a"), Lineage("b")], scores, 0.97)
    assert checkpoint.calibration.states_names == support.is_reached == is_reached
    assert support.within_reach() == (0.97 if is_reached else 0.96)
    assert f"{count} views of {insects} held-out insects" in support.describe("")
    assert ("Even without a mistake that takes 99" in support.describe("")) != is_reached


def test_the_bound_on_equal_insects_is_the_exact_binomial_one():
    assert stats.binom.sf(46, 50, precision_bound(47 / 50, np.ones(50), np.arange(50))) == pytest.approx(0.05)


def otherness(taught=()):
    """Fit on moths around 0 and flies along the first axis. Give the median score of things around a place."""
    random = np.random.default_rng(0)
    moths, flies = random.standard_normal((2, 1000, 16), np.float32)
    flies[:, :2] += 8
    views = Views.join([views_of(moths, [0] * 1000), views_of(flies, [0] * 1000, kind="drawn")])
    model = fit_outliers(views, ~views.is_not_moth(), 16, taught)
    return lambda *place: np.median(model.scores(moths + np.pad(np.float32(place), (0, 16 - len(place))))["otherness"])


def test_being_unusual_is_no_evidence_for_something_else():
    score = otherness()
    assert score(8, 8) == pytest.approx(1, abs=0.05)
    assert score(0, 0, 0, 0, 20) < 0.1


def test_examples_make_a_moth_of_a_species_that_looked_like_something_else():
    plume_moths = np.random.default_rng(1).standard_normal((90, 16), np.float32) + 8 * np.eye(16, dtype=np.float32)[0]
    assert otherness([plume_moths])(8) < 0.4 * otherness()(8)
