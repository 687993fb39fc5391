"""Trains and scores those runs of a plan that are not yet done."""

from __future__ import annotations

import logging
import time
from dataclasses import replace
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.train.checkpoint import Checkpoint
from pstn.train.comparison.plan import Plan, Row, run_name, trained_as
from pstn.train.data.photos import load_photos
from pstn.train.data.split import Collection, held_out_photos
from pstn.train.device import best_device
from pstn.train.evaluation.scoring import answer_test_set
from pstn.train.evaluation.statistics import per_photo
from pstn.train.fitting.distributed import Processes
from pstn.train.fitting.training import train
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)

PAPERS_SETS = ("plain", "roto_scaled", "sheared")


class Conditions(msgspec.Struct, frozen=True):
    """What all runs in a folder share, besides their recipes."""

    photos: str
    """The digest of the photos."""
    fold: int
    turns: int
    labels: str = ""
    """The digest of the photos with their classes."""


class Result(msgspec.Struct, frozen=True):
    """One run's scores and cost, as its JSON file holds them."""

    terms: Conditions
    correct: dict[str, list[float]]
    """By test set, each photo's share of right answers."""
    gigamacs: float
    milliseconds: float
    """Per insect, as `gigamacs` is."""


def run_plan(plan: Plan, rows: list[Row], data: tuple[Path, ...], out: Path, fold: int | None) -> dict[str, Result]:
    """Do the plan's runs, and return their results by name. Those that another process is working on are missing."""
    collection = _first_species(Collection.read(*data), plan.species)
    terms = Conditions(
        photos=collection.digest(), fold=fold or 0, turns=plan.turns, labels=collection.digest(labelled=True)
    )
    # Seed by seed, so that a plan which is stopped early has a whole table.
    recipes: dict[str, Recipe] = {}
    for same_seed in zip(*(row.recipes for row in rows), strict=True):
        recipes |= {run_name(recipe): recipe for recipe in same_seed}
    folder = out / "runs"
    folder.mkdir(parents=True, exist_ok=True)
    _read_results(folder, recipes, terms)  # Results from other conditions are refused before any training.
    for number, (name, recipe) in enumerate(recipes.items(), 1):
        model = folder / f"{run_name(trained_as(recipe))}.pt"
        try:
            held = FileLock(model.with_suffix(".lock")).acquire(timeout=0)
        except Timeout:
            continue
        with held:
            if not (folder / f"{name}.json").exists():
                logger.info("Run %d of %d: %s", number, len(recipes), name)
                # One split for all seeds, so that every run is scored on the same photos.
                alone = Processes(best_device())
                train(trained_as(recipe), collection, model, alone, fold=fold, resume=True, split_seed=0)
                result = _score(Checkpoint.load(model), recipe.samples, collection, terms)
                with replacing_file(folder / f"{name}.json") as draft:
                    draft.write_bytes(msgspec.json.encode(result))
    return _read_results(folder, recipes, terms)


def _read_results(folder: Path, recipes: dict[str, Recipe], terms: Conditions) -> dict[str, Result]:
    results = {}
    for name in recipes:
        path = folder / f"{name}.json"
        if not path.exists():
            continue
        try:
            results[name] = msgspec.json.decode(path.read_bytes(), type=Result)
        except msgspec.DecodeError as error:
            raise PstnError(f"{path} is damaged ({error}). Delete it, and its run is scored again.") from None
        if results[name].terms != terms:
            raise PstnError(
                f"{path} is from other photos, labels, species, fold or turns. Repeat those, or change --out."
            )
    return results


def _first_species(collection: Collection, count: int | None) -> Collection:
    kept = set(sorted({photo.label for photo in collection.photos.values()})[:count])
    return replace(collection, photos={key: photo for key, photo in collection.photos.items() if photo.label in kept})


def _score(checkpoint: Checkpoint, samples: int, collection: Collection, terms: Conditions) -> Result:
    checkpoint.model.to(best_device())
    size = checkpoint.model.recipe.input_size
    photos = load_photos(held_out_photos(collection, checkpoint.split, "test"), checkpoint.classes, size)
    eager = checkpoint.eager(samples)
    # The counter does not see into the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        eager(photos.pixels[:1])
    began = time.perf_counter()
    answers = {"plain": answer_test_set(eager, photos, "plain", 1)}
    milliseconds = 1000 * (time.perf_counter() - began) / len(photos)
    answers |= {name: answer_test_set(eager, photos, name, terms.turns) for name in PAPERS_SETS if name != "plain"}
    correct = {name: per_photo(found.photos, found.correct()).tolist() for name, found in answers.items()}
    gigamacs = counter.get_total_flops() / 2e9  # A multiply-accumulate is two operations.
    return Result(terms=terms, correct=correct, gigamacs=gigamacs, milliseconds=milliseconds)
