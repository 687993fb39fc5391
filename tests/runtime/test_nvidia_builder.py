import onnx
import pytest

from pstn.export.casting import cast_nodes
from pstn.export.fp16 import choices, largest_values
from pstn.export.products import find_products
from pstn.runtime import PstnError
from pstn.runtime.bundle.bundle import Bundle
from tests.nvidia_builder import builder_for_a40


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
@pytest.mark.parametrize("name", ["model.onnx", "model.fp16.onnx"])
@pytest.mark.parametrize("model", ["bundle", "equivariant_bundle"])
def test_it_builds_and_samples_linearly_with_reflection(request, model, name):
    trt, builder = builder_for_a40(request.getfixturevalue(model) / name)
    sampling = [layer for layer in builder.network if layer.type == trt.LayerType.GRID_SAMPLE]
    assert sampling
    for layer in sampling:
        layer.__class__ = trt.IGridSampleLayer
        assert (layer.interpolation_mode, layer.sample_mode) == (
            trt.InterpolationMode.LINEAR,
            trt.SampleMode.REFLECT,
        )
        assert (layer.align_corners, layer.get_output(0).dtype) == (False, trt.float32)
    types = {layer.get_output(0).dtype for layer in builder.network if layer.num_outputs}
    assert (trt.float16 in types) == ("fp16" in name)
    assert not builder.config.get_flag(trt.BuilderFlag.TF32)
    engine, _ = builder.build(b"a damaged timing cache")
    assert len(engine) > 100_000


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_it_types_each_mixture_of_fp16_and_fp32_with_normalizations_in_fp32_and_builds_the_last(bundle, tmp_path):
    """The parser checks the types. The last mixture has the most casts, and the bundle's own is built above."""
    model, images = onnx.load(bundle / "model.onnx"), Bundle.open(bundle).reference().images[:1]
    every_choice = choices(model.graph, largest_values(model, images), find_products(model, images[0]))
    for in_fp16 in dict.fromkeys(choice.in_fp16 for choice in every_choice):
        onnx.save(cast_nodes(model, in_fp16, onnx.TensorProto.FLOAT16), tmp_path / "mixed.onnx")
        trt, builder = builder_for_a40(tmp_path / "mixed.onnx")
        normalizing = (trt.LayerType.NORMALIZATION, trt.LayerType.SOFTMAX)
        assert {layer.get_input(0).dtype for layer in builder.network if layer.type in normalizing} == {trt.float32}
    assert len(builder.build()[0]) > 100_000


def test_it_rejects_an_unknown_op_in_our_words(bundle, tmp_path):
    model = onnx.load(bundle / "model.onnx")
    next(node for node in model.graph.node if node.op_type == "GridSample").op_type = "Novel"
    onnx.save(model, tmp_path / "novel.onnx")
    with pytest.raises(PstnError, match=r"(?s)cannot parse.*Novel"):
        builder_for_a40(tmp_path / "novel.onnx")
