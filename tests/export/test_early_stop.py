"""A model that stops after its first sample, from export to each backend.

The model is a stored one, so which of its photos stop is the same on every machine.
"""

import json
import shutil
from dataclasses import replace

import msgspec
import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from pstn.export import margin
from pstn.export.gate import fp16_for_gpu, pass_gate
from pstn.export.graph import first_sample_graph
from pstn.export.held_out import held_out_graph, in_onnx_runtime
from pstn.export.int8 import to_int8
from pstn.runtime import Classifier, PstnError
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.backends.open_vino import OpenVinoBackend
from pstn.runtime.bundle.bundle import FIRST_SAMPLE_REFERENCE, Bundle
from pstn.runtime.bundle.early_stop import leads, with_one_sample
from pstn.runtime.bundle.manifest import write_manifest
from pstn.runtime.bundle.parity import LIMITS
from pstn.runtime.errors import WrongAnswersError
from pstn.runtime.io.files import sha256_of
from pstn.train.checkpoint import Checkpoint
from pstn.train.model.network import Model
from pstn.train.recipe import Recipe
from tests.gpu_check.node import gaps_at_every_batch_size
from tests.helpers import ROOT, call
from tests.nvidia_builder import builder_for_a40
from tests.runtime.conftest import stand_in_gpu  # noqa: F401

STORED = ROOT / "tests" / "format_8"
STOPS = np.array(json.loads((STORED / "answers.json").read_text())["stops"])


@pytest.fixture(scope="module")
def stored():
    return Checkpoint.load(STORED / "ours.pt")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("early-stop") / "ours.pstn"
    call("pstn-export", "--checkpoint", STORED / "ours.pt", "--out", path, "--precision", "fp32", "--precision", "fp16")
    return Bundle.open(path)


def answers_of_a_node(checkpoint):
    """Each photo's outputs from its first sample if it stops, and else from all. This is not the product's rule."""
    eager = checkpoint.eager()
    first = eager.first_sample()(checkpoint.images)
    outputs = eager.all_samples()(checkpoint.images)
    assert np.abs(first["probabilities"] - outputs["probabilities"]).max(1).min() > 0.02, "the two ways look alike"
    for name, values in outputs.items():
        values[STOPS] = first[name][STOPS]
    return outputs


@pytest.mark.usefixtures("stand_in_gpu")
@pytest.mark.parametrize(
    ("backend", "precision"), [("cpu", "fp32"), ("openvino", "fp32"), ("tensorrt", "fp32"), ("tensorrt", "fp16")]
)
def test_each_backend_stops_for_the_same_photos_in_any_batch(stored, exported, backend, precision):
    expected = answers_of_a_node(stored)["probabilities"]
    with Classifier(exported.path, backend, precision) as classifier:
        together = classifier.outputs(stored.images)["probabilities"]
        alone = np.concatenate([classifier.outputs([image])["probabilities"] for image in stored.images])
    for found in (together, alone):
        np.testing.assert_allclose(found, expected, atol=LIMITS[precision].probabilities, rtol=0)


def test_only_photos_in_doubt_cost_all_samples(stored, exported, monkeypatch):
    run = OnnxRuntimeBackend.run
    batches = []

    def noting(backend, images):
        batches.append(len(images))
        return run(backend, images)

    with Classifier(exported.path, "cpu", "fp32", max_batch=8) as classifier:
        monkeypatch.setattr(OnnxRuntimeBackend, "run", noting)
        classifier.classify(stored.images)
        classifier.classify(stored.images[STOPS])
    assert batches == [len(STOPS), (~STOPS).sum(), STOPS.sum()]


def test_the_file_is_the_whole_model(stored, exported):
    found = OnnxRuntimeBackend(exported.graph("fp32"), "fp32").run(stored.images)
    for name, expected in stored.eager(samples=3)(stored.images).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-4)
    assert exported.manifest.samples == 3


def test_the_graph_in_parts_and_in_int8_can_stop_too(stored, exported, monkeypatch):
    monkeypatch.setattr("pstn.runtime.backends.open_vino.native_floats", lambda: ["bf16"])
    monkeypatch.setattr("pstn.runtime.backends.open_vino._REDUCED", {"bf16": "f32"})
    first = stored.eager().first_sample()(stored.images)["features"]
    in_parts = OpenVinoBackend(exported.early_stop.first_sample.describe("bf16")).run(stored.images)
    np.testing.assert_allclose(in_parts["features"], first, atol=1e-3)

    quantized = first_sample_graph(to_int8(onnx.load(exported.graph("fp32")), stored.images))
    in_int8 = in_onnx_runtime(quantized, "int8")(stored.images)["features"]
    whole = stored.eager().all_samples()(stored.images)["features"]
    assert np.linalg.norm(in_int8 - first) < 0.2 * np.linalg.norm(whole - first)


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_nvidias_builder_accepts_both_graphs(exported):
    path = exported.graph("fp16")
    for graph in (path, with_one_sample(path.read_bytes())):
        _, builder = builder_for_a40(graph)
        engine, _ = builder.build()
        assert len(engine) > 50_000


def test_the_gate_fails_a_graph_that_is_wrong_only_in_its_first_sample(stored, exported, tmp_path):
    model = onnx.load(exported.graph("fp32"))
    order = next(tensor for tensor in model.graph.initializer if tensor.name == "every_sample")
    order.CopyFrom(numpy_helper.from_array(np.array([2, 1, 0]), order.name))
    onnx.save(model, tmp_path / "reversed.onnx")
    pass_gate(tmp_path / "reversed.onnx", "fp32", stored.eager().all_samples(), exported.reference())
    with pytest.raises(WrongAnswersError, match="with the first sample alone"):
        pass_gate(tmp_path / "reversed.onnx", "fp32", stored.eager(), exported.reference())


def test_a_node_holds_each_graph_in_int8_to_its_own_gap_at_export(stored, exported, tmp_path):
    onnx.save(to_int8(onnx.load(exported.graph("fp32")), stored.images), tmp_path / "int8.onnx")
    figures = pass_gate(tmp_path / "int8.onnx", "int8", stored.eager(), exported.reference())
    assert figures["first_sample_features"] != figures["features"]
    figures = {name: 0.3 if name.startswith("first_sample") else 0.1 for name in figures}
    bundle = replace(exported, manifest=msgspec.structs.replace(exported.manifest, parity={"int8": figures}))
    assert bundle.limits("int8").features == 0.2
    assert bundle.limits("int8", is_first_sample_only=True).features == 0.6


def test_fp16_needs_its_margin_in_the_first_sample_too(stored, exported, monkeypatch):
    monkeypatch.setattr(margin, "first_sample_graph", lambda model: model)
    graph = onnx.load(exported.graph("fp32"))
    assert fp16_for_gpu(graph, stored.eager(), exported.reference(), has_fp32=True) is None


@pytest.mark.usefixtures("stand_in_gpu")
@pytest.mark.parametrize("spoiled", [FIRST_SAMPLE_REFERENCE, "reference.npz"])
@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
def test_a_node_checks_both_graphs_at_start(tmp_path, backend, spoiled):
    bundle = Bundle.open(shutil.copytree(STORED / "ours.pstn", tmp_path / "ours.pstn"))
    arrays = bundle.arrays(spoiled)
    arrays["probabilities"] += 1e-3
    np.savez(bundle.path / spoiled, **arrays)
    hashes = bundle.manifest.hashes | {spoiled: sha256_of(bundle.path / spoiled)}
    write_manifest(bundle.path, msgspec.structs.replace(bundle.manifest, hashes=hashes))
    with pytest.raises(PstnError, match=f"Refusing {backend} in fp32"):
        Classifier(bundle.path, backend)


def test_each_engine_is_built_once_and_a_copy_in_one_precision_still_stops(exported, tmp_path, stand_in_gpu):  # noqa: F811
    call("pstn-export", "--bundle", exported.path, "--precision", "fp16", "--out", tmp_path / "one.pstn")
    for _ in range(2):
        Classifier(tmp_path / "one.pstn").close()
    assert len(stand_in_gpu.builds) == len(list(tmp_path.glob("one.pstn/engines/*.engine"))) == 2


def test_the_check_of_a_gpu_machine_allows_for_the_stop():
    assert gaps_at_every_batch_size(STORED / "ours.pstn", "cpu", "fp32").probabilities < 1e-4


def test_a_proof_measures_the_answers_of_a_node(stored, exported):
    eager = replace(stored.eager(), model=Checkpoint.load(STORED / "ours.pt").model)
    eager.model.held_out_head = eager.model.head
    answer = held_out_graph(onnx.load(exported.graph("fp32")), lambda graph: in_onnx_runtime(graph, "fp32"), eager)
    np.testing.assert_allclose(answer(stored.images)["features"], answers_of_a_node(stored)["features"], atol=1e-3)


def test_parity_lets_a_photo_go_either_way_only_at_the_verge_of_stopping(stored, exported):
    eager = stored.eager_as_exported(exported.manifest)
    image = stored.images[STOPS][:1]
    own_lead = leads(eager.first_sample()(image)["probabilities"], eager.temperature)[0]
    did_not_stop = eager.all_samples()(image)
    for share, is_tie in ((0.999, True), (0.5, False)):
        stopping = replace(eager, early_stop_lead=share * own_lead)
        gaps, ties = stopping.gaps(image, stopping(image), did_not_stop)
        assert ties == is_tie
        assert (gaps.fault(LIMITS["fp32"]) is None) == is_tie


def test_other_noise_than_was_calibrated_never_stops(stored):
    assert stored.eager().early_stop_lead is not None
    assert stored.eager(samples=3).early_stop_lead is None
    assert stored.eager(seed=1).early_stop_lead is None


def test_a_graph_without_the_constant_is_refused():
    with pytest.raises(PstnError, match="cannot stop early"):
        with_one_sample((ROOT / "tests" / "format_7" / "ours.pstn" / "model.onnx").read_bytes())


@pytest.mark.parametrize("settings", [{"method": "equivariant"}, {"method": "pstn-gauss", "glimpses": 2}])
def test_the_first_sample_of_weighted_poses_or_of_glimpses_is_the_model_with_one(stored, settings):
    model = Model(Recipe(backbone="test_resnet", input_size=32, localizer_width=8, samples=3, **settings), classes=4)
    pixels = torch.tensor(stored.images)
    noise = model.frozen_noise()
    first = model(pixels, noise, sample_indices=torch.tensor([0])).outputs(1.0)
    torch.testing.assert_close(first["features"], model(pixels, noise[:1]).outputs(1.0)["features"])
