"""`make test-gpu`, rehearsed on the CPU and the stand-in GPU."""

import getpass
import os
import platform
import re
import subprocess
import sys

import onnx
import pytest

from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.parity import Gaps, measure_gaps
from tests.gpu_check.errors import CheckFailedError
from tests.gpu_check.estimate import against_estimate
from tests.gpu_check.half import answer_in_half
from tests.gpu_check.page import without_private_details
from tests.gpu_check.running import Outcome, Runner
from tests.helpers import ROOT, SMALL_CONVNET, STAND_IN_GPU, write_recipe

NOT_ON_A_JETSON = ("torch", "timm", "lightning", "onnx", "onnx_ir", "pytest")


def run_check(folder, *flags, status=0, start_up="", path=()):
    """Return the page, and each check's outcome and findings. `start_up` is code that each process runs first."""
    (folder / "sitecustomize.py").write_text(start_up)
    paths = [str(folder), *map(str, path), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "tests.gpu_check", "--out", folder / "page.md", *map(str, flags)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    page = (folder / "page.md").read_text()
    rows = re.findall(r"^\| (.+?) \| (.+?) \| \d+ \| (.*) \|$", page, re.MULTILINE)
    return page, {title: (outcome, text) for title, outcome, text in rows}


def without(*modules):
    return f"import sys\nsys.modules.update(dict.fromkeys({modules}))\n"


def test_without_a_gpu_nothing_passes_and_a_stand_in_is_not_taken_for_one(tmp_path):
    page, rows = run_check(tmp_path, start_up=without("torch", "tensorrt"), path=[STAND_IN_GPU])
    assert "Nothing was checked" in page
    assert {outcome for outcome, _ in rows.values()} == {"not run"}
    assert "stand-in" in rows["pycuda on the driver"][1]
    assert rows["PyTorch on CUDA"][1] == "torch is not installed."


def test_a_jetson_runs_its_engines_and_reports_a_wrong_one_without_private_details(bundle, tmp_path):
    private = tmp_path / "Ada's moths.pstn"
    private.symlink_to(bundle)
    start_up = without(*NOT_ON_A_JETSON)
    start_up += "if 'stand_in_gpu' in str(sys.path):\n    from stand_in_device import gpu\n"
    start_up += "    gpu.faults.add('wrong fp16')\n"
    page, rows = run_check(tmp_path, "--rehearse", "--bundle", private, status=1, start_up=start_up)
    assert "says nothing about a GPU" in page
    assert rows.pop("TensorRT in FP16")[0] == "FAILED"
    for title in ("PyTorch on CUDA", "Training", "FP16 on PyTorch's kernels"):
        assert rows.pop(title)[0] == "not run"
    assert {outcome for outcome, _ in rows.values()} == {"rehearsed"}
    assert "Export estimated" in rows["CUDA provider in FP16"][1]
    assert "tensorrt in fp32" in rows["Benchmark"][1]
    assert not any(secret in page for secret in ("Ada", str(tmp_path), str(ROOT), str(bundle)))
    assert not (bundle / "engines").exists()


@pytest.mark.slow
def test_a_jetson_without_a_bundle_runs_the_tiny_one_and_says_how_to_check_fp16(tmp_path):
    _, rows = run_check(tmp_path, "--rehearse", start_up=without(*NOT_ON_A_JETSON))
    assert rows["A tiny FP32 engine"][0] == rows["Benchmark"][0] == "rehearsed"
    assert rows["TensorRT in FP16"][0] == "not run"
    assert "BUNDLE=ours.pstn" in rows["Export"][1]


@pytest.mark.slow
def test_a_workstation_runs_every_check(tmp_path):
    recipe = write_recipe(tmp_path / "small.toml", SMALL_CONVNET | {"epochs": 1})
    _, rows = run_check(tmp_path, "--rehearse", "--recipe", recipe, "--seconds", 3600)
    assert {outcome for outcome, _ in rows.values()} == {"rehearsed"}


def test_nothing_starts_after_the_deadline(tmp_path):
    _, rows = run_check(tmp_path, "--rehearse", "--seconds", 0, status=1)
    assert {outcome for outcome, _ in rows.values()} == {"UNFINISHED", "not run"}


@pytest.mark.parametrize(
    ("start_up", "seconds", "outcome"),
    [
        ("import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.pause()", 1, Outcome.UNFINISHED),
        ("import atexit, os; atexit.register(os._exit, 134)", 600, Outcome.FAILED),
        ("", 600, Outcome.PASSED),
    ],
    ids=["hangs", "aborts at exit", "sound"],
)
def test_a_check_that_hangs_or_crashes_does_not_pass(tmp_path, monkeypatch, start_up, seconds, outcome):
    (tmp_path / "sitecustomize.py").write_text(start_up)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with (tmp_path / "log").open("w") as log:
        result = Runner(tmp_path, log, seconds).check("One", "page.without_private_details", "text", [], seconds=600)
    assert result.outcome is outcome


def test_paths_and_names_are_taken_out_of_a_message(monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "trap-7")
    monkeypatch.setattr(getpass, "getuser", lambda: "nvidia")
    message = "nvidia on trap-7 cannot read '/media/My Moths/a.onnx' or /usr/lib/x.so. See nvidia-smi, docs/a.md."
    expected = "(a name) on (a name) cannot read '(a path)' or (a path). See nvidia-smi, docs/a.md."
    assert without_private_details(message, ["/media/My Moths"]) == expected


@pytest.mark.parametrize("model", ["bundle", "equivariant_bundle"])
def test_real_half_precision_on_the_cpu_is_as_far_off_as_export_estimated(request, model):
    opened = Bundle.open(request.getfixturevalue(model))
    reference = opened.reference()
    gaps = measure_gaps(reference.outputs, answer_in_half(onnx.load(opened.graph("fp16")), reference.images, "cpu"))
    assert 0.5 < gaps.features / opened.manifest.parity["fp16"]["rounded_features"] < 2


def test_a_gap_beyond_the_limit_or_twice_the_estimate_fails():
    figures = {"rounded_probabilities": 2e-3, "rounded_features": 1e-3, "accumulation_factor": 1.5}
    assert "Export estimated" in against_estimate(Gaps(0, 2.9e-3, 9e-3), figures)
    assert "no estimate" in against_estimate(Gaps(0, 2.9e-3, 9e-3), {})
    with pytest.raises(CheckFailedError, match="twice the estimate"):
        against_estimate(Gaps(0, 3.1e-3, 9e-3), figures)
    with pytest.raises(CheckFailedError, match="where the limit is"):
        against_estimate(Gaps(0, 1e-3, 2e-2), figures)
