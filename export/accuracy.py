"""The gate that INT8 must pass when it is asked for by name: its accuracy on validation photos."""

from __future__ import annotations

import logging
from functools import partial

import onnx

from pstn.export.held_out import held_out_graph, held_out_pytorch, in_onnx_runtime
from pstn.runtime.errors import WrongAnswersError
from pstn.train.data.photos import Photos
from pstn.train.evaluation.parity import top1_fault
from pstn.train.evaluation.scoring import answer_validation
from pstn.train.model.eager import Eager

logger = logging.getLogger(__name__)


def pass_accuracy_gate(quantized: onnx.ModelProto, eager: Eager, validation: Photos) -> dict[str, float]:
    """Compare INT8's top-1 with PyTorch's over the validation photos, upright and turned. Raise if it falls."""
    pytorch_top1 = answer_validation(held_out_pytorch(eager), validation).top1()
    int8 = held_out_graph(quantized, partial(in_onnx_runtime, precision="int8"), eager)
    top1 = answer_validation(int8, validation).top1()
    views = 2 * len(validation)
    if fault := top1_fault(pytorch_top1 - top1):
        raise WrongAnswersError(
            f"INT8 failed over {views} validation views: {fault}. No bundle was written. Leave out --precision int8."
        )
    logger.info(
        "Top-1 over %d validation views: %.1f%% in PyTorch, %.1f%% in INT8.", views, 100 * pytorch_top1, 100 * top1
    )
    return {"pytorch_top1": pytorch_top1, "top1": top1, "views": views}
