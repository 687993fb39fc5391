"""Stopping after the first of a model's S samples, for the crops that it names beyond doubt.

A graph that can stop early has a constant, `sample_count`, which is S in the file. A node loads the file twice, the
second time with that constant at 1. So both graphs are static, and the bundle holds the weights once.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Outputs, Pixels
from pstn.runtime.errors import PstnError

SAMPLE_COUNT = "sample_count"
SMALLEST_PROBABILITY = 1e-37
"""A floor that keeps a logarithm finite. It is a normal number in FP32 on every device."""

_INT64_BYTES = 8
_BEFORE_SAMPLE_COUNT = b"B%c%bJ%c" % (len(SAMPLE_COUNT), SAMPLE_COUNT.encode(), _INT64_BYTES)
"""The protobuf that precedes that tensor's value: the `name` field, and the tag and length of `raw_data`."""


def with_one_sample(graph: bytes) -> bytes:
    """Return an ONNX file's bytes with `sample_count` set to 1. A node has no library that edits a graph."""
    if graph.count(_BEFORE_SAMPLE_COUNT) != 1:
        raise PstnError(f"The graph has no `{SAMPLE_COUNT}`, so it cannot stop early. Export it anew with pstn-export.")
    start = graph.index(_BEFORE_SAMPLE_COUNT) + len(_BEFORE_SAMPLE_COUNT)
    one = (1).to_bytes(_INT64_BYTES, "little")
    uncopied = memoryview(graph)
    return b"".join([uncopied[:start], one, uncopied[start + _INT64_BYTES :]])


def leads(probabilities: Floats, temperature: float = 1.0) -> NDArray[np.float64]:
    """Return by how much the best logit leads the second best, from one sample's probabilities: N×classes to N."""
    best_two = np.sort(probabilities.astype(np.float64), axis=1)[:, -2:]
    logs = np.log(np.maximum(best_two, SMALLEST_PROBABILITY))
    return np.asarray(temperature * (logs[:, 1] - logs[:, 0]))


def answer_with_early_stop(
    images: Pixels,
    *,
    first_sample: Callable[[Pixels], Outputs],
    all_samples: Callable[[Pixels], Outputs],
    least_lead: float,
    temperature: float,
) -> Outputs:
    """Answer N×H×W×3 images from their first sample, and again from all S where its lead is below `least_lead`.

    Each image decides for itself, so an answer does not depend on its batch.
    """
    outputs = first_sample(images)
    # An answer that is not finite is kept, so that the caller reports it.
    is_doubtful = leads(outputs["probabilities"], temperature) < least_lead
    if is_doubtful.any():
        for name, values in all_samples(images[is_doubtful]).items():
            outputs[name][is_doubtful] = values
    return outputs
