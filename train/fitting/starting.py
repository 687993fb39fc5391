"""The first stage of a run: what specimens look like, the localizer's warm-up, and the mask that the head pools by.

It learns from some of the photos, since none of it depends on their names. An earlier model may give all of it.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from pstn.runtime.errors import PstnError
from pstn.train.archive import load_tensors, save_tensors
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.layouts import Photo
from pstn.train.data.photos import Photos
from pstn.train.data.split import Split
from pstn.train.fitting.features import traces
from pstn.train.fitting.precision import mixed_precision
from pstn.train.fitting.run_folder import RunFolder
from pstn.train.fitting.specimen_sheet import PHOTOS_ON_A_SHEET, draw_specimen_sheet
from pstn.train.fitting.view_plan import spread_over_classes
from pstn.train.fitting.warm_up import warm_up_localizer
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe
from pstn.train.specimens.finder import TokenLines
from pstn.train.specimens.reader import SpecimenReader, lines_for

logger = logging.getLogger(__name__)

_PHOTOS_TO_WARM_UP = 4000
_VIEWS_FOR_MASK = 96
_LOCALIZER_SETTINGS = (
    "method",
    "input_size",
    "localizer_reads",
    "pose_form",
    "posterior",
    "stages",
    "glimpses",
    "localizer_width",
    "token_grid",
    "token_stem",
    "has_coarse_angle",
    "scale_range",
    "shear_range",
    "framing",
    "straighten",
)
_NETWORK_SETTINGS = ("backbone", "backbone_options", "weights")
_BACKBONE_SETTINGS = (*_NETWORK_SETTINGS, "head_layers", "head_blocks", "head_bands", "pooling", "kept_tokens")


def load_earlier(path: Path, recipe: Recipe, split: Split) -> Checkpoint:
    """Load the model to start from, and check that its localizer suits the recipe."""
    earlier = Checkpoint.load(path)
    before = earlier.model.recipe
    if before.epochs:
        raise PstnError(f"{path} was trained with epochs, which changed its backbone. Leave out --start-from.")
    changed = _differences(before, recipe, _LOCALIZER_SETTINGS)
    if recipe.parts.reads == "tokens":  # A token localizer shares its backbone's patch embedding.
        changed += _differences(before, recipe, _NETWORK_SETTINGS)
    if changed:
        raise PstnError(f"{path} has {', '.join(changed)}. Give this run the same, or leave out --start-from.")
    if seen := set(earlier.split.train).intersection(split.test):
        logger.warning("The localizer of %s has seen %d of this run's test photos, without names.", path, len(seen))
    return earlier


def run_first_stage(
    model: Model, classes: Sequence[str], photos: Sequence[Photo], run: RunFolder, earlier: Checkpoint | None
) -> SpecimenReader:
    """Run the first stage, or load its result from the run's folder. Return the reader for the model's photos."""
    if run.started.exists():
        stored = load_tensors(run.started, f"Delete {run.path}, and train again.")
        model.load_state_dict(stored["model"])
        return SpecimenReader(model, classes, TokenLines.from_stored(stored.get("lines")), run.specimens)
    has_same_backbone = False
    if earlier:
        model.localizer.load_state_dict(earlier.model.localizer.state_dict())
        has_same_backbone = not _differences(earlier.model.recipe, model.recipe, _BACKBONE_SETTINGS)
        if has_same_backbone:
            model.backbone.load_state_dict(earlier.model.backbone.state_dict())
    lines = earlier.lines if earlier and has_same_backbone else None
    reader = SpecimenReader(model, classes, lines or lines_for(model, photos), run.specimens)

    warms_up = earlier is None and model.localizer.learns_alone and model.recipe.warm_up_steps > 0
    chosen = spread_over_classes(photos, _PHOTOS_TO_WARM_UP if warms_up else _VIEWS_FOR_MASK)
    first = reader.load(chosen[:PHOTOS_ON_A_SHEET], may_be_empty=True)
    if first:
        draw_specimen_sheet(first, classes, model.recipe, run.sheet)
        logger.info("%s shows some of the photos, and what is made of them.", run.sheet)
    if reader.lines:
        logger.info("Finding the specimens in the first %d photos.", len(chosen))
    loaded = reader.load(chosen)
    torch.manual_seed(hash((model.recipe.seed, -2)))
    if warms_up:
        warm_up_localizer(model, loaded)
    if not has_same_backbone:
        _fit_mask(model, loaded)
    run.set_earlier_model_aside()
    stored_lines = vars(reader.lines) if reader.lines else None
    save_tensors({"model": model.state_dict(), "lines": stored_lines}, run.started)
    return reader


def _differences(before: Recipe, now: Recipe, settings: Sequence[str]) -> list[str]:
    """Describe, as `name = value`, each of the settings that was different before."""
    return [f"{name} = {getattr(before, name)!r}" for name in settings if getattr(before, name) != getattr(now, name)]


@torch.no_grad()
def _fit_mask(model: Model, photos: Photos) -> None:
    """Find what the specimen's tokens look like behind the localizer, and then where they lie."""
    backbone = model.backbone
    if backbone.readout is None:
        return
    views = [(view % len(photos), view // len(photos)) for view in range(_VIEWS_FOR_MASK)]
    parts = []
    for trace, _ in traces(model, photos, views):
        with mixed_precision(model.grid.device):
            parts.append(backbone.whole_maps(trace.views)[-1].float())
    maps = torch.cat(parts)
    backbone.readout.fit_mask(maps)
    if backbone.kept is not None:
        specimen_share = backbone.readout.mask(maps).sigmoid().mean((0, 1))
        backbone.kept.choose(specimen_share * backbone.readout.prior.sqrt())
