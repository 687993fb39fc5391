import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

from pstn.export.graph import trace_module
from pstn.runtime import Classifier
from pstn.runtime.backends.open_vino import OpenVinoBackend, load_openvino, native_floats
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.graph import Graph, Reference


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_answers_as_onnx_runtime_does_in_arrays_of_their_own(bundle, precision):
    images = np.rot90(Bundle.open(bundle).reference().images, axes=(1, 2))
    with Classifier(bundle, "openvino", precision) as ours, Classifier(bundle, "cpu", "fp32") as other:
        found, expected = ours.outputs(images), other.outputs(images)
    assert found.keys() == expected.keys()
    limit = {"fp32": 1e-4, "fp16": 1e-2}[precision]
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=limit, rtol=0)


def test_an_output_keeps_its_name_when_the_operation_before_it_is_optimized_away(tmp_path):
    image, outputs = np.ones((1, 2, 2, 3), np.uint8), [f"output_{number}" for number in range(8)]
    nodes = [helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT)]
    for name in outputs:
        nodes.append(helper.make_node("Neg", ["floats"], [f"before_{name}"]))
        nodes.append(helper.make_node("Identity", [f"before_{name}"], [name]))
    described = [helper.make_tensor_value_info(name, TensorProto.FLOAT, image.shape) for name in outputs]
    taken = [helper.make_tensor_value_info("image", TensorProto.UINT8, image.shape)]
    model = helper.make_model(
        helper.make_graph(nodes, "g", taken, described), opset_imports=[helper.make_opsetid("", 17)]
    )
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    graph = Graph(path, "", "fp32", "image", Reference(image, dict.fromkeys(outputs, -image.astype("f"))), {}, tmp_path)
    assert list(OpenVinoBackend(graph).run(image)) == outputs


def test_an_angle_is_right_in_every_quadrant_with_avx2_alone(tmp_path):
    class Angle(torch.nn.Module):
        def forward(self, image):
            y, x, _ = (image.float().sum((1, 2)) - 100).unbind(1)
            return {"angle": torch.atan2(y, x)}

    (path := tmp_path / "model.onnx").write_bytes(trace_module(Angle().eval(), (1, 1), "").SerializeToString())
    program = """
import pathlib, sys, numpy as np
from pstn.runtime.backends.open_vino import OpenVinoBackend
from pstn.runtime.bundle.graph import Graph, Reference
images = np.uint8([[110, 110, 0], [110, 90, 0], [90, 90, 0], [90, 110, 0], [100, 100, 0]])[:, None, None]
path, reference = pathlib.Path(sys.argv[1]), Reference(images, {"angle": np.zeros(5, "f")})
print(*np.degrees(OpenVinoBackend(Graph(path, "", "fp32", "image", reference, {}, path.parent)).run(images)["angle"]))
"""
    found = subprocess.check_output(
        [sys.executable, "-c", program, path], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    )
    assert list(map(float, found.split())) == pytest.approx([45, 135, -135, -45, 0], abs=1e-3)


@pytest.mark.parametrize(("machine", "reduced"), [("x86_64", ["bf16"]), ("aarch64", ["fp16"])])
def test_only_arm64_computes_in_fp16(monkeypatch, machine, reduced):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(load_openvino().Core, "get_property", lambda *_: ["FP32", "BF16", "FP16", "INT8"])
    assert native_floats() == reduced


def test_it_passes_the_self_check_in_int8(calibrated_bundle):
    with Classifier(calibrated_bundle, "openvino", "int8") as classifier:
        assert (classifier.backend, classifier.precision) == ("openvino", "int8")


def test_its_usage_reporting_is_never_loaded():
    program = (
        "import sys; from pstn.runtime.backends.open_vino import load_openvino; load_openvino(); "
        "print(any(module for name, module in sys.modules.items() if name.startswith('openvino_telemetry')))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
