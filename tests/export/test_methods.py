"""Every method, and each way of arranging one, from photos to NVIDIA's builder."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from examples.drawn_moths import draw_folder
from pstn.runtime import Classifier
from pstn.runtime.bundle.bundle import Bundle
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import METHODS
from pstn.train.model.network import Model
from pstn.train.recipe import make_recipe
from tests.helpers import call, train_to_name_anything
from tests.nvidia_builder import builder_for_a40

SMALL = {"weights": "none", "input_size": 32, "samples": 2, "localizer_width": 16, "token_grid": 4}
SMALL |= {"localizer_steps": 60, "probe_views": 2, "epochs": 0, "alignment_weight": 1, "views_at_once": 64}
TRANSFORMER = {"backbone": "test_vit", "backbone_options": {"depth": 1, "patch_size": 8}}
CONVOLUTIONAL = {"backbone": "test_resnet"}
CASES = {name: (CONVOLUTIONAL if index % 2 else TRANSFORMER) | {"method": name} for index, name in enumerate(METHODS)}
CASES["stacked glimpses"] = CONVOLUTIONAL | {"method": "pstn-gamma", "stages": 2, "glimpses": 2}
# The shared bundles are of these two methods, and other tests put them through the same.
TO_EXPORT = [case for case in CASES if case not in ("token-gauss", "equivariant")]

ON_A_NODE = """
import json, pathlib, sys
import numpy as np
from pstn.runtime import Classifier, PstnError
from pstn.runtime.backends import candidates, fastest
from pstn.runtime.backends.open_vino import OpenVinoBackend
from pstn.runtime.bundle.bundle import Bundle

bundle = Bundle.open(pathlib.Path(sys.argv[1]))
reference = bundle.reference()

def gap(answer):
    return float(np.abs(answer(reference.images)["probabilities"] - reference.outputs["probabilities"]).max())

found = {"unchecked_gap": gap(OpenVinoBackend(bundle.describe("fp32")).run), "refusal": None}
try:
    Classifier(bundle.path, "openvino", "fp32").close()
except PstnError as error:
    found["refusal"] = str(error)
candidates.SMALL_GRAPH_BYTES = 0
fastest._best_time = lambda backend, _: 1 if backend.name == "openvino" else 2
with Classifier(bundle.path) as default:
    print(json.dumps(found | {"default": default.backend, "default_gap": gap(default.outputs)}))
"""


@pytest.fixture(scope="module")
def handful(tmp_path_factory):
    return draw_folder(tmp_path_factory.mktemp("methods") / "photos", 4, seed=0)


@pytest.mark.parametrize("backbone", [TRANSFORMER, CONVOLUTIONAL], ids=["transformer", "convolutional"])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_passes_gradients_through_both_kinds_of_backbone(method, backbone):
    model = Model(make_recipe("of a test", SMALL | backbone | {"method": method}, {}), classes=3).train()
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    model(pixels, model.frozen_noise()).logits[..., 0].sum().backward()
    heads = [weight for name, weight in model.named_parameters() if name.endswith("mean_head.weight")]
    assert len(heads) == (METHODS[method].localizer == "regression")
    assert all(weight.grad.any() for weight in [*heads, model.head.linear.weight])


@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_steps(handful, tmp_path, method):
    settings = SMALL | CASES[method] | {"localizer_steps": 1, "probe_views": 0, "epochs": 1, "alignment_weight": 0}
    train_to_name_anything(handful, tmp_path / "ours.pt", settings | {"batch": 4})
    weights = Checkpoint.load(tmp_path / "ours.pt").model.state_dict()
    heads = [weight for name, weight in weights.items() if name.endswith("mean_head.weight")]
    assert len(heads) == (METHODS[method].localizer == "regression")
    assert all(head.any() for head in heads)


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
@pytest.mark.parametrize(
    "case", [case if case == "augmented" else pytest.param(case, marks=pytest.mark.slow) for case in TO_EXPORT]
)
def test_it_trains_passes_the_gate_and_builds(photos, tmp_path, case):
    bundle = tmp_path / "ours.pstn"
    train_to_name_anything(photos, tmp_path / "ours.pt", SMALL | CASES[case])
    assert "nearly uniform" not in call("pstn-export", "--checkpoint", tmp_path / "ours.pt").stderr
    parity = json.loads((bundle / "manifest.json").read_text())["parity"]
    assert 0 < parity["fp32"]["probabilities"] <= 1e-4
    assert 0 < parity["fp16"]["probabilities"] <= 1e-2
    pose = Bundle.open(bundle).reference().outputs["pose"]
    assert (np.ptp(pose, axis=0).max() > 0.005) == METHODS[CASES[case]["method"]].canonicalizes
    with Classifier(bundle, "openvino", "fp32") as checked:  # Opening compares its answers with PyTorch's.
        assert checked.backend == "openvino"
    assert len(builder_for_a40(bundle / "model.fp16.onnx")[1].build()[0]) > 50_000


def test_openvino_is_refused_just_where_it_is_wrong_and_the_node_answers_rightly(photos, tmp_path):
    """Patches of 16 leave the localizer 4 tokens, whose attention OpenVINO 2026.5 fuses wrongly with AVX2 alone."""
    four_tokens = {"method": "token-gauss", "backbone": "test_vit", "backbone_options": {"depth": 1, "patch_size": 16}}
    train_to_name_anything(photos, tmp_path / "ours.pt", SMALL | four_tokens)
    call("pstn-export", "--checkpoint", tmp_path / "ours.pt", "--precision", "fp32")
    command = [sys.executable, "-c", ON_A_NODE, tmp_path / "ours.pstn"]
    found = json.loads(subprocess.check_output(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}))
    print(found)
    assert found["default_gap"] <= 1e-4
    if found["unchecked_gap"] > 1e-4:
        assert "Refusing openvino in fp32" in found["refusal"]
        assert found["default"] == "cpu"
    else:  # A later OpenVINO may be right.
        assert (found["refusal"], found["default"]) == (None, "openvino")
