"""A plan file, and the runs that it asks for."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import read_toml
from pstn.train.choices import ORBIT
from pstn.train.recipe import Recipe, make_recipe

Group = Literal["methods", "ablations", "samples"]
UNCHANGED = "unchanged"


class Plan(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/comparison.md explains each setting."""

    recipe: dict[str, Any] = {}
    methods: tuple[str, ...] = ()
    ablations: dict[str, dict[str, Any]] = {}
    samples: tuple[int, ...] = ()
    seeds: Annotated[tuple[int, ...], Meta(min_length=1, max_length=100)] = (0,)
    species: Annotated[int, Meta(ge=2)] | None = None
    turns: Annotated[int, Meta(ge=1, le=ORBIT)] = ORBIT


@dataclass(frozen=True)
class Row:
    """One line of a table, with a recipe per seed."""

    group: Group
    name: str
    recipes: tuple[Recipe, ...]


def read_plan(path: Path) -> tuple[Plan, list[Row]]:
    """Every recipe is checked now, and not days later when its turn comes."""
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
    rows = []
    for group, named in changes.items():
        for name, change in named.items():
            seeded = (change | {"seed": seed} for seed in dict.fromkeys(plan.seeds))
            rows.append(Row(group, name, tuple(make_recipe(f"{path}, {name}", plan.recipe, one) for one in seeded)))
    if not rows:
        raise PstnError(f"Plan {path} asks for no run. List methods, ablations or samples.")
    return plan, rows


def run_name(recipe: Recipe) -> str:
    """Rows with the same recipe share a run, and a changed recipe never meets an old result."""
    defaults = msgspec.structs.asdict(Recipe())
    chosen = {name: value for name, value in msgspec.structs.asdict(recipe).items() if value != defaults[name]}
    digest = hashlib.sha256(msgspec.json.encode(chosen, order="sorted")).hexdigest()[:8]
    return f"{recipe.method}-S{recipe.draws}-seed{recipe.seed}-{digest}"
