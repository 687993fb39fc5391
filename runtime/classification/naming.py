"""Turns a graph's outputs into a name at the rank that is safe, or "unknown"."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Outputs
from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.novelty import Centres, distance_scores
from pstn.runtime.bundle.outliers import OutlierModel
from pstn.runtime.classification.choice import NO_RANK, Judge, Kinds, choose_rank, sigmoid
from pstn.runtime.classification.clues import Doubles, Tree
from pstn.runtime.classification.flight_months import given_season
from pstn.runtime.classification.lengths import given_length
from pstn.runtime.classification.mixture import Mixture, Sample, learn_mixture
from pstn.runtime.classification.quality import is_speck
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import RANKS, Rank
from pstn.runtime.names.traits import Traits

CANDIDATES = 5
FEATURE_SCORES = ("novelty", "remoteness", "otherness", "strangeness")
"""`bundle/novelty.py` and `bundle/outliers.py` say what they are."""


@dataclass(frozen=True)
class Candidate:
    label: str
    probability: float


class Option(NamedTuple):
    """The likeliest name at one rank, with the probability that it is right."""

    taxon: str
    rank: Rank
    probability: float


class Grounds(NamedTuple):
    """What a name was chosen from, for a report that asks for more, and for learning the trap's mixture."""

    options: tuple[Option, ...]
    """The stated name, and then the coarser ones."""
    not_moth: float
    listed: float
    """Both are log odds, in the mixture that calibration assumes."""
    is_strange: bool
    """True for a picture unlike those that the model was calibrated on."""


@dataclass(frozen=True)
class Prediction:
    """The name of a crop or a visit, with the candidates that it was chosen from."""

    label: str | None
    """The class of the species. None if no species is stated."""
    confidence: float
    """The best candidate's probability, given that the species is one of the model's."""
    top: tuple[Candidate, ...]
    """The best candidates, best first."""
    angle: float
    """Degrees counter-clockwise by which the specimen is turned from its canonical pose."""
    taxon: str | None = None
    """The scientific name that the evidence supports, at any rank. None for unknown."""
    rank: Rank | None = None
    length_mm: float | None = None
    """Along the body's axis, where the sheet's width is known."""
    is_moth: bool | None = None
    """False for a fly, a beetle or dirt. None if the model is not calibrated to tell."""
    out_of_season: bool = False
    """True if the name rests on a class that the checklist says does not fly in that month."""
    taxon_probability: float | None = None
    """The probability that `taxon` is right. None without a taxon, or without a calibration."""
    grounds: Grounds | None = field(default=None, repr=False)

    def __str__(self) -> str:
        if self.taxon is None:
            return "not a moth" if self.is_moth is False else "unknown"
        name = self.label or f"{self.taxon} ({self.rank})"
        if self.taxon_probability is not None:
            return f"{name} {self.taxon_probability:.0%}"
        # The confidence is the first candidate's, and beside any other name it would read as that name's.
        return f"{name} {self.confidence:.0%}" if self.label else name


class Reading(NamedTuple):
    """What the model says of one crop, or of a visit."""

    probabilities: Floats
    """Given that it is one of the allowed species."""
    angle: float
    novelty: float
    otherness: float = 0.0
    """0 where the model cannot tell moths from other things."""
    resolution: float = 0.0
    length_mm: float | None = None
    is_whole: bool = True
    """False for a visit that was only ever seen cut, crowded or in a faulty frame."""
    embedding: bytes | None = None
    """Of one crop, packed by `embeddings.py`."""
    month: int | None = None
    """When the insect was seen, from 1 to 12. Without it, flight months do not count."""
    strangeness: float = 0.0
    remoteness: float = 0.0
    masked_genera: float = 0.0
    masked_families: float = 0.0
    """The shares of its votes for classes of other genera, and of other families, that the species list masks."""


class TrapPrior(NamedTuple):
    """What a namer expects to come to its trap."""

    mixture: Mixture
    abundance: Doubles | None
    """How common each allowed class is, if that is known."""
    threshold: float | None
    """The probability from which a name is stated. None if no name is."""


class Namer:
    """Names readings with one model, one species list and one mixture."""

    def __init__(
        self,
        classes: tuple[str, ...],
        taxonomy: Sequence[Lineage],
        calibration: Calibration,
        species: Mapping[str, Traits] | None = None,
    ) -> None:
        """Make a namer for the classes that a checklist allows, which `species` has. Without it, all are allowed."""
        self._classes = tuple(label for label in classes if not species or label in species)
        traits = [species[label] if species else Traits() for label in self._classes]
        self._lengths = [one.lengths for one in traits]
        self._in_season = {month: np.array([one.flies_in(month) for one in traits]) for month in range(1, 13)}
        self.allowed = np.isin(classes, self._classes)
        self._lineages = list(compress(taxonomy, self.allowed))
        self._tree = Tree(self._lineages)
        self._whole_tree = None if self.allowed.all() else Tree(taxonomy)
        model = calibration.naming
        self._model = model
        self._judge = Judge(model) if model else None
        self.prior = TrapPrior(mixture=Mixture(), abundance=None, threshold=model.threshold if model else None)
        self.learns_mixture = bool(model and model.thresholds)

    def in_mixture(self, mixture: Mixture) -> Namer:
        """Return a namer that holds the wanted precision for a trap's own mixture."""
        if not (self._model and self.learns_mixture):
            return self
        adapted = copy.copy(self)
        adapted.prior = TrapPrior(
            mixture=mixture,
            abundance=mixture.abundances(self._classes),
            threshold=mixture.threshold(self._model.thresholds),
        )
        return adapted

    def readings(self, probabilities: Floats, angles: Floats, scores: Outputs) -> list[Reading]:
        """Make readings from N×classes, N degrees, and N each of `feature_scores` and of `resolution` and `focus`."""
        # The floor leaves something to share out when the model is certain of a masked class.
        allowed = np.maximum(probabilities[:, self.allowed], 1e-30)
        allowed /= allowed.sum(1, keepdims=True)
        if self._model:
            allowed = self._model.quality.applied(allowed, scores["resolution"], scores["focus"])
        masked = np.zeros((len(allowed), len(RANKS)))
        if self._whole_tree:
            masked = self._whole_tree.masked_votes(probabilities, self.allowed)
        return [
            Reading(
                probabilities=allowed[row],
                angle=float(angles[row]),
                novelty=float(scores["novelty"][row]),
                remoteness=float(scores["remoteness"][row]),
                otherness=float(scores["otherness"][row]),
                strangeness=float(scores["strangeness"][row]),
                resolution=float(scores["resolution"][row]),
                masked_genera=float(masked[row, RANKS.index("genus")]),
                masked_families=float(masked[row, RANKS.index("family")]),
            )
            for row in range(len(allowed))
        ]

    def name_specimen(self, reading: Reading) -> Prediction:
        """Name a crop that is known to be one specimen. A model that was never calibrated gives its likeliest class."""
        prediction = self.name(reading)
        if self._model:
            return prediction
        label = prediction.top[0].label
        taxon = self._lineages[self._classes.index(label)].finest
        return replace(prediction, label=label if taxon.rank == "species" else None, taxon=taxon.name, rank=taxon.rank)

    def name(self, reading: Reading) -> Prediction:
        """Name what a trap saw. That may be anything, so a model that was never calibrated gives only candidates."""
        probabilities, is_ruled_out = self._given_traits(reading)
        best = np.argsort(-probabilities, kind="stable")[:CANDIDATES]
        top = tuple(Candidate(self._classes[index], float(probabilities[index])) for index in best)
        unnamed = Prediction(
            label=None, confidence=top[0].probability, top=top, angle=reading.angle, length_mm=reading.length_mm
        )
        if not (self._model and self._judge):
            return unnamed

        scores = {name: [getattr(reading, name)] for name in ("novelty", "remoteness", "otherness", "resolution")}
        by_rank = {"genus": reading.masked_genera, "family": reading.masked_families, "order": reading.masked_families}
        masked = [by_rank.get(rank, 0.0) for rank in RANKS]
        likeliest = self._tree.likeliest(probabilities[None], scores, self.prior.abundance, masked)
        assumed = self._judge.kinds(likeliest)
        kinds = Kinds(
            not_moth=assumed.not_moth + self.prior.mixture.not_moth_shift(),
            listed=assumed.listed + self.prior.mixture.listed_shift(top[0].label),
        )
        right = self._judge.probabilities(likeliest, kinds)
        place = NO_RANK
        if not is_ruled_out and self.prior.threshold is not None:
            place = int(choose_rank(right, self.prior.threshold)[0])
        options = () if place == NO_RANK else self._options(likeliest.classes[0], right[0], place)
        grounds = Grounds(
            options=options,
            not_moth=float(assumed.not_moth[0]),
            listed=float(assumed.listed[0]),
            is_strange=self._model.familiar is not None and reading.strangeness > self._model.familiar,
        )
        unnamed = replace(unnamed, is_moth=_is_moth(reading, float(sigmoid(kinds.not_moth)[0])), grounds=grounds)
        if not options:
            return unnamed

        stated = options[0]
        rests_on_best = self._lineages[best[0]].at(stated.rank) == stated.taxon
        is_in_season = reading.month is None or self._in_season[reading.month][best[0]]
        return replace(
            unnamed,
            label=top[0].label if stated.rank == "species" else None,
            taxon=stated.taxon,
            rank=stated.rank,
            taxon_probability=stated.probability,
            is_moth=False if likeliest.is_other_order[0, place] else unnamed.is_moth,
            out_of_season=rests_on_best and not is_in_season,
        )

    def _given_traits(self, reading: Reading) -> tuple[Floats, bool]:
        """Weigh the classes by what the checklist says of them. Also say whether the length rules out every name."""
        probabilities = reading.probabilities
        if reading.month and not self._in_season[reading.month].all():
            probabilities = given_season(probabilities, self._in_season[reading.month])
        if reading.length_mm is None or not any(self._lengths):
            return probabilities, False
        fitting = given_length(probabilities, self._lengths, reading.length_mm)
        return fitting, bool(not fitting[probabilities.argmax()] and fitting.max() < 0.5)

    def _options(self, classes: NDArray[np.intp], right: NDArray[np.float64], finest: int) -> tuple[Option, ...]:
        """List the likeliest name at each rank from the `finest`, with its probability in `right`."""
        options = []
        for place in range(finest, len(RANKS)):
            name = self._tree.names[place][classes[place]]
            if name and right[place] > 0:
                options.append(Option(taxon=name, rank=RANKS[place], probability=float(right[place])))
        return tuple(options)


def mixture_of(predictions: Iterable[Prediction]) -> Mixture:
    """Learn a trap's mixture from what one model made of its visits, in whatever mixture it named them."""
    return learn_mixture([sample_of(one) for one in predictions if one.grounds])


def sample_of(prediction: Prediction) -> Sample:
    """Take what a calibrated model made of a visit."""
    assert prediction.grounds is not None
    return Sample(label=prediction.top[0].label, not_moth=prediction.grounds.not_moth, listed=prediction.grounds.listed)


def _is_moth(reading: Reading, not_moth: float) -> bool | None:
    """Give None where the picture cannot tell. Half a moth looks like something else too."""
    if not reading.otherness or is_speck(reading.resolution):
        return None
    if not_moth <= 0.5:
        return True
    return False if reading.is_whole else None


def feature_scores(
    features: Floats, centres: Centres | None, outliers: OutlierModel | None, allowed: NDArray[np.bool_] | None = None
) -> Outputs:
    """Give the `FEATURE_SCORES` of N×D features. Each is 0 if the model cannot measure it.

    With centres, `places` are the N×K among them.
    """
    zeros = np.zeros(len(features), np.float32)
    scores = dict.fromkeys(FEATURE_SCORES, zeros)
    if outliers:
        scores |= outliers.scores(features)
    if centres:
        places = centres.places(features)
        scores |= {"places": places} | distance_scores(centres.distances_from(places), allowed)
    return scores
