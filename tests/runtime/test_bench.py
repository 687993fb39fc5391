"""What pstn-bench reports, and not how fast anything is."""

import json

import pytest

from pstn.runtime.bench.profile import stage_shares
from tests.helpers import call


def test_each_working_backend_and_precision_is_timed_and_the_others_say_why(calibrated_bundle):
    summary = json.loads(call("pstn-bench", calibrated_bundle, "--repeats", 3, "--json").stdout)
    results = {(found["backend"], found["precision"]): found for found in summary["results"]}
    assert results.keys() >= {("cpu", "fp32"), ("cpu", "int8"), ("openvino", "fp32")}
    assert len(results) + len(summary["skipped"]) == 4 * 2 + 1  # OpenVINO has bf16 too.
    assert all(summary["skipped"].values())
    assert [path for path, found in results.items() if found["is_default"]] == [("cpu", "fp32")]
    found = results["cpu", "fp32"]
    assert 0 < found["latency_ms"]["median"] <= found["latency_ms"]["p95"]
    assert list(found["insects_per_second"]) == ["1", "2", "4"]
    assert min(found["start_up_seconds"], found["peak_memory_mb"]) > 0
    stages = found["stages_ms"]
    assert stages["localizer"] + stages["sampling"] + stages["backbone"] == pytest.approx(stages["model"])


def test_a_checkpoint_is_timed_in_pytorch(equivariant_checkpoint):
    assert call("pstn-bench", equivariant_checkpoint, "--repeats", 2).stdout.startswith("pytorch in fp32\n")


def test_the_last_sampling_divides_the_stages():
    ops = [("Conv", 1), ("GridSample", 1), ("Conv", 1), ("GridSample", 2), ("MatMul", 5)]
    assert stage_shares(ops) == pytest.approx({"localizer": 0.3, "sampling": 0.2, "backbone": 0.5})


def test_a_damaged_bundle_is_an_error(own_bundle):
    (own_bundle / "model.onnx").write_bytes(b"half")
    assert "model.onnx is damaged" in call("pstn-bench", own_bundle, status=1).stderr
