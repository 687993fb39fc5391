"""Our build code on NVIDIA's real parser and builder, which `tensorrt-rtx` offers without a GPU."""

import pytest

from pstn.runtime.backends.trt.building import EngineBuilder
from pstn.runtime.settings import Capacity


def builder_for_a40(graph):
    trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx exists for x86-64 only")
    builder = EngineBuilder(trt, graph, Capacity())
    builder.config.num_compute_capabilities = 1
    assert builder.config.set_compute_capability(trt.ComputeCapability.SM86, 0)
    return trt, builder
