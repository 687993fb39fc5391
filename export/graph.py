"""Tracing the model, with its noise frozen, into an FP32 ONNX graph."""

from __future__ import annotations

import copy
import logging
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from pstn.export.streamlining import streamline
from pstn.runtime.bundle.bundle import INPUT
from pstn.runtime.bundle.early_stop import SAMPLE_COUNT, with_one_sample
from pstn.runtime.bundle.graph import BACKBONE_INPUT, BACKBONE_OUTPUT
from pstn.runtime.errors import PstnError
from pstn.train.model.eager import Eager
from pstn.train.model.network import Trace

OPSET = 18
"""From 20, GridSample's mode has a name that older TensorRT parsers silently read as nearest-neighbour."""

_MAX_BYTES = 2**31 - 2**26
_SAMPLE_INDICES = "sample_indices"


class _Frozen(nn.Module):
    """A model with its noise and temperature, and with the two ends of its backbone among its outputs."""

    noise: Tensor

    def __init__(self, eager: Eager) -> None:
        super().__init__()
        self.model = copy.deepcopy(eager.model).cpu().eval().requires_grad_(False)
        self.temperature = eager.temperature
        self.register_buffer("noise", eager.noise)
        streamline(self.model)

    def forward(self, image: Tensor, sample_indices: Tensor | None = None) -> dict[str, Tensor]:
        trace: Trace = self.model(image, self.noise, sample_indices=sample_indices)
        return trace.outputs(self.temperature) | {
            BACKBONE_INPUT: trace.views,
            BACKBONE_OUTPUT: trace.view_features,
        }


def trace_graph(eager: Eager) -> onnx.ModelProto:
    """Trace a classifier with all S samples. One that stops early gets the constant that a node sets to 1."""
    frozen = _Frozen(eager)
    recipe = eager.model.recipe
    if sum(parameter.nbytes for parameter in frozen.parameters()) > _MAX_BYTES:
        raise PstnError(f"{recipe.backbone} does not fit the 2 GB of one ONNX file. Train a smaller backbone.")
    shape = (recipe.input_size, recipe.input_size)
    if eager.early_stop_lead is None:
        return trace_module(frozen, shape, recipe.backbone)
    model = trace_module(frozen, shape, recipe.backbone, samples=len(eager.noise))
    _take_samples_from_constant(model.graph, len(eager.noise))
    return model


def first_sample_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the graph that a node makes of one that stops early."""
    return onnx.load_from_string(with_one_sample(model.SerializeToString()))


def trace_module(
    frozen: nn.Module, shape: tuple[int, int], backbone: str, samples: int | None = None
) -> onnx.ModelProto:
    """Trace a module that takes uint8 N×shape×3 to its outputs by name, and to the two ends of its backbone.

    With `samples`, the module also takes the indices of up to so many, and the graph suits any number of them.
    """
    # A batch of 0 or 1 would be taken for a constant.
    examples = {INPUT: torch.zeros(2, *shape, 3, dtype=torch.uint8)}
    dynamic_shapes = [{0: torch.export.Dim("N")}]
    if samples:
        examples[_SAMPLE_INDICES] = torch.arange(samples)
        dynamic_shapes.append({0: torch.export.Dim("samples")})
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                frozen,
                tuple(examples.values()),
                input_names=list(examples),
                output_names=list(frozen(*examples.values())),
                dynamic_shapes=tuple(dynamic_shapes),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise PstnError(f"PyTorch cannot export {backbone}: {cause}. Train another backbone.") from None
    assert program is not None
    # The exporter records stack traces, which hold the paths of the machine that ran it.
    ClearMetadataAndDocStringPass()(program.model)
    model: onnx.ModelProto = program.model_proto
    _read_input_by_one_cast(model.graph)
    # The backbone's two ends were outputs only so that they would be given names.
    for marker in [output for output in model.graph.output if output.name in (BACKBONE_INPUT, BACKBONE_OUTPUT)]:
        model.graph.value_info.append(marker)
        model.graph.output.remove(marker)
    return model


def _take_samples_from_constant(graph: onnx.GraphProto, samples: int) -> None:
    """Replace the input of sample indices with the first `sample_count` of 0, 1, 2 and so on."""
    indices = next(value for value in graph.input if value.name == _SAMPLE_INDICES)
    graph.value_info.append(indices)
    graph.input.remove(indices)
    constants = {"every_sample": np.arange(samples), "first_sample": np.array([0]), SAMPLE_COUNT: np.array([samples])}
    for name, values in constants.items():
        graph.initializer.append(numpy_helper.from_array(values.astype(np.int64), name))
    graph.node.insert(0, helper.make_node("Slice", list(constants), [_SAMPLE_INDICES], _SAMPLE_INDICES))


def _read_input_by_one_cast(graph: onnx.GraphProto) -> None:
    """Let Shape nodes read the input after its cast. TensorRT can refuse any other reader of a uint8 input."""
    cast = copy.deepcopy(next(node for node in graph.node if node.op_type == "Cast" and node.input[0] == INPUT))
    graph.node.remove(cast)
    graph.node.insert(0, cast)
    for node in graph.node:
        if node.op_type == "Shape" and node.input[0] == INPUT:
            node.input[0] = cast.output[0]


def ancestors(graph: onnx.GraphProto, *values: str) -> set[int]:
    """Return the positions of the nodes that these values are computed from."""
    needed = set(values)
    found = set()
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if needed.intersection(node.output):
            found.add(position)
            needed.update(node.input)
    return found


def backbone_nodes(graph: onnx.GraphProto) -> set[int]:
    """Return the positions of the nodes that serve the backbone alone. `pose` may share its read of the batch size."""
    return ancestors(graph, BACKBONE_OUTPUT) - ancestors(graph, BACKBONE_INPUT) - ancestors(graph, "pose")


def element_types(graph: onnx.GraphProto) -> dict[str, int]:
    """Return the TensorProto type of each value and weight, by name."""
    described = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in described}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}
