"""Cutting a graph around its backbone, so that OpenVINO can reduce the precision of that part alone.

OpenVINO takes one precision for a whole model, and in bf16 a coordinate is only good to half a pixel.
"""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from pstn.runtime.backends.base import BuildFailedError
from pstn.runtime.bundle.graph import BACKBONE_INPUT, BACKBONE_OUTPUT

_BEFORE = 0
"""The part for the ops before the backbone, or beside it."""
_BACKBONE = 1
_AFTER = 2


def cut_around_backbone(library: Any, model: Any, outputs: Iterable[str]) -> list[Any]:
    """Return what comes before the backbone, the backbone, and what comes after. The model's shapes are static.

    Each part's inputs have the names of earlier parts' outputs.
    """
    _fold_constants(model)  # Or the backbone would read its shapes from the first part.
    values = _values_by_name(model)
    if BACKBONE_INPUT not in values or BACKBONE_OUTPUT not in values:
        raise BuildFailedError("The graph does not mark its backbone. Use --precision fp32, or export again.")
    part_of = _parts_of_ops(model, values)
    results: dict[int, dict[str, Any]] = {_BEFORE: {}, _BACKBONE: {}, _AFTER: {}}
    inputs: dict[int, dict[str, Any]] = {_BEFORE: {"image": model.get_parameters()[0]}, _BACKBONE: {}, _AFTER: {}}
    for name in outputs:
        part = part_of.get(_producer_id(values[name]), _AFTER)
        results[part][name] = values[name]

    for op in model.get_ordered_ops():
        part = part_of.get(op.get_instance_id(), _BEFORE)
        if part == _BEFORE or op.get_type_name() == "Result":
            continue
        for port in op.inputs():
            source = port.get_source_output()
            source_part = part_of.get(_producer_id(source), part)
            if source_part == part:
                continue
            name = f"cut/{_producer_id(source)}/{source.get_index()}"
            results[source_part][name] = source
            if name not in inputs[part]:
                inputs[part][name] = _parameter_like(library, source, name)
            port.replace_source_output(inputs[part][name].output(0))

    models = []
    for part, own_results in results.items():
        for name, value in own_results.items():
            value.add_names({name})
        if own_results:
            models.append(library.Model(list(own_results.values()), list(inputs[part].values())))
    return models


def _fold_constants(model: Any) -> None:
    passes = import_module("openvino.passes")
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(model)


def _values_by_name(model: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for op in model.get_ordered_ops():
        for value in op.outputs():
            values |= dict.fromkeys(value.names, value)
    return values


def _producer_id(value: Any) -> int:
    return int(value.get_node().get_instance_id())


def _parameter_like(library: Any, value: Any, name: str) -> Any:
    parameter = library.op.Parameter(value.get_element_type(), value.get_partial_shape())
    parameter.output(0).set_names({name})
    return parameter


def _parts_of_ops(model: Any, values: dict[str, Any]) -> dict[int, int]:
    """Give each op that depends on the image its part, by the op's id. That is the latest part that it reads from."""
    part_of_readers = {
        _producer_id(values[BACKBONE_INPUT]): _BACKBONE,
        _producer_id(values[BACKBONE_OUTPUT]): _AFTER,
    }
    part_of: dict[int, int] = {}
    for op in model.get_ordered_ops():
        sources = [_producer_id(value) for value in op.input_values()]
        parts = [part_of_readers.get(source, part_of[source]) for source in sources if source in part_of]
        if parts or op.get_type_name() == "Parameter":
            part_of[op.get_instance_id()] = max(parts, default=_BEFORE)
    return part_of
