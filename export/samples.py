"""`--samples fewest`: the smallest S that names validation photos as well as the S that the model was trained with."""

from __future__ import annotations

import logging

from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos
from pstn.train.evaluation.scoring import answer_validation

logger = logging.getLogger(__name__)

ALLOWED_FALL = 0.005


def fewest_samples(checkpoint: Checkpoint, validation: Photos, seed: int) -> int:
    """Try S = 1, 2, 4 and so on, each with the noise that export would freeze."""

    def top1(samples: int) -> float:
        share = answer_validation(checkpoint.held_out_eager(samples, seed), validation).top1()
        logger.info("S = %d: top-1 %.1f%% over %d validation views.", samples, 100 * share, 2 * len(validation))
        return share

    if (trained := checkpoint.model.recipe.draws) == 1:
        return 1
    least = top1(trained) - ALLOWED_FALL
    fewer = (2**power for power in range((trained - 1).bit_length()))
    chosen = next((samples for samples in fewer if top1(samples) >= least), trained)
    logger.info("S = %d is the smallest within %.1f points of S = %d.", chosen, 100 * ALLOWED_FALL, trained)
    return chosen
