"""Score the names that a bundle states for other people's photos, mixed as at a trap.

python -m benchmarks.names DATA BUNDLE a|b

DATA holds field-photos/ and checklists/. Choose settings on part a alone. "Unlisted" means that EU-Moths lacks the
species, whatever the model has, so every model meets the same moths. Intervals are from resampling the species.
"""

from __future__ import annotations

import csv
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.outside import field_rows
from pstn.runtime import Classifier, Prediction
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.calibration import UNLISTED_SHARE
from pstn.runtime.classification.mixture import NIGHTS_REMEMBERED
from pstn.runtime.classification.naming import Namer, Reading, mixture_of
from pstn.runtime.io.images import read_image
from pstn.runtime.names.lineage import Lineage

NIGHTS = 60
VISITS_A_NIGHT = 100
_RESAMPLES = 1000
_BINS = 10
_VISITS_TO_LEARN_FROM = 700

Weights = NDArray[np.float64]


@dataclass(frozen=True)
class Moth:
    species: str
    """As the catalogue names it."""
    eu_class: str
    truth: Lineage
    reading: Reading

    def is_named_rightly(self, name: Prediction) -> bool:
        return name.rank is not None and name.taxon == self.truth.at(name.rank)


def read_moths(data: Path, bundle: Bundle, part: str) -> list[Moth]:
    rows = [row for row in field_rows(data) if row["file"].startswith(f"{part}/")]
    lineages = dict(zip(bundle.manifest.classes, bundle.taxonomy, strict=True))
    with Classifier(bundle.path) as classifier:
        readings = list(classifier.read(read_image(data / "field-photos" / row["file"]) for row in rows))
    moths = []
    for row, reading in zip(rows, readings, strict=True):
        catalogued = Lineage(species=row["species"], genus=row["species"].split()[0], family=row["family"])
        truth = lineages.get(row["eu_moths_class"] or row["species"], catalogued)
        moths.append(Moth(row["species"], row["eu_moths_class"], truth, reading))
    return moths


def mixed(moths: Sequence[Moth], unlisted: float) -> Weights:
    is_listed = np.array([bool(moth.eu_class) for moth in moths])
    return np.asarray(np.where(is_listed, (1 - unlisted) / is_listed.sum(), unlisted / (~is_listed).sum()))


def score(title: str, moths: Sequence[Moth], names: Sequence[Prediction], unlisted: float) -> None:
    is_stated = np.array([name.rank is not None for name in names])
    is_species = np.array([name.rank == "species" for name in names])
    is_right = np.array([moth.is_named_rightly(name) for moth, name in zip(moths, names, strict=True)])
    is_refused = np.array([name.is_moth is False for name in names])
    probabilities = np.array([name.taxon_probability or 0.0 for name in names])
    bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)

    def calibration_error(weights: Weights) -> float:
        gaps = np.bincount(bins, weights * is_stated * (is_right - probabilities))
        return float(np.abs(gaps).sum() / (weights @ is_stated))

    figures: dict[str, Callable[[Weights], float]] = {
        "stated names that are right": lambda weights: weights @ is_right / (weights @ is_stated),
        "expected to be": lambda weights: weights @ probabilities / (weights @ is_stated),
        "stated species that are right": lambda weights: weights @ (is_right & is_species) / (weights @ is_species),
        "moths rightly named": lambda weights: weights @ is_right / weights.sum(),
        "rightly to species": lambda weights: weights @ (is_right & is_species) / weights.sum(),
        "called not a moth": lambda weights: weights @ is_refused / weights.sum(),
        "calibration error": calibration_error,
    }
    weights = mixed(moths, unlisted)
    species = np.unique([moth.species for moth in moths], return_inverse=True)[1]
    resampled = weights * np.random.default_rng(0).poisson(1, (_RESAMPLES, species.max() + 1))[:, species]
    print(title)
    for what, figure in figures.items():
        low, high = np.quantile([figure(row) for row in resampled], [0.025, 0.975])
        print(f"  {what}: {figure(weights):.1%} ({low:.1%} to {high:.1%})")


def score_mixtures(moths: Sequence[Moth], namer: Namer) -> None:
    names = [namer.name(moth.reading) for moth in moths]
    score(f"{UNLISTED_SHARE:.0%} unlisted, on a trap's first night", moths, names, UNLISTED_SHARE)
    for unlisted in (0.1, UNLISTED_SHARE, 0.7) if namer.learns_mixture else ():
        earlier = np.random.default_rng(0).choice(len(moths), _VISITS_TO_LEARN_FROM, p=mixed(moths, unlisted))
        mixture = mixture_of(names[index] for index in earlier)
        at_trap = namer.in_mixture(mixture)
        title = f"{unlisted:.0%} unlisted, which {len(earlier)} visits put at {mixture.unlisted:.0%}"
        score(title, moths, [at_trap.name(moth.reading) for moth in moths], unlisted)


def draw_season(data: Path, moths: Sequence[Moth]) -> list[list[Moth]]:
    """Draw nights with a Danish trap's species, as far as there are photos of them."""
    photos = defaultdict(list)
    for moth in moths:
        photos[moth.eu_class or moth.species].append(moth)
    rows = csv.DictReader((data / "checklists" / "danish-trap-counts.csv").read_text("utf-8").splitlines())
    crops = Counter[str]()
    for row in rows:
        crops[row["our_class"] or row["name"]] += int(row["crops"])
    species = [name for name in crops if name in photos]
    shares = np.array([crops[name] for name in species], float)
    print(f"A season of {len(species)} species, which have {shares.sum() / crops.total():.0%} of the trap's crops")
    random = np.random.default_rng(0)
    drawn = random.choice(species, (NIGHTS, VISITS_A_NIGHT), p=shares / shares.sum())
    return [[photos[name][random.integers(len(photos[name]))] for name in night] for night in drawn]


def score_season(nights: Sequence[Sequence[Moth]], namer: Namer) -> None:
    """Count the false species on a trap's list. In the species queue each of their visits takes a decision."""
    named: list[list[Prediction]] = []
    for night in nights:
        at_trap = namer.in_mixture(mixture_of(name for earlier in named[-NIGHTS_REMEMBERED:] for name in earlier))
        named.append([at_trap.name(moth.reading) for moth in night])
    visits = [pair for night, names in zip(nights, named, strict=True) for pair in zip(night, names, strict=True)]
    right = sum(moth.is_named_rightly(name) for moth, name in visits)
    stated = sum(name.rank is not None for _, name in visits)
    unlisted = sum(not moth.eu_class for moth, _ in visits)
    print(f"  {len(visits)} visits, {unlisted} of them unlisted: {stated} are named, and {right} rightly")
    came = {moth.truth.species for moth, _ in visits}
    listed = {name.taxon for _, name in visits if name.rank == "species"}
    false = [moth for moth, name in visits if name.rank == "species" and name.taxon not in came]
    print(f"  {len(came)} species came. The list has {len(listed)}, of which {len(listed - came)} are false.")
    print(f"  {len(false)} decisions remove those, which are on {len({id(moth) for moth in false})} different photos.")


def main(data: Path, path: Path, part: str) -> None:
    bundle = Bundle.open(path)
    moths = read_moths(data, bundle, part)
    namer = Namer(bundle.manifest.classes, bundle.taxonomy, bundle.manifest.calibration)
    score_mixtures(moths, namer)
    score_season(draw_season(data, moths), namer)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
