"""What a CPU runs with no flags. A stand-in clock decides which candidate is the fastest."""

import json
import logging
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from pstn.runtime import Classifier
from pstn.runtime.backends import candidates, fastest, open_vino
from pstn.runtime.backends.open_vino import OpenVinoBackend
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.manifest import read_manifest, write_manifest
from pstn.runtime.detection.selection import DetectorChoice
from tests.helpers import ROOT, call

STORED = ROOT / "tests" / "format_3" / "ours.pstn"
REAL_CLOCK = fastest._best_time
FASTEST_FIRST = [("openvino", "bf16"), ("openvino", "int8"), ("cpu", "int8"), ("openvino", "fp32"), ("cpu", "fp32")]


@pytest.fixture(autouse=True)
def timed(monkeypatch):
    """The candidates that were timed, on a processor without bf16."""
    seen = []

    def stand_in_clock(backend, images):
        seen.append((backend.name, backend.precision))
        return 1 + FASTEST_FIRST.index(seen[-1])

    monkeypatch.setattr(fastest, "_best_time", stand_in_clock)
    monkeypatch.setattr(candidates, "native_floats", list)
    return seen


@pytest.fixture
def _no_graph_is_small(monkeypatch):
    monkeypatch.setattr(candidates, "SMALL_GRAPH_BYTES", 0)


@pytest.fixture
def with_bounds(calibrated_bundle, tmp_path):
    """Copies a bundle in FP32 and INT8, and gives it bounds on the loss of top-1."""

    def copy(**bounds):
        path = shutil.copytree(calibrated_bundle, tmp_path / "bounded.pstn", dirs_exist_ok=True)
        manifest = read_manifest(path)
        parity = {name: manifest.parity.get(name, {}) | {"top1_loss_bound": bound} for name, bound in bounds.items()}
        write_manifest(path, msgspec.structs.replace(manifest, parity=manifest.parity | parity))
        return path

    return copy


def taken(bundle, *flags):
    with Classifier(bundle, *flags) as classifier:
        return classifier.backend, classifier.precision


def test_the_fastest_proven_path_is_timed_once_and_remembered(with_bounds, photos, timed):
    bundle = with_bounds(int8=0.004)
    log = call("pstn-infer", "--model", bundle, "--crops", photos / "narrow_red" / "0.png").stderr
    assert "The fastest here is openvino in int8" in log
    assert taken(bundle) == ("openvino", "int8")
    assert sorted(timed) == sorted(FASTEST_FIRST[1:])


def test_parity_with_the_checkpoint_is_tested_in_fp32(with_bounds, calibrated_bundle, photos):
    flags = (with_bounds(int8=0.004), "--data", photos, "--set", "plain", "--json")
    against = ("--against", calibrated_bundle.with_suffix(".pt"))
    summaries = [json.loads(call("pstn-eval", *flags, *more).stdout) for more in ((), against)]
    assert [summary["precision"] for summary in summaries] == ["int8", "fp32"]


@pytest.mark.usefixtures("_no_graph_is_small")
def test_an_unproven_precision_needs_a_flag(with_bounds, timed):
    bundle = with_bounds(int8=0.006)
    assert taken(bundle, "auto", "fastest") == ("openvino", "int8")
    timed.clear()
    assert taken(bundle) == ("openvino", "fp32")
    assert {precision for _, precision in timed} == {"fp32"}


@pytest.mark.usefixtures("_no_graph_is_small")
@pytest.mark.parametrize(
    ("bound", "native", "expected"), [(0.004, ["bf16"], "bf16"), (0.006, ["bf16"], "fp32"), (0.004, [], "fp32")]
)
def test_bf16_needs_a_proof_and_the_instructions(with_bounds, monkeypatch, caplog, bound, native, expected):
    """On any processor: the backbone is here told to stay FP32."""
    monkeypatch.setattr(candidates, "native_floats", lambda: native)
    monkeypatch.setattr(open_vino, "native_floats", lambda: native)
    monkeypatch.setitem(open_vino._REDUCED, "bf16", "f32")
    assert taken(with_bounds(bf16=bound)) == ("openvino", expected)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_fp32_by_name_is_onnx_runtime_and_is_not_timed(with_bounds, timed):
    assert taken(with_bounds(int8=0.004), "auto", "fp32") == ("cpu", "fp32")
    assert timed == []


def test_a_named_backend_takes_its_own_fastest(with_bounds):
    assert taken(with_bounds(int8=0.004), "cpu") == ("cpu", "int8")


@pytest.mark.usefixtures("_no_graph_is_small")
def test_a_stored_bundle_and_its_detector_choose_a_backend_in_fp32(caplog):
    assert taken(STORED) == ("openvino", "fp32")
    with caplog.at_level(logging.INFO, "pstn"), DetectorChoice.of(Bundle.open(STORED), "learned").open("auto", None):
        assert "Detector: learned, on openvino in fp32" in caplog.text


def test_a_small_graph_without_a_proof_is_not_timed(timed):
    assert taken(STORED) == ("cpu", "fp32")
    assert timed == []


@pytest.mark.usefixtures("_no_graph_is_small")
def test_a_single_candidate_is_not_timed_and_the_missing_backend_is_named(monkeypatch, timed, caplog):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with caplog.at_level(logging.INFO, "pstn"):
        assert taken(STORED) == ("cpu", "fp32")
    assert timed == []
    assert "OpenVINO is not installed" in caplog.text


def test_a_proof_spares_no_backend_the_check(with_bounds, monkeypatch, caplog):
    run = OpenVinoBackend.run
    monkeypatch.setattr(OpenVinoBackend, "run", lambda self, images: run(self, 255 - images))
    assert taken(with_bounds(int8=0.004)) == ("cpu", "int8")
    assert "Refusing openvino in int8" in caplog.text


def test_a_backend_that_fails_while_it_is_timed_gives_way_loudly(with_bounds, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("no such kernel")

    bundle = with_bounds(int8=0.004)
    monkeypatch.setattr(fastest, "_best_time", REAL_CLOCK)
    monkeypatch.setattr(OpenVinoBackend, "_run_one", fail)
    assert taken(bundle)[0] == "cpu"
    assert "Not timing openvino in fp32: OpenVINO failed: no such kernel" in caplog.text


def test_workers_that_start_together_share_one_timing(with_bounds, monkeypatch, timed):
    bundle = with_bounds(int8=0.004)
    lock, both_found_nothing = fastest._timing_lock, threading.Barrier(2)

    def lock_together(folder):
        both_found_nothing.wait(timeout=120)
        return lock(folder)

    monkeypatch.setattr(fastest, "_timing_lock", lock_together)
    with ThreadPoolExecutor(2) as workers:
        assert list(workers.map(taken, [bundle, bundle])) == [("openvino", "int8")] * 2
    assert len(timed) == len(set(timed))


def test_a_cache_that_cannot_be_written_is_reported(with_bounds, tmp_path, caplog):
    (tmp_path / "user-cache").touch()
    assert taken(with_bounds(int8=0.004)) == ("openvino", "int8")
    assert "XDG_CACHE_HOME" in caplog.text


def test_a_gpu_is_not_timed_and_a_broken_one_still_warns(with_bounds, stand_in_gpu, timed, caplog):
    bundle = with_bounds(int8=0.004)
    stand_in_gpu.faults = {"no fp32 kernel"}
    assert taken(bundle) == ("openvino", "int8")
    assert "Not using the tensorrt backend" in caplog.text
    timed.clear()
    stand_in_gpu.faults = set()
    assert taken(bundle) == ("tensorrt", "fp32")
    assert timed == []
