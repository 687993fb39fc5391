import copy
import hashlib
import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from pstn.export import bundling, samples
from pstn.export.doubtful import in_doubt, with_doubtful_images
from pstn.export.fp16 import largest_values
from pstn.export.gate import fp16_for_gpu, pass_gate
from pstn.export.graph_checks import find_faults
from pstn.runtime import Classifier
from pstn.runtime.arrays import pose_angle
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.errors import WrongAnswersError
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.test_views import upright_and_turned
from tests.export.graphs import graph_of, trace_as
from tests.helpers import ROOT, SMALL_SWIN, call, train_to_name_anything

GRAPHS = {"fp32": "model.onnx", "fp16": "model.fp16.onnx"}


def first(model, op_type):
    return next(node for node in model.graph.node if node.op_type == op_type)


def set_sampling(model, name, value):
    next(attribute for attribute in first(model, "GridSample").attribute if attribute.name == name).s = value


def swap_channels(model):
    cast = next(node for node in model.graph.node if node.op_type == "Cast" and node.input[0] == "image")
    position, name = list(model.graph.node).index(cast), cast.output[0]
    cast.output[0] = "rgb"
    model.graph.initializer.append(numpy_helper.from_array(np.array([2, 1, 0]), "bgr"))
    model.graph.node.insert(position + 1, helper.make_node("Gather", ["rgb", "bgr"], [name], axis=3))


def change_noise(model):
    [noise] = [tensor for tensor in model.graph.initializer if list(tensor.dims) == [3, 5]]
    noise.CopyFrom(numpy_helper.from_array(np.random.default_rng(1).standard_normal((3, 5), np.float32), noise.name))


def test_the_test_model_really_varies(bundle):
    """Else any graph would pass."""
    outputs = Bundle.open(bundle).reference().outputs
    assert len(set(outputs["probabilities"].argmax(1))) >= 3
    assert np.ptp(outputs["probabilities"], axis=0).min() > 0.3
    assert np.ptp(pose_angle(outputs["pose"][:, 0])) > 30
    assert np.ptp(outputs["pose"], axis=1).max() > 0.02


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2)])
@pytest.mark.parametrize("batch", [1, 7])
def test_the_bundle_answers_new_images_as_pytorch_does(checkpoint, bundle, precision, limit, batch):
    loaded = Checkpoint.load(checkpoint)
    images = np.ascontiguousarray(np.rot90(loaded.images, axes=(1, 2)))
    with Classifier(bundle, "cpu", precision, max_batch=batch) as classifier:
        found, expected = classifier.outputs(images), loaded.eager()(images)
    assert found["pose"].shape == (8, 4, 2, 3)
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=limit, rtol=0)
    np.testing.assert_allclose(found["pose"], expected["pose"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", GRAPHS)
@pytest.mark.parametrize(
    ("spoil", "stage"),
    [
        (lambda model: set_sampling(model, "mode", b"nearest"), "sampling"),
        (lambda model: set_sampling(model, "padding_mode", b"zeros"), "sampling"),
        (change_noise, "localizer"),
        (swap_channels, "localizer"),
    ],
    ids=["nearest", "zero padding", "other noise", "swapped channels"],
)
def test_the_gate_fails_and_names_the_stage(checkpoint, bundle, tmp_path, precision, spoil, stage):
    model = onnx.load(bundle / GRAPHS[precision])
    spoil(model)
    onnx.save(model, tmp_path / "spoiled.onnx")
    with pytest.raises(WrongAnswersError, match=stage):
        pass_gate(
            tmp_path / "spoiled.onnx",
            precision,
            Checkpoint.load(checkpoint).eager(),
            Bundle.open(bundle).reference(),
        )


def test_a_failing_export_leaves_the_earlier_bundle(checkpoint, bundle, own_bundle, monkeypatch):
    spoiled = onnx.load(bundle / "model.onnx")
    change_noise(spoiled)
    monkeypatch.setattr(bundling, "trace_graph", lambda _: spoiled)
    before = {path: path.read_bytes() for path in own_bundle.iterdir()}
    assert "Parity failed" in call("pstn-export", "--checkpoint", checkpoint, "--out", own_bundle, status=1).stderr
    assert {path: path.read_bytes() for path in own_bundle.iterdir()} == before
    assert list(own_bundle.parent.iterdir()) == [own_bundle]


def test_the_gate_fails_on_an_output_that_pytorch_lacks(checkpoint, bundle, tmp_path):
    model = onnx.load(bundle / "model.onnx")
    add(model, "Neg", "features")
    model.graph.output.append(helper.make_tensor_value_info("extra", TensorProto.FLOAT, None))
    onnx.save(model, tmp_path / "more.onnx")
    with pytest.raises(WrongAnswersError, match="`extra` has no reference answer"):
        pass_gate(tmp_path / "more.onnx", "fp32", Checkpoint.load(checkpoint).eager(), Bundle.open(bundle).reference())


def test_images_in_doubt_reveal_a_wrong_head_that_saturated_photos_hide(calibrated_bundle):
    loaded = Checkpoint.load(calibrated_bundle.with_suffix(".pt"))
    sure = replace(loaded.eager(), temperature=0.05)
    wrong = replace(sure, model=copy.deepcopy(sure.model))
    with torch.no_grad():
        wrong.model.head.linear.bias += torch.linspace(0, 0.1, len(loaded.classes))
    photos = Reference(loaded.images, sure(loaded.images))
    both = with_doubtful_images(sure, photos).reference
    assert (in_doubt(photos).sum(), in_doubt(both).sum()) == (0, 4)
    np.testing.assert_allclose(sure(both.images)["probabilities"], both.outputs["probabilities"], atol=1e-4)
    hidden, revealed = (wrong.gaps(one.images, one.outputs, wrong(one.images))[0] for one in (photos, both))
    assert hidden.probabilities < 1e-4 < 1e-2 < revealed.probabilities


def test_a_blend_on_which_rounding_moves_pytorch_itself_gives_way_to_another(calibrated_bundle):
    loaded = Checkpoint.load(calibrated_bundle.with_suffix(".pt"))
    eager = replace(loaded.eager(), temperature=0.25)
    photos = Reference(images := upright_and_turned(loaded.images), eager(images))
    photos = photos.select(np.flatnonzero(~in_doubt(photos)))
    blend = with_doubtful_images(eager, photos).reference.images[[len(photos.images)]]
    assert not eager.unsteady(blend).any()
    verge = eager.model(torch.tensor(blend), eager.noise).views

    def magnify_near_one_view(_, given, features):
        change = given[0] - verge
        is_near = change.abs().amax((1, 2, 3)) < 1e-3
        return features * (1 + 1e5 * (is_near[:, None] * change.flatten(1)[:, ::97][:, : features.shape[1]]))

    eager.model.backbone.register_forward_hook(magnify_near_one_view)
    assert eager.unsteady(blend).all()
    chosen = with_doubtful_images(eager, photos).reference
    assert in_doubt(chosen).sum() == 4
    assert not (chosen.images == blend).all((1, 2, 3)).any()


def test_a_blend_is_unsteady_where_the_localizer_magnifies_its_own_rounding(calibrated_bundle):
    loaded = Checkpoint.load(calibrated_bundle.with_suffix(".pt"))
    eager, reference = loaded.eager(), Bundle.open(calibrated_bundle).reference()
    doubtful = reference.images[in_doubt(reference)]
    blend = doubtful[[eager.moved_by_rounding(doubtful).argmin()]]
    assert not eager.unsteady(blend).any()
    exact = eager.model.normalize(torch.tensor(blend))

    def magnify(_, given, estimate):
        return replace(estimate, sampled=estimate.sampled + 1e4 * (given[0] - exact).flatten()[:6].reshape(2, 3))

    eager.model.localizer.register_forward_hook(magnify)
    assert eager.unsteady(blend).all()


@pytest.fixture
def sure_of_two_photos(calibrated_bundle):
    """A model with its answers to the gate's images, where the checkpoint carries two photos of different names."""
    loaded = Checkpoint.load(calibrated_bundle.with_suffix(".pt"))
    eager = replace(loaded.eager(), temperature=0.25)
    named = eager(loaded.images)["probabilities"].argmax(1)
    images = bundling._gate_photos(replace(loaded, images=loaded.images[[0, np.argmax(named != named[0])]]), None)
    photos = Reference(images, eager(images))
    return eager, photos.select(np.flatnonzero(~in_doubt(photos)))


def test_two_photos_give_four_different_images_in_doubt(sure_of_two_photos):
    reference = with_doubtful_images(*sure_of_two_photos).reference
    assert len({image.tobytes() for image in reference.images[in_doubt(reference)]}) == 4


def test_a_blend_that_leaves_fp32_no_margin_is_kept_from_nodes_and_still_judges_fp16(sure_of_two_photos, monkeypatch):
    eager, photos = sure_of_two_photos
    measured = []

    def moved_by_rounding(_, images):
        measured.append(images[0].tobytes())
        return np.float32([9e-5 if len(measured) == 1 else 1e-6])

    monkeypatch.setattr(type(eager), "moved_by_rounding", moved_by_rounding)
    reference, for_fp16 = with_doubtful_images(eager, photos)
    assert {image.tobytes() for image in reference.images[in_doubt(reference)]} == set(measured[1:5])
    assert {image.tobytes() for image in for_fp16.images[in_doubt(for_fp16)]} == set(measured)


def test_a_node_is_checked_on_images_in_doubt(calibrated_bundle):
    bundle = Bundle.open(calibrated_bundle)
    assert in_doubt(bundle.reference()).sum() >= 4
    assert bundle.manifest.parity["int8"]["probabilities"] > 1e-3


def test_the_hash_is_that_of_the_checkpoint_that_was_loaded(checkpoint, bundle, tmp_path, monkeypatch):
    def trace_while_training_writes(_):
        path.write_bytes(b"the next epoch")
        return onnx.load(bundle / "model.onnx")

    path = Path(shutil.copy(checkpoint, tmp_path))
    monkeypatch.setattr(bundling, "trace_graph", trace_while_training_writes)
    log = call("pstn-export", "--checkpoint", path, "--precision", "fp32").stderr
    made = Bundle.open(path.with_suffix(".pstn")).manifest.provenance
    assert made["checkpoint_sha256"] == hashlib.sha256(checkpoint.read_bytes()).hexdigest()
    assert re.search(r"in doubt: largest gap \S+ in probability, \S+ in features", log)


def test_a_checkpoint_with_a_flipped_bit_is_not_exported(checkpoint, tmp_path):
    content = bytearray(checkpoint.read_bytes())
    content[content.index(torch.load(checkpoint)["weights"]["head.linear.weight"].numpy().tobytes()) + 3] ^= 1
    (tmp_path / "ours.pt").write_bytes(content)
    assert "CRC" in call("pstn-export", "--checkpoint", tmp_path / "ours.pt", status=1).stderr
    assert not (tmp_path / "ours.pstn").exists()


def test_a_folder_of_other_files_is_not_replaced(checkpoint, tmp_path):
    (tmp_path / "thesis.txt").write_text("chapter 1")
    assert "thesis.txt" in call("pstn-export", "--checkpoint", checkpoint, "--out", tmp_path, status=1).stderr
    assert (tmp_path / "thesis.txt").exists()


def test_samples_seed_and_temperature_are_frozen_and_trt_says_what_is_missing(
    checkpoint, own_bundle, photos, monkeypatch
):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    path = own_bundle.with_suffix(".pt")
    replace(Checkpoint.load(checkpoint), calibration=Calibration(2.0)).save(path)
    flags = ("--samples", 2, "--seed", 5, "--precision", "fp32", "--data", photos, "--trt")
    assert "TensorRT is not installed" in call("pstn-export", "--checkpoint", path, *flags, status=1).stderr
    manifest = json.loads((own_bundle / "manifest.json").read_text())
    assert (manifest["samples"], manifest["seed"], manifest["calibration"]["temperature"]) == (2, 5, 2.0)
    assert manifest["parity"]["fp32"]["images"] == 36
    assert not (own_bundle / "model.fp16.onnx").exists()
    call("pstn-eval", own_bundle, "--data", photos, "--against", path, "--turns", 1)


def test_an_untrained_baseline_exports_with_its_warnings(photos, tmp_path):
    settings = SMALL_SWIN | {
        "method": "vanilla",
        "backbone": "test_resnet",
        "backbone_options": {},
        "probe_views": 0,
    }
    train_to_name_anything(photos, tmp_path / "ours.pt", settings | {"epochs": 0})
    replace(Checkpoint.load(tmp_path / "ours.pt"), calibration=Calibration()).save(tmp_path / "ours.pt")
    warnings = call("pstn-export", "--checkpoint", tmp_path / "ours.pt", "--samples", 4).stderr
    assert "nearly uniform" in warnings
    assert "--samples is ignored" in warnings
    assert "states no name" in warnings
    with Classifier(shutil.move(tmp_path / "ours.pstn", tmp_path / "moved")) as classifier:
        assert classifier.classify([np.zeros((9, 5, 3), np.uint8)])[0].angle == 0


def test_the_fp16_file_stores_fp16_weights_and_neither_names_this_machine(bundle):
    weights = onnx.load(bundle / "model.fp16.onnx").graph.initializer
    shapes = {
        kind: {tuple(w.dims) for w in weights if w.data_type == kind}
        for kind in (TensorProto.FLOAT, TensorProto.FLOAT16)
    }
    assert (48, 192) in shapes[TensorProto.FLOAT16] - shapes[TensorProto.FLOAT]
    assert all(str(ROOT).encode() not in (bundle / name).read_bytes() for name in GRAPHS.values())


def test_ops_near_the_limit_of_fp16_stay_fp32(checkpoint, bundle, tmp_path, caplog):
    loaded = Checkpoint.load(checkpoint)
    mlp = loaded.model.backbone.network.layers[1].blocks[0].mlp
    with torch.no_grad():
        mlp.fc1.bias[0], mlp.fc2.weight[:, 0] = 1e5, 0
    graph = graph_of(loaded.eager(), bundle)
    reference = Reference(loaded.images, loaded.eager()(loaded.images))
    largest = largest_values(graph, loaded.images)
    half = fp16_for_gpu(graph, loaded.eager(), reference, has_fp32=False).model
    assert "near FP16's limit" in caplog.text
    in_fp16 = [name.removesuffix("/fp16") for node in half.graph.node for name in node.output if name.endswith("/fp16")]
    assert len(in_fp16) > 50
    assert max(largest[name] for name in in_fp16) < 65504 < max(largest.values())
    onnx.save(half, tmp_path / "half.onnx")
    pass_gate(tmp_path / "half.onnx", "fp16", loaded.eager(), reference)


def add(model, op_type, source, output="extra"):
    model.graph.node.append(helper.make_node(op_type, [source], [output]))


def split_layer_norm(model):
    add(model, "Pow", "views/fp16", "squares")
    model.graph.value_info.append(helper.make_tensor_value_info("squares", TensorProto.FLOAT16, None))
    add(model, "ReduceMean", "squares")


def halve_grid(model):
    grid = first(model, "GridSample").input[1]
    next(
        value for value in model.graph.value_info if value.name == grid
    ).type.tensor_type.elem_type = TensorProto.FLOAT16


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model: setattr(model.opset_import[0], "version", 20), "opset is 20"),
        (lambda model: add(model, "AffineGrid", "pose"), "AffineGrid"),
        (lambda model: add(model, "RandomNormalLike", "pose"), "not frozen"),
        (lambda model: add(model, "Attention", "pose"), "fused attention"),
        (lambda model: add(model, "Transpose", "image"), "Transpose works on uint8"),
        (lambda model: add(model, "Shape", "image"), "Shape works on uint8"),
        (lambda model: setattr(model, "ir_version", 11), "IR version is 11"),
        (lambda model: set_sampling(model, "padding_mode", b"reflect"), "not bilinear with reflection"),
        (lambda model: set_sampling(model, "mode", b"linear"), "not bilinear with reflection"),
        (lambda model: setattr(first(model, "GridSample"), "op_type", "Add"), "no GridSample"),
        (
            lambda model: setattr(model.graph.output[0].type.tensor_type.shape.dim[0], "dim_value", 2),
            "frozen",
        ),
        (
            lambda model: setattr(model.graph.initializer[0], "data_location", TensorProto.EXTERNAL),
            "another file",
        ),
        (split_layer_norm, "Pow and ReduceMean"),
        (halve_grid, "geometry in FP16"),
    ],
)
def test_each_fault_of_a_graph_is_found(bundle, spoil, message):
    sound = onnx.load(bundle / "model.fp16.onnx")
    assert not list(find_faults(sound, samples_image=True))
    spoiled = copy.deepcopy(sound)
    spoil(spoiled)
    assert message in "; ".join(find_faults(spoiled, samples_image=True))


@pytest.mark.parametrize(("hits", "chosen"), [({3: 200, 1: 199}, 1), ({3: 200, 1: 198, 2: 200}, 2), ({3: 200}, 3)])
def test_the_fewest_samples_are_those_that_keep_the_accuracy(checkpoint, monkeypatch, hits, chosen):
    def stand_in_score(eager, _):
        return SimpleNamespace(top1=lambda: hits.get(len(eager.noise), 0) / 256)

    monkeypatch.setattr(samples, "answer_validation", stand_in_score)
    assert samples.fewest_samples(Checkpoint.load(checkpoint), [], 0) == chosen


def test_export_says_how_few_samples_it_froze(checkpoint, bundle, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "ALLOWED_FALL", -1)  # No fewer will do, and so the bundle's graph is the right one.
    trace_as(bundle, monkeypatch)
    flags = ("--checkpoint", checkpoint, "--out", tmp_path / "few.pstn", "--samples", "fewest", "--precision", "fp32")
    assert "Pass --data" in call("pstn-export", *flags, status=2).stderr
    log = call("pstn-export", *flags, "--data", photos).stderr
    assert f"S = {Bundle.open(tmp_path / 'few.pstn').manifest.samples} is the smallest within" in log
