import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper

from pstn.export import bundling, int8
from pstn.export.graph import ancestors
from pstn.export.weight_rounding import round_weights
from pstn.runtime import Classifier
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.graph import BACKBONE_INPUT
from pstn.train.checkpoint import Checkpoint
from pstn.train.evaluation.parity import top1_fault
from tests.export.graphs import graph_of, trace_as
from tests.helpers import call
from tests.nvidia_builder import builder_for_a40


@pytest.fixture(scope="module")
def swin_graph(checkpoint, bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "swin.onnx"
    onnx.save(int8.to_int8(onnx.load(bundle / "model.onnx"), Checkpoint.load(checkpoint).images), path)
    return path


@pytest.fixture(params=["transformer", "convolutional"])
def graph(request, swin_graph, calibrated_bundle):
    return swin_graph if request.param == "transformer" else calibrated_bundle / "model.int8.onnx"


def test_the_backbone_is_int8_and_the_geometry_is_not(graph):
    written = onnx.load(graph).graph
    assert sum(weight.data_type == TensorProto.INT8 and len(weight.dims) > 1 for weight in written.initializer) > 5
    geometry = {written.node[position].op_type for position in ancestors(written, BACKBONE_INPUT)}
    assert "GridSample" in geometry
    assert "QuantizeLinear" not in geometry


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_nvidias_builder_accepts_it(graph):
    assert len(builder_for_a40(graph)[1].build()[0]) > 50_000


def test_an_answer_does_not_depend_on_its_batch(swin_graph, checkpoint):
    images, backend = Checkpoint.load(checkpoint).images, OnnxRuntimeBackend(swin_graph, "int8")
    # The batches are of one size. Another size may round a pose otherwise, and so move a value by one step of INT8.
    beside_others = np.concatenate([images[:1], np.random.default_rng(0).choice(np.uint8([0, 255]), images[1:].shape)])
    first, second = (backend.run(batch)["features"][0] for batch in (images, beside_others))
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_huge_channel_does_not_drown_the_others(checkpoint, bundle):
    loaded = Checkpoint.load(checkpoint)
    block = loaded.model.backbone.network.layers[1].blocks[0]
    with torch.no_grad():
        block.mlp.fc2.weight *= 20
        block.norm2.weight[0] *= 300
        block.mlp.fc1.weight[:, 0] /= 300
    graph = int8.to_int8(graph_of(loaded.eager(), bundle), loaded.images).SerializeToString()
    expected = loaded.eager()(loaded.images)["features"]
    found = OnnxRuntimeBackend(graph, "int8").run(loaded.images)["features"]
    assert np.abs(found - expected).max() < 0.03 * np.abs(expected).max()


def test_later_weights_make_up_for_the_rounding_of_earlier_ones_on_other_inputs_too():
    random = np.random.default_rng(0)
    mixing = random.standard_normal((20, 150), np.float32)
    seen, others = random.standard_normal((2, 500, 20), np.float32) @ mixing
    weights = random.standard_normal((150, 30), np.float32)
    steps = np.abs(weights).max(0) / 64
    rounded = round_weights(weights, steps, seen.T @ seen, largest=64)
    assert np.abs(rounded).max() <= 64

    def error(integers):
        return np.linalg.norm(others @ (integers * steps - weights))

    assert error(rounded) < 0.5 * error(np.rint(weights / steps))


def test_a_graphs_weights_are_rounded_so_and_keep_to_7_bits_and_to_their_bytes_under_another_head(
    checkpoint, bundle, swin_graph, monkeypatch
):
    def integers(model):
        tensors = (tensor for tensor in model.graph.initializer if tensor.data_type == TensorProto.INT8)
        return np.concatenate([numpy_helper.to_array(tensor).ravel() for tensor in tensors])

    loaded = Checkpoint.load(checkpoint)
    with torch.no_grad():
        loaded.model.head.linear.weight.mul_(2)
    taught = graph_of(loaded.eager(), bundle)
    written = integers(onnx.load(swin_graph))
    assert np.abs(written).max() <= 64
    np.testing.assert_array_equal(integers(int8.to_int8(taught, loaded.images)), written)

    monkeypatch.setattr(int8, "_round_weights_again", lambda *_: None)
    to_nearest = integers(int8.to_int8(taught, loaded.images))
    assert 0 < np.abs(written - to_nearest).mean() < 1


def test_its_accuracy_is_recorded_and_evaluation_holds_it_to_top1(calibrated_bundle, photos):
    parity = Bundle.open(calibrated_bundle).manifest.parity["int8"]
    assert parity["views"] == 20
    assert parity["top1"] >= parity["pytorch_top1"] > 0.5
    flags = ("--precision", "int8", "--against", calibrated_bundle.with_suffix(".pt"), "--turns", 4, "--json")
    against = json.loads(call("pstn-eval", calibrated_bundle, "--data", photos, *flags).stdout)["against"]
    assert against["limit"] is None
    assert against["largest_gap"] > 1e-4


def test_on_few_photos_it_is_used_only_when_asked_for(calibrated_bundle):
    with Classifier(calibrated_bundle, "cpu") as classifier:
        assert classifier.precision == "fp32"


def too_coarse(model, images):
    quantized = int8.to_int8(model, images)
    scales = {node.input[1] for node in quantized.graph.node if node.op_type == "QuantizeLinear"}
    for scale in (tensor for tensor in quantized.graph.initializer if tensor.name in scales):
        scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * np.float32(200), scale.name))
    return quantized


def test_a_loss_of_accuracy_fails_the_export(equivariant_checkpoint, equivariant_bundle, photos, tmp_path, monkeypatch):
    trace_as(equivariant_bundle, monkeypatch)
    monkeypatch.setattr(bundling, "to_int8", too_coarse)
    flags = ("--checkpoint", shutil.copy(equivariant_checkpoint, tmp_path), "--precision", "int8")
    assert "Pass --data" in call("pstn-export", *flags, status=2).stderr
    assert "top-1 falls by" in call("pstn-export", *flags, "--data", photos, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["ours.pt"]


def test_the_layer_that_rounding_would_spoil_stays_in_float(checkpoint, bundle):
    loaded = Checkpoint.load(checkpoint)
    with torch.no_grad():  # All its channels are now and then huge, which no smoothing evens out.
        layer = loaded.model.backbone.network.layers[0].blocks[1].mlp
        layer.fc1.weight.mul_(40)
        layer.fc1.bias.fill_(-14)
    graph = int8.to_int8(graph_of(loaded.eager(), bundle), loaded.images).graph
    floats = [numpy_helper.to_array(weight) for weight in graph.initializer if weight.data_type == TensorProto.FLOAT]
    assert any(np.array_equal(weight, layer.fc2.weight.detach().T) for weight in floats)


@pytest.mark.parametrize(("fall", "warns", "fails"), [(0.005, False, False), (0.01, True, False), (0.011, False, True)])
def test_a_fall_in_top1_warns_above_half_a_point_and_fails_above_one(fall, warns, fails, caplog):
    assert (bool(top1_fault(fall)), "top-1 falls" in caplog.text) == (fails, warns)
