"""Every method, and each way of arranging one, from photos to NVIDIA's builder."""

import json

import numpy as np
import pytest

from pstn.runtime import Classifier
from pstn.runtime.bundle.bundle import Bundle
from pstn.train.checkpoint import Checkpoint
from pstn.train.choices import METHODS
from tests.helpers import call, write_recipe
from tests.nvidia_builder import builder_for_a40

SMALL = {"weights": "none", "input_size": 32, "samples": 2, "localizer_width": 16, "token_grid": 4}
SMALL |= {"localizer_steps": 60, "probe_views": 2, "epochs": 0, "alignment_weight": 1, "views_at_once": 64}
# Patches of 8 give a localizer 16 tokens. With 4, OpenVINO 2026.5 fuses its attention wrongly on AVX2, and is refused.
BACKBONES = [{"backbone": "test_vit", "backbone_options": {"depth": 1, "patch_size": 8}}, {"backbone": "test_resnet"}]
CASES = {name: BACKBONES[index % 2] | {"method": name} for index, name in enumerate(METHODS)}
CASES["stacked glimpses"] = BACKBONES[1] | {"method": "pstn-gamma", "stages": 2, "glimpses": 2}
COMMON = ("augmented", "token-gauss", "equivariant")


@pytest.mark.parametrize("backbone", BACKBONES, ids=["transformer", "convolutional"])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_steps_on_both_kinds_of_backbone(photos, tmp_path, method, backbone):
    settings = SMALL | backbone | {"localizer_steps": 1, "probe_views": 0, "epochs": 1, "alignment_weight": 0}
    recipe, out = write_recipe(tmp_path / "r.toml", settings), tmp_path / "ours.pt"
    call("pstn-train", "--data", photos, "--out", out, "--recipe", recipe, "--method", method)
    heads = [w for name, w in Checkpoint.load(out).model.state_dict().items() if name.endswith("mean_head.weight")]
    assert [bool(head.any()) for head in heads] == [True] * (METHODS[method].localizer == "regression")


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case not in COMMON)) for case in CASES]
)
def test_it_trains_passes_the_gate_and_builds(photos, tmp_path, case):
    recipe, bundle = write_recipe(tmp_path / "r.toml", SMALL | CASES[case]), tmp_path / "ours.pstn"
    call("pstn-train", "--data", photos, "--out", tmp_path / "ours.pt", "--recipe", recipe)
    assert "nearly uniform" not in call("pstn-export", "--checkpoint", tmp_path / "ours.pt").stderr
    parity = json.loads((bundle / "manifest.json").read_text())["parity"]
    assert 0 < parity["fp32"]["probabilities"] <= 1e-4
    assert 0 < parity["fp16"]["probabilities"] <= 1e-2
    pose = Bundle.open(bundle).reference().outputs["pose"]
    assert (np.ptp(pose, axis=0).max() > 0.005) == METHODS[CASES[case]["method"]].canonicalizes
    with Classifier(bundle, "openvino", "fp32") as checked:  # Opening compares its answers with PyTorch's.
        assert checked.backend == "openvino"
    assert len(builder_for_a40(bundle / "model.fp16.onnx")[1].build()[0]) > 50_000
