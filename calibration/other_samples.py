"""Calibrating for another number of samples than a checkpoint has, from the views that it keeps."""

from __future__ import annotations

import logging

from pstn.calibration.cross_validation import cross_validate
from pstn.calibration.fitting import fit_calibration
from pstn.calibration.scores import Scores
from pstn.calibration.views import Views, taught_not_moths
from pstn.runtime.errors import PstnError
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import WANTED_PRECISION

logger = logging.getLogger(__name__)


def calibrated_for_samples(checkpoint: Checkpoint, samples: int) -> Checkpoint:
    """Return the checkpoint with a calibration for giving every crop so many samples, and no early stop.

    Its weights stay as they are. No backbone runs, so it cannot be calibrated for more samples than its views have.
    """
    naming = checkpoint.calibration.naming
    is_as_calibrated = samples == checkpoint.model.recipe.draws and checkpoint.early_stop_lead is None
    if is_as_calibrated or naming is None or checkpoint.centres is None:
        return checkpoint
    kept = Views(**checkpoint.calibration_views) if checkpoint.calibration_views else None
    if kept is None or kept.samples < samples:
        if not checkpoint.calibration.states_names:
            return checkpoint
        raise PstnError(
            f"This checkpoint was calibrated with S = {checkpoint.model.recipe.draws}, and its names would not be safe "
            f"with {samples}. Run pstn-calibrate with its --data and --samples {samples}, and export again."
        )
    logger.info("Calibrating for S = %d, on the views that the checkpoint keeps.", samples)
    views = Views.join([kept.with_fewer_samples(samples), *taught_not_moths(checkpoint.stored_features)])
    wanted = naming.wanted_precision or WANTED_PRECISION
    scores = _held_out_scores(checkpoint, views)
    return fit_calibration(checkpoint, scores, wanted, naming.by_strangers, may_stop_early=False).checkpoint


def _held_out_scores(checkpoint: Checkpoint, views: Views) -> Scores:
    model = checkpoint.model
    stored_features = checkpoint.stored_features
    if stored_features and model.recipe.has_closed_form_head:
        statistics = stored_features.statistics_with_taught(len(checkpoint.classes))
        return cross_validate(views, statistics, stored_features, model.recipe, scaled_as=model.head).scores
    assert checkpoint.centres is not None
    return Scores.of(views, model.held_out_head or model.head, checkpoint.centres)
