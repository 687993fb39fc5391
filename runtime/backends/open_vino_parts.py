"""Cutting a graph around its backbone, so that OpenVINO can reduce the precision of that part alone.

OpenVINO takes one precision for a whole model, and in bf16 a coordinate is only good to half a pixel.
"""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from pstn.runtime.backends.base import BuildFailedError
from pstn.runtime.bundle.graph import BACKBONE_INPUT, BACKBONE_OUTPUT


def cut_around_backbone(library: Any, model: Any, outputs: Iterable[str]) -> list[Any]:
    """Return what comes before the backbone, the backbone, and what comes after. The model's shapes are static.

    Each part's inputs have the names of earlier parts' outputs.
    """
    passes = import_module("openvino.passes")
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())  # Or the backbone would read its shapes from the first part.
    manager.run_passes(model)
    values = {name: value for op in model.get_ordered_ops() for value in op.outputs() for name in value.names}
    if not {BACKBONE_INPUT, BACKBONE_OUTPUT} <= values.keys():
        raise BuildFailedError("The graph does not mark its backbone. Use --precision fp32, or export again.")
    parts = _parts_of_ops(model, values)
    results: list[dict[str, Any]] = [{}, {}, {}]
    inputs: list[dict[str, Any]] = [{"": model.get_parameters()[0]}, {}, {}]
    for name in outputs:
        results[parts.get(values[name].get_node().get_instance_id(), 2)][name] = values[name]
    for op in model.get_ordered_ops():
        part = parts.get(op.get_instance_id())
        for port in op.inputs() if part and op.get_type_name() != "Result" else ():
            source = port.get_source_output()
            if (earlier := parts.get(source.get_node().get_instance_id(), part)) != part:
                assert earlier is not None and part is not None  # noqa: PT018
                name = f"cut/{source.get_node().get_instance_id()}/{source.get_index()}"
                results[earlier][name] = source
                if name not in inputs[part]:
                    inputs[part][name] = library.op.Parameter(source.get_element_type(), source.get_partial_shape())
                    inputs[part][name].output(0).set_names({name})
                port.replace_source_output(inputs[part][name].output(0))
    for own in results:
        for name, value in own.items():
            value.add_names({name})
    return [
        library.Model(list(own.values()), list(taken.values()))
        for own, taken in zip(results, inputs, strict=True)
        if own
    ]


def _parts_of_ops(model: Any, values: dict[str, Any]) -> dict[int, int]:
    """Number each op that depends on the image: 0 before the backbone or beside it, 1 within it, and 2 after it."""
    views, features = (values[name].get_node().get_instance_id() for name in (BACKBONE_INPUT, BACKBONE_OUTPUT))
    parts: dict[int, int] = {}
    for op in model.get_ordered_ops():
        sources = [value.get_node().get_instance_id() for value in op.input_values()]
        known = [2 if one == features else 1 if one == views else parts[one] for one in sources if one in parts]
        if known or op.get_type_name() == "Parameter":
            parts[op.get_instance_id()] = max(known, default=0)
    return parts
