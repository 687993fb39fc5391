import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from pstn.export.rounding import RoundingSession, rounded_backbone

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 4, 4, 3), np.uint8)
WEIGHTS = {"scale": np.float32(1 / 7), "gain": np.float32(1.2345678), "offset": np.float32(-20.123456)}


def small_graph():
    """features = (image·scale·gain + offset)·gain, of which the middle two steps are the backbone."""
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["floats", "scale"], ["views"]),
        helper.make_node("Mul", ["views", "gain"], ["gained"]),
        helper.make_node("Add", ["gained", "offset"], ["view_features"]),
        helper.make_node("Mul", ["view_features", "gain"], ["features"]),
    ]
    floats = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes]
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", 4, 4, 3])
    weights = [numpy_helper.from_array(np.array(value), name) for name, value in WEIGHTS.items()]
    graph = helper.make_graph(nodes, "small", [image], floats[-1:], weights, value_info=floats[:-1])
    return helper.make_model(graph, ir_version=10, opset_imports=[onnx.OperatorSetIdProto(version=18)])


@pytest.mark.parametrize("to", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_every_value_and_weight_of_the_backbone_is_rounded_and_no_other(to):
    def rounded(values):
        return values.astype(helper.tensor_dtype_to_np_dtype(to)).astype(np.float32)

    gained = rounded(rounded(IMAGES * WEIGHTS["scale"]) * rounded(WEIGHTS["gain"]))
    expected = rounded(gained + rounded(WEIGHTS["offset"])) * WEIGHTS["gain"]
    found = RoundingSession(rounded_backbone(small_graph(), to)).run(IMAGES)
    np.testing.assert_array_equal(found["features"], expected)
