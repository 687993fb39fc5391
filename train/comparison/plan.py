"""A plan file, and the runs that it asks for."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_toml
from pstn.train.choices import ORBIT
from pstn.train.recipe import Recipe, as_in_format_1, make_recipe

Group = Literal["methods", "ablations", "samples"]
UNCHANGED = "unchanged"


class Plan(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a plan file says. docs/comparison.md explains each setting."""

    recipe: dict[str, Any] = {}
    methods: tuple[str, ...] = ()
    ablations: dict[str, dict[str, Any]] = {}
    samples: tuple[int, ...] = ()
    baseline: str | None = None
    seeds: Annotated[tuple[int, ...], Meta(min_length=1, max_length=100)] = (0,)
    species: Annotated[int, Meta(ge=2)] | None = None
    turns: Annotated[int, Meta(ge=1, le=ORBIT)] = ORBIT


@dataclass(frozen=True)
class Row:
    """One line of a table, with a recipe per seed."""

    group: Group
    name: str
    recipes: tuple[Recipe, ...]
    is_baseline: bool = False
    """Whether the others of its group are compared with it."""


def read_plan(path: Path) -> tuple[Plan, list[Row]]:
    """Read a plan and list its rows. Every recipe is checked now, and not days later when its turn comes."""
    if not path.is_file():
        raise PstnError(f"There is no plan {path}. Start from examples/paper-comparison.toml.")
    try:
        plan = msgspec.convert(read_toml(path), Plan)
    except msgspec.ValidationError as error:
        raise PstnError(f"Plan {path}: {error}. docs/comparison.md lists the settings.") from None
    changes: dict[Group, dict[str, dict[str, Any]]] = {
        "methods": {method: {"method": method} for method in plan.methods},
        "ablations": {UNCHANGED: {}, **plan.ablations} if plan.ablations else {},
        "samples": {str(count): {"samples": count} for count in sorted(plan.samples)},
    }
    if plan.baseline is not None and plan.baseline not in plan.methods:
        raise PstnError(f"Plan {path}: the baseline {plan.baseline} is not among its methods. Add it to them.")
    seeds = list(dict.fromkeys(plan.seeds))
    rows = []
    for group, named in changes.items():
        baseline = plan.baseline if plan.baseline and group == "methods" else next(iter(named), None)
        for name, change in named.items():
            recipes = tuple(make_recipe(f"{path}, {name}", plan.recipe, change | {"seed": seed}) for seed in seeds)
            rows.append(Row(group, name, recipes, is_baseline=name == baseline))
    if not rows:
        raise PstnError(f"Plan {path} asks for no run. List methods, ablations or samples.")
    return plan, rows


def run_name(recipe: Recipe) -> str:
    """Name a run by its settings, so that equal rows share it and a changed recipe never meets an old result."""
    # The settings are compared with format 1's defaults, since a default that changes is a changed recipe too.
    defaults = msgspec.structs.asdict(as_in_format_1(Recipe())) | {"localizer_steps": None, "workers": recipe.workers}
    chosen = {name: value for name, value in msgspec.structs.asdict(recipe).items() if value != defaults[name]}
    digest = hashlib.sha256(msgspec.json.encode(chosen, order="sorted")).hexdigest()[:8]
    return f"{recipe.method}-S{recipe.draws}-seed{recipe.seed}-{digest}"


def trained_as(recipe: Recipe) -> Recipe:
    """Return the recipe to train. With `training_samples`, S counts at inference alone, and all S share one model."""
    return msgspec.structs.replace(recipe, samples=recipe.training_samples or recipe.samples)
