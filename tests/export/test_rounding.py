import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from pstn.export.casting import cast_nodes
from pstn.export.products import Product, find_products
from pstn.export.rounding import RoundingSession, rounded_backbone, with_simulated_rounding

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
    return model_of(nodes, WEIGHTS, IMAGES)


def model_of(nodes, arrays, images):
    floats = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes]
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", *images.shape[1:]])
    weights = [numpy_helper.from_array(np.array(value), name) for name, value in arrays.items()]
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


@pytest.mark.parametrize("terms", [64, 1024])
def test_the_estimate_of_fp16_sums_is_near_what_summing_in_steps_gives(terms):
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (1, 8, 8, terms), np.uint8)
    weight = random.normal(0, 0.02, (terms, 64)).astype(np.float16).astype(np.float32)
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["floats", "weight"], ["features"]),
    ]
    model = model_of(nodes, {"weight": weight}, images)
    model.graph.value_info.append(model.graph.output[0])
    rounded = with_simulated_rounding(cast_nodes(model, {1}, TensorProto.FLOAT16), {"features/fp16": terms})
    estimated = RoundingSession(rounded).run(images)["features"]
    in_steps = np.float16(0)
    for start in range(0, terms, 16):
        in_steps = (in_steps + images[..., start : start + 16] @ weight[start : start + 16]).astype(np.float16)
    exact = images @ weight.astype(np.float64)
    assert np.linalg.norm(estimated - exact) == pytest.approx(np.linalg.norm(in_steps - exact), rel=0.2)


def test_each_kind_of_product_is_measured():
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Conv", ["floats", "kernel"], ["maps"], group=2),  # 1×4×4×3 to 1×6×2×2
        helper.make_node("MatMul", ["maps", "right"], ["wide"]),  # To 1×6×2×5
        helper.make_node("Flatten", ["wide"], ["rows"], axis=3),  # To 12×5
        helper.make_node("Gemm", ["rows", "tall"], ["features"], transA=1),  # To 5×7
    ]
    shapes = {"kernel": (6, 2, 3, 2), "right": (2, 5), "tall": (12, 7)}
    model = model_of(nodes, {name: np.ones(shape, np.float32) for name, shape in shapes.items()}, IMAGES)
    assert find_products(model, IMAGES[0]) == {1: Product(24, 12), 2: Product(60, 2), 4: Product(35, 12)}
