"""Stands in for tracing, which is most of an export's time, where a model differs from a traced one only in numbers."""

import numpy as np
import onnx
from onnx import numpy_helper

from pstn.export import bundling
from pstn.export.graph import trace_graph
from pstn.train.checkpoint import Checkpoint


def graph_of(eager, bundle):
    """Return a bundle's FP32 graph with the weights and temperature of `eager`. Its checkpoint lies beside it."""
    traced = Checkpoint.load(bundle.with_suffix(".pt")).eager()
    model = onnx.load(bundle / "model.onnx")
    old_weights = traced.model.state_dict()
    for name, new in eager.model.state_dict().items():
        old = old_weights[name]
        if old.equal(new):
            continue
        if old.min() == old.max():  # It was never trained, so the exporter may have shared or dropped it.
            return trace_graph(eager)
        replace_weight(model, old.numpy(), new.numpy())
    if eager.temperature != traced.temperature:
        replace_weight(model, np.float32(traced.temperature), np.float32(eager.temperature))
    return model


def replace_weight(model, old, new):
    """The exporter renames weights and transposes some, so one is found by its values."""
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        for before, after in ((old, new), (old.T, new.T)):
            if np.array_equal(values, before):
                tensor.CopyFrom(numpy_helper.from_array(np.asarray(after), tensor.name))
                return
    raise AssertionError(f"The graph has no such weight of shape {old.shape}.")


def trace_as(bundle, monkeypatch):
    """Let exports take their graph from a bundle. The gate still holds it to PyTorch."""
    monkeypatch.setattr(bundling, "trace_graph", lambda eager: graph_of(eager, bundle))
