"""Which ops stay FP32, and the margin that this leaves under real rounding."""

import logging
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from pstn.export import bundling, detector, margin
from pstn.export.fp16 import choices, largest_values
from pstn.export.graph import backbone_nodes
from pstn.export.margin import Fp16Criteria, gap_if_in_doubt, to_fp16_with_margin
from pstn.export.products import find_products
from pstn.export.rounding import RoundingSession, with_simulated_rounding
from pstn.runtime import Classifier
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.parity import LIMITS, measure_gaps
from pstn.train.detector.checkpoint import DetectorCheckpoint
from tests.helpers import ROOT, call

STORED = ROOT / "tests" / "format_3"


def in_half(model, op_type):
    """For each of the backbone's ops of one type, whether it works in FP16."""
    nodes = [model.graph.node[position] for position in sorted(backbone_nodes(model.graph))]
    return [node.output[0].endswith("/fp16") for node in nodes if node.op_type == op_type]


def add_2049_to_first_logits(model):
    """Give the backbone's first query and key one more channel, of 3 and of 683, which FP16 holds exactly."""
    graph = model.graph
    position = sorted(p for p in backbone_nodes(graph) if graph.node[p].op_type == "MatMul")[3]
    sources = list(graph.node[position].input)
    graph.node[position].input[:] = ["query", "key"]
    for source, name, value, ends in zip(sources, ("query", "key"), (3, 683), ([0, 1], [1, 0]), strict=True):
        graph.initializer.append(numpy_helper.from_array(np.array([0] * 6 + ends), f"{name} pads"))
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), f"{name} value"))
        graph.value_info.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        graph.node.insert(position, helper.make_node("Pad", [source, f"{name} pads", f"{name} value"], [name]))


def magnify_first_attention(model):
    """Make the first attention count. In a toy model it may hardly reach the answer."""
    graph = model.graph
    position = sorted(p for p in backbone_nodes(graph) if graph.node[p].op_type == "MatMul")[4]
    values = graph.node[position].input[1]
    graph.node[position].input[1] = "magnified"
    graph.initializer.append(numpy_helper.from_array(np.array(16, np.float32), "magnification"))
    graph.value_info.append(helper.make_tensor_value_info("magnified", onnx.TensorProto.FLOAT, None))
    graph.node.insert(position, helper.make_node("Mul", [values, "magnification"], ["magnified"]))


def favour_first_class(model, lead):
    head = next(node for node in model.graph.node if "model.head.linear.weight" in node.input)
    head.input[2:] = ["lead"]
    model.graph.initializer.append(numpy_helper.from_array(np.float32([lead, 0, 0, 0, 0]), "lead"))


def test_the_written_graph_has_half_of_each_limit_to_spare_as_the_manifest_says(bundle):
    opened = Bundle.open(bundle)
    reference, figures = opened.reference(), opened.manifest.parity["fp16"]
    found = RoundingSession(with_simulated_rounding(onnx.load(opened.graph("fp16")))).run(reference.images)
    gaps = measure_gaps(reference.outputs, found)
    assert (figures["rounded_probabilities"], figures["rounded_features"]) == (gaps.probabilities, gaps.features)
    assert 0 < gaps.probabilities / LIMITS["fp16"].probabilities <= figures["limit_used"] <= 0.5
    assert figures["accumulation_factor"] >= 1


def test_layer_norm_softmax_and_the_residual_stream_are_fp32_around_fp16_products(bundle):
    model = onnx.load(bundle / "model.fp16.onnx")
    assert set(in_half(model, "LayerNormalization") + in_half(model, "Softmax")) == {False}
    assert set(in_half(model, "MatMul")) == {True}
    makers = {name: node for node in model.graph.node for name in node.output}
    nodes = [model.graph.node[position] for position in sorted(backbone_nodes(model.graph))]
    read = [makers[node.input[0]].op_type for node in nodes if node.op_type == "LayerNormalization"]
    # Only two read what a product gave: the patch embedding's, and the first after the patches are merged.
    assert len(read) > read.count("Cast") == 2


def test_each_choice_keeps_more_and_only_the_last_gives_up_the_large_products(bundle):
    model, images = onnx.load(bundle / "model.onnx"), Bundle.open(bundle).reference().images[:1]
    backbone = backbone_nodes(model.graph)
    products = {position: one for position, one in find_products(model, images[0]).items() if position in backbone}
    *most, last = every = list(choices(model.graph, largest_values(model, images), products))
    assert all(later.in_fp16 < earlier.in_fp16 for earlier, later in pairwise(every))
    assert most[0].share == 1
    assert "large attention logits" not in last.kept, "a window's mask was taken for one"
    assert 0.45 <= last.share < 0.9 <= most[-1].share


@pytest.mark.parametrize("lead", [0, 20], ids=["in doubt", "sure of every image"])
def test_the_attention_whose_logits_fp16_spoils_stays_fp32_and_no_other(bundle, lead, caplog):
    caplog.set_level(logging.INFO, "pstn")
    model, images = onnx.load(bundle / "model.onnx"), Bundle.open(bundle).reference().images
    magnify_first_attention(model)
    add_2049_to_first_logits(model)  # A softmax ignores that, but FP16 rounds them to 2048 or 2050.
    favour_first_class(model, lead)
    limits = LIMITS["fp16"].as_limits() | {"features": LIMITS["bf16"].as_limits()["features"]}
    half = to_fp16_with_margin(
        model, Fp16Criteria(Reference(images, RoundingSession(model).run(images)), limits, "features")
    )
    assert "of the limit in probabilities" in caplog.text
    assert in_half(half.model, "MatMul").count(False) == 1
    assert f"{half.figures['fp16_share']:.1%} of the multiplications are in FP16" in caplog.text
    assert "large attention logits" in caplog.text


def test_the_gap_of_a_sure_answer_is_what_a_doubtful_one_would_have():
    def probabilities(*logits):
        return np.float32(np.exp(logits) / np.exp(logits).sum())

    in_doubt = np.abs(probabilities(0.02, 0, -30) - probabilities(0, 0, -30)).max()
    assert gap_if_in_doubt(probabilities(15, 0, -5), probabilities(15.02, 0, -5)) == pytest.approx(in_doubt, rel=1e-3)
    assert gap_if_in_doubt(probabilities(200, 0, 0), probabilities(200.02, 0, 0)) == 0


def test_without_a_margin_fp16_is_left_out_or_refused_if_it_is_all_that_was_asked_for(
    checkpoint, bundle, tmp_path, monkeypatch
):
    monkeypatch.setattr(bundling, "trace_graph", lambda _: onnx.load(bundle / "model.onnx"))
    monkeypatch.setattr(margin, "USABLE", 0.001)
    flags = ("--checkpoint", checkpoint, "--out", tmp_path / "ours.pstn")
    assert "No bundle was written" in call("pstn-export", *flags, "--precision", "fp16", status=1).stderr
    assert not (tmp_path / "ours.pstn").exists()
    assert "FP16 is left out, so a GPU will run FP32" in call("pstn-export", *flags).stderr
    assert not (tmp_path / "ours.pstn" / "model.fp16.onnx").exists()
    with Classifier(tmp_path / "ours.pstn", "cpu", "fp32"):
        assert "fp16" not in Bundle.open(tmp_path / "ours.pstn").manifest.parity


def test_an_fp16_that_would_fail_the_gate_is_left_out_though_it_passes_when_really_rounded(
    checkpoint, bundle, tmp_path, monkeypatch
):
    """Each way of rounding is a draw of its own, and on a sensitive model one may be lucky."""
    run = OnnxRuntimeBackend.run

    def unlucky(backend, images):
        outputs = run(backend, images)
        if backend.precision == "fp16":
            outputs["probabilities"] += 1.1e-2
        return outputs

    monkeypatch.setattr(bundling, "trace_graph", lambda _: onnx.load(bundle / "model.onnx"))
    monkeypatch.setattr(OnnxRuntimeBackend, "run", unlucky)
    log = call("pstn-export", "--checkpoint", checkpoint, "--out", tmp_path / "ours.pstn").stderr
    assert "FP16 is left out, so a GPU will run FP32" in log
    assert Bundle.open(tmp_path / "ours.pstn").precisions == ["fp32"]


def test_the_detector_has_the_margin_too_or_else_is_written_in_fp32(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(detector, "trace_module", lambda *_: onnx.load(STORED / "ours.pstn" / "detector.onnx"))
    finder = DetectorCheckpoint.load(STORED / "finder.pt")
    [(precision, figures)] = detector.write_detector(finder, tmp_path, ["fp16"]).parity.items()
    assert precision == "fp16"
    assert 0 < figures["rounded_scores"] <= 5e-3
    assert figures["accumulation_factor"] > 1
    monkeypatch.setattr(margin, "USABLE", 0.001)
    assert list(detector.write_detector(finder, tmp_path, ["fp16"]).parity) == ["fp32"]
    assert "The detector's FP16 is left out" in caplog.text
