"""`--samples fewest`: the smallest S that names validation photos as well as the S that the model was trained with."""

from __future__ import annotations

import logging

from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos
from pstn.train.evaluation.scoring import answer_validation

logger = logging.getLogger(__name__)

ALLOWED_FALL = 0.005


def fewest_samples(checkpoint: Checkpoint, validation: Photos, seed: int) -> int:
    """Return the first of S = 1, 2, 4 and so on that keeps the accuracy, under the noise that export would freeze."""

    def top1(samples: int) -> float:
        share = answer_validation(checkpoint.held_out_eager(samples, seed), validation).top1()
        logger.info("S = %d: top-1 %.1f%% over %d validation views.", samples, 100 * share, 2 * len(validation))
        return share

    trained = checkpoint.model.recipe.draws
    if trained == 1:
        return 1
    least_top1 = top1(trained) - ALLOWED_FALL
    chosen = 1
    while chosen < trained and top1(chosen) < least_top1:
        chosen = min(2 * chosen, trained)
    logger.info("S = %d is the smallest within %.1f points of S = %d.", chosen, 100 * ALLOWED_FALL, trained)
    return chosen
