"""Every setting of a training run. The defaults are the `paper` recipe."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from pstn.runtime.errors import PstnError
from pstn.runtime.io.text import read_toml
from pstn.runtime.settings import MAX_SAMPLES, MAX_SEED
from pstn.train.choices import METHODS, Form, Method, Posterior, Reads

BUILT_IN = Path(__file__).parent / "recipes"
_FORMAT_1: dict[str, Any] = {
    "token_stem": "pooled",
    "coarse_angle": False,
    "align": "components",
    "localizer_optimizer": "adamw",
    "localizer_augmentation": False,
}

Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=1e6)]
Count = Annotated[int, Meta(ge=0, le=10**7)]
Positive = Annotated[int, Meta(ge=1, le=4096)]


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of a classifier's training. docs/training.md explains each."""

    method: str = "token-gauss"
    samples: Annotated[int, Meta(ge=1, le=MAX_SAMPLES)] = 8
    seed: Annotated[int, Meta(ge=0, le=MAX_SEED)] = 0

    backbone: str = "swin_base_patch4_window7_224.ms_in1k"
    backbone_options: dict[str, int | float | bool | list[int]] = {}
    weights: str = "pretrained"
    input_size: Annotated[int, Meta(ge=16, le=1024)] = 224
    head_layers: tuple[Positive, ...] = ()
    head_blocks: Annotated[int, Meta(ge=0, le=64)] = 0
    head_bands: Annotated[int, Meta(ge=1, le=4)] = 1
    pooling: Literal["body", "middle"] = "body"
    kept_tokens: tuple[Positive, ...] = ()
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.2

    localizer_reads: Reads | None = None
    pose_form: Form | None = None
    posterior: Posterior | None = None
    stages: Annotated[int, Meta(ge=1, le=8)] = 1
    glimpses: Annotated[int, Meta(ge=1, le=8)] = 1
    localizer_width: Annotated[int, Meta(ge=8, le=1024, multiple_of=4)] = 128
    token_grid: Annotated[int, Meta(ge=1, le=64)] = 14
    token_stem: Literal["convolutional", "pooled"] = "convolutional"
    coarse_angle: bool | None = None
    scale_range: Annotated[float, Meta(ge=0, le=0.9)] = 0.25
    stretch: bool = True
    shear_range: Annotated[float, Meta(ge=0, le=0.5)] = 0.25
    sheared: Share = 1.0
    framing: Literal["photo", "specimen"] = "photo"
    straighten: bool = False

    flip: Share = 0.5
    blur_or_sharpen: Share = 0.1
    degrade: Share = 0.0
    loose_boxes: Share = 0.0
    trap_views: Share = 0.0
    field_views: Share = 0.0
    pose_jitter: Annotated[float, Meta(ge=0, le=90)] = 0.0
    far_poses: Share = 0.0

    localizer_steps: Count | None = None
    localizer_learning_rate: Amount = 3e-3
    localizer_optimizer: Literal["muon", "adamw"] = "muon"
    localizer_augmentation: bool = True
    narrowed: Share = 0.0
    probe_views: Count = 0
    class_views: Annotated[int, Meta(ge=1, le=10**7)] | None = None
    plain_share: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    probe_shrinkage: Annotated[float, Meta(gt=0, le=1)] = 0.2
    refit: bool = False

    epochs: Count = 100
    training_samples: Annotated[int, Meta(ge=1, le=MAX_SAMPLES)] | None = None
    freeze_localizer: bool = False
    batch: Positive = 32
    views_at_once: Positive = 16
    trainable_blocks: Count | None = None
    learning_rate: Amount = 5e-5
    weight_decay: Amount = 0.05
    gradient_norm: Amount = 1.0
    label_smoothing: Share = 0.1
    alignment_weight: Amount | None = None
    align: Literal["residual", "components"] = "residual"
    fit_spread: bool = True
    kl_weight: Amount = 0.0
    kl_cycles: Count = 0

    workers: Annotated[int, Meta(ge=0, le=64)] | None = None
    validation_share: Annotated[float, Meta(gt=0, le=0.5)] = 0.1

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"`{self.method}` is no method; choose from {', '.join(METHODS)}")
        if self.head_layers and self.head_blocks:
            raise ValueError("head_layers and head_blocks both choose what the head reads; set one to [] or 0")
        if self.trap_views + self.field_views > 1:
            raise ValueError("trap_views and field_views are shares of all views; lower one until they add up to 1")
        counts_fall = list(self.kept_tokens) == sorted(self.kept_tokens, reverse=True)
        if self.kept_tokens and not (self.head_layers and counts_fall):
            raise ValueError("kept_tokens needs head_layers, and counts that do not rise, such as [128, 96]")
        rearranged = self.localizer_reads or self.pose_form or self.posterior or self.stages * self.glimpses > 1
        if rearranged and METHODS[self.method].localizer != "regression":
            raise ValueError(
                f"`{self.method}` regresses no pose; "
                "leave out localizer_reads, pose_form, posterior, stages and glimpses"
            )
        if self.coarse_angle and not (self.parts.localizer == "regression" and self.alignment):
            raise ValueError("coarse_angle needs a method that regresses, and an alignment_weight above 0")
        if self.align == "components" and self.has_coarse_angle:
            raise ValueError('align = "components" needs coarse_angle = false')

    @property
    def parts(self) -> Method:
        """The method, with those of its parts that this recipe replaces."""
        method = METHODS[self.method]
        return replace(
            method,
            reads=self.localizer_reads or method.reads,
            form=self.pose_form or method.form,
            posterior=self.posterior or method.posterior,
        )

    @property
    def alignment(self) -> float:
        """The weight of the alignment loss: the recipe's, or else the method's."""
        return self.parts.alignment_weight if self.alignment_weight is None else self.alignment_weight

    @property
    def has_coarse_angle(self) -> bool:
        """Whether the localizer first finds a coarse angle. By default it does if its method's alignment loss is on."""
        by_default = bool(self.parts.alignment_weight and self.alignment)
        return by_default if self.coarse_angle is None else self.coarse_angle

    @property
    def trains_localizer_in_epochs(self) -> bool:
        """Whether epochs change the localizer. The equivariant one learns in its warm-up alone."""
        return self.parts.localizer == "regression" and not self.freeze_localizer

    @property
    def has_closed_form_head(self) -> bool:
        return self.probe_views > 0 and not self.epochs

    @property
    def refits(self) -> bool:
        """Whether the head also learns the validation photos. A model with epochs may not, as they choose its epoch."""
        return self.refit and self.has_closed_form_head

    @property
    def warm_up_steps(self) -> int:
        return self.parts.warm_up_steps if self.localizer_steps is None else self.localizer_steps

    @property
    def draws(self) -> int:
        """The number of poses per image at inference: S, or 1 for a method that draws none."""
        return self.samples if self.parts.takes_samples else 1

    @property
    def training_draws(self) -> int:
        """The number of poses per image in the epochs, and on validation photos during training."""
        if not self.parts.takes_samples:
            return 1
        return self.training_samples or self.samples

    @property
    def views(self) -> int:
        """The number of backbone passes per image in the epochs."""
        return self.training_draws * self.glimpses


def stored_recipe(settings: dict[str, Any]) -> Recipe:
    """Read the recipe of a checkpoint or a run. Settings that it lacks behave as they did before they existed."""
    recipe = msgspec.convert(settings, Recipe)
    if "pooling" not in settings and (recipe.head_layers or recipe.head_blocks):
        recipe = msgspec.structs.replace(recipe, pooling="middle")
    return recipe if "token_stem" in settings else as_in_format_1(recipe)


def as_in_format_1(recipe: Recipe) -> Recipe:
    """Return what a recipe meant before the token localizer had a stem, a coarse angle and a default warm-up."""
    if recipe.parts.localizer != "regression":
        return recipe
    return msgspec.structs.replace(recipe, **_FORMAT_1, localizer_steps=recipe.localizer_steps or 0)


def load_recipe(source: str, **overrides: object) -> Recipe:
    """Load a built-in recipe or a TOML file, and apply the overrides that are not None."""
    given = {name: value for name, value in overrides.items() if value is not None}
    return make_recipe(source, _read_settings(source), given)


def make_recipe(source: str, settings: dict[str, Any], overrides: dict[str, Any]) -> Recipe:
    """Check settings and overrides, and return them as a recipe. `source` names them in a message."""
    try:
        return msgspec.convert(_overridden(_with_base(source, settings), overrides), Recipe)
    except msgspec.ValidationError as error:
        raise PstnError(f"Recipe {source}: {error}. docs/training.md lists the settings.") from None


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def _with_base(source: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Add the settings of the built-in recipe that `base` names."""
    if "base" not in settings:
        return settings
    own = dict(settings)
    base = own.pop("base")
    if base not in built_in_recipes():
        raise PstnError(f"Recipe {source}: `base` must be one of {', '.join(built_in_recipes())}.")
    return _overridden(_with_base(base, _read_settings(base)), own)


def _overridden(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Apply overrides. If they name another backbone, the settings that describe the first one are dropped."""
    if "backbone" in overrides and overrides["backbone"] != settings.get("backbone"):
        of_backbone = ("weights", "backbone_options", "head_layers", "kept_tokens")
        settings = {name: value for name, value in settings.items() if name not in of_backbone}
    return settings | overrides


def _read_settings(source: str) -> dict[str, Any]:
    path = BUILT_IN / f"{source}.toml" if source in built_in_recipes() else Path(source)
    if not path.is_file():
        raise PstnError(f"No recipe {source}. Name a TOML file, or one of {', '.join(built_in_recipes())}.")
    return read_toml(path)
