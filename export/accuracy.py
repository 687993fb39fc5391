"""Accuracy on validation photos, and the gate that INT8 must pass when it is asked for by name."""

from __future__ import annotations

import logging
from pathlib import Path

import torch

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.errors import WrongAnswersError
from pstn.train.data.photos import Photos
from pstn.train.evaluation.parity import top1_fault
from pstn.train.evaluation.scoring import Answer, answer_validation
from pstn.train.model.eager import Eager
from pstn.train.model.network import Model

logger = logging.getLogger(__name__)


def with_held_out_head(answer: Answer, model: Model) -> Answer:
    """Name with the head that has not seen the validation photos. A refitted one names them through much damage."""

    def held_out_answer(images: Pixels) -> Outputs:
        outputs = answer(images)
        if model.held_out_head is not None:
            logits = model.held_out_head(torch.tensor(outputs["features"]))
            outputs["probabilities"] = logits.softmax(1).detach().numpy()
        return outputs

    return held_out_answer


def pass_accuracy_gate(graph: Path, eager: Eager, validation: Photos) -> dict[str, float]:
    """Compare INT8's top-1 with PyTorch's over the validation photos, upright and turned. Raise if it falls."""
    int8 = OnnxRuntimeBackend(graph, "int8").run
    pytorch_top1 = answer_validation(with_held_out_head(eager, eager.model), validation).top1()
    top1 = answer_validation(with_held_out_head(int8, eager.model), validation).top1()
    views = 2 * len(validation)
    if fault := top1_fault(pytorch_top1 - top1):
        raise WrongAnswersError(
            f"INT8 failed over {views} validation views: {fault}. No bundle was written. Leave out --precision int8."
        )
    logger.info(
        "Top-1 over %d validation views: %.1f%% in PyTorch, %.1f%% in INT8.", views, 100 * pytorch_top1, 100 * top1
    )
    return {"pytorch_top1": pytorch_top1, "top1": top1, "views": views}
