"""Answering validation photos as a node would, but with the head that has not seen them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import onnx
import torch

from pstn.export.graph import first_sample_graph
from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.early_stop import answer_with_early_stop
from pstn.train.evaluation.scoring import Answer
from pstn.train.model.eager import Eager


def in_onnx_runtime(graph: onnx.ModelProto, precision: str) -> Answer:
    return OnnxRuntimeBackend(graph.SerializeToString(), precision).run


def held_out_graph(graph: onnx.ModelProto, load: Callable[[onnx.ModelProto], Answer], eager: Eager) -> Answer:
    """Return the answers of a graph of `eager`, run by `load`."""
    if eager.early_stop_lead is None:
        return _with_held_out_head(load(graph), eager)
    return _stopping_early(load(first_sample_graph(graph)), load(graph), eager, eager.early_stop_lead)


def held_out_pytorch(eager: Eager) -> Answer:
    """Return PyTorch's answers."""
    if eager.early_stop_lead is None:
        return _with_held_out_head(eager, eager)
    return _stopping_early(eager.first_sample(), eager.all_samples(), eager, eager.early_stop_lead)


def _stopping_early(first_sample: Answer, all_samples: Answer, eager: Eager, least_lead: float) -> Answer:
    return partial(
        answer_with_early_stop,
        first_sample=_with_held_out_head(first_sample, eager),
        all_samples=_with_held_out_head(all_samples, eager),
        least_lead=least_lead,
        temperature=eager.temperature,
    )


def _with_held_out_head(answer: Answer, eager: Eager) -> Answer:
    """Replace the probabilities. A head that was refitted on the validation photos names them through much damage."""
    head = eager.model.held_out_head
    if head is None:
        return answer

    def held_out_answer(images: Pixels) -> Outputs:
        outputs = answer(images)
        logits = head(torch.tensor(outputs["features"])).detach()
        outputs["probabilities"] = (logits / eager.temperature).softmax(1).numpy()
        return outputs

    return held_out_answer
