"""The TensorRT backend's own logic, on the stand-in for a GPU."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pstn.export import bundling
from pstn.runtime import Classifier, PstnError
from pstn.runtime.backends.selection import open_backend
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.settings import Capacity
from tests.helpers import STAND_IN_GPU, call, finish, start

pytestmark = pytest.mark.usefixtures("stand_in_gpu")


def engines(folder):
    return sorted(folder.rglob("*.engine"))


def provision(bundle, *flags, status=0):
    return call("pstn-infer", "--model", bundle, "--build-engine", *flags, status=status)


def built(gpu):
    return [precision for precision, _, _ in gpu.builds]


def test_first_use_builds_an_fp16_engine_and_later_use_finds_it(equivariant_bundle, photos, tmp_path, stand_in_gpu):
    own_bundle = shutil.copytree(equivariant_bundle, tmp_path / "own.pstn")
    for _ in range(2):
        result = call("pstn-infer", "--model", own_bundle, "--crops", photos / "narrow_red" / "0.png")
        assert "Backend: tensorrt (Stand-in GPU, TensorRT 10.3.0), precision: fp16" in result.stderr
        assert ": narrow_red" in result.stdout
    assert stand_in_gpu.builds == [("fp16", 4, 1 << 30)]
    assert len(engines(own_bundle)) == 1


def test_export_builds_the_engine_into_the_bundle(checkpoint, own_bundle, monkeypatch):
    monkeypatch.setattr(bundling, "export_bundle", lambda *_: None)
    call("pstn-export", "--checkpoint", checkpoint, "--out", own_bundle, "--trt")
    assert [path.name[:4] for path in engines(own_bundle)] == ["fp16"]


def test_any_batch_runs_from_any_thread_without_allocating_or_aliasing(own_bundle, stand_in_gpu):
    bundle = Bundle.open(own_bundle)
    reference, backend = bundle.reference(), open_backend(bundle, "tensorrt", "fp32", Capacity(max_batch=3))
    allocations = stand_in_gpu.allocations
    with ThreadPoolExecutor(1) as worker:
        results = {count: worker.submit(backend.run, reference.images[-count:]).result() for count in (1, 3, 8, 2)}
        worker.submit(backend.close).result()
    assert stand_in_gpu.allocations == allocations
    for count, outputs in results.items():
        np.testing.assert_allclose(outputs["probabilities"], reference.outputs["probabilities"][-count:], atol=1e-4)


def test_each_profile_gpu_and_version_has_its_own_engine(own_bundle, stand_in_gpu, monkeypatch):
    provision(own_bundle)
    provision(own_bundle, "--max-batch", 20, "--workspace", 64)
    stand_in_gpu.name = "Another/GPU"
    provision(own_bundle)
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "11.4.0.106")
    provision(own_bundle)
    assert len(engines(own_bundle)) == 4
    assert stand_in_gpu.builds[1] == ("fp16", 20, 64 << 20)
    assert stand_in_gpu.timings_given == [b"", b"timings", b"", b""]


def test_orins_of_one_name_have_their_own_engines_and_timings(own_bundle, stand_in_gpu):
    stand_in_gpu.name = "Orin"
    nano_4gb, nano_8gb, agx = (4, 3 << 30), (8, 7 << 30), (16, 61 << 30)
    for stand_in_gpu.multiprocessors, stand_in_gpu.memory_bytes in [nano_4gb, nano_8gb, agx, (8, 15 << 30)] * 2:
        provision(own_bundle)
    assert len(engines(own_bundle)) == 4
    assert stand_in_gpu.timings_given == [b""] * 4


def test_a_failed_fp16_build_gives_way_to_fp32_loudly_and_is_tried_again_only_with_another_workspace(
    own_bundle, stand_in_gpu
):
    stand_in_gpu.faults = {"no fp16 kernel"}
    for flags in [(), (), ("--workspace", 2048)]:
        result = provision(own_bundle, *flags)
        assert "Warning: tensorrt in fp16 does not build here" in result.stderr
        assert "Could not find any implementation" in result.stderr
        assert result.stdout == "Ready: tensorrt in fp32\n"
    assert built(stand_in_gpu) == ["fp16", "fp32", "fp16"]
    assert "delete" in provision(own_bundle, "--precision", "fp16", status=1).stderr


def test_an_orin_that_is_short_of_memory_builds_again_with_less_and_keeps_that_engine(own_bundle, stand_in_gpu):
    stand_in_gpu.build_fits = lambda batch, workspace: batch == 1
    first = provision(own_bundle)
    assert first.stdout == "Ready: tensorrt in fp16\n"
    assert stand_in_gpu.builds == [("fp16", 4, 1024 << 20), ("fp16", 2, 512 << 20), ("fp16", 1, 256 << 20)]
    assert first.stderr.count("TensorRT: ") == 2  # One warning for each build, of the six that it logged.
    [engine] = engines(own_bundle)
    assert f"for a batch of 1. To build it for 4, delete {engine}" in provision(own_bundle).stderr
    with Classifier(own_bundle) as classifier:
        assert len(classifier.classify([np.zeros((8, 8, 3), np.uint8)] * 5)) == 5
    assert len(stand_in_gpu.builds) == 3


@pytest.mark.parametrize(
    ("faults", "builds"),
    [((), 3), (["out of memory in build"], 3), (["host out of memory in build"], 3), (["needs a large workspace"], 2)],
)
def test_a_lack_of_memory_is_not_remembered_and_fp32_is_not_tried(own_bundle, stand_in_gpu, faults, builds):
    stand_in_gpu.faults = set(faults)
    stand_in_gpu.build_fits = lambda batch, workspace: "needs a large workspace" in faults and batch < 4
    log = provision(own_bundle, status=1).stderr
    assert "The GPU is short of memory to build" in log
    assert "Raise --workspace" not in log
    assert built(stand_in_gpu) == ["fp16"] * builds
    stand_in_gpu.faults, stand_in_gpu.build_fits = set(), None
    assert provision(own_bundle).stdout == "Ready: tensorrt in fp16\n"


def test_a_cpu_that_was_fastest_while_the_gpu_lacked_memory_is_not_remembered(own_bundle, stand_in_gpu, caplog):
    stand_in_gpu.faults = {"out of memory in build"}
    with Classifier(own_bundle, precision="fastest") as classifier:
        assert classifier.backend != "tensorrt"
    assert "That is not remembered" in caplog.text
    stand_in_gpu.faults = set()
    Classifier(own_bundle, precision="fastest").close()
    assert any(own_bundle.glob("engines/*.engine"))


def test_an_earlier_builds_warning_of_memory_is_not_blamed_for_a_later_failure(own_bundle, stand_in_gpu):
    stand_in_gpu.faults = {"a tactic is skipped"}
    provision(own_bundle, "--precision", "fp32")
    stand_in_gpu.faults = {"no fp16 kernel"}
    assert "fp16 does not build here" in provision(own_bundle).stderr
    assert built(stand_in_gpu) == ["fp32", "fp16"]


def test_auto_says_why_it_takes_the_cpu_when_no_engine_builds(own_bundle, stand_in_gpu, caplog):
    stand_in_gpu.faults = {"no fp16 kernel", "no fp32 kernel"}
    with Classifier(own_bundle) as classifier:
        assert (classifier.backend, classifier.precision) == ("cpu", "fp32")
    assert "Not using the tensorrt backend: TensorRT could not build" in caplog.text


def test_the_engine_of_another_model_is_not_used(own_bundle, equivariant_bundle, stand_in_gpu, tmp_path):
    provision(own_bundle)
    other = shutil.copytree(equivariant_bundle, tmp_path / "other.pstn")
    shutil.copytree(own_bundle / "engines", other / "engines")
    assert "Warning" not in provision(other).stderr
    assert len(stand_in_gpu.builds) == 2


def test_a_wrong_fp16_engine_gives_way_to_fp32_loudly_and_is_not_built_again(own_bundle, stand_in_gpu):
    stand_in_gpu.faults = {"wrong fp16"}
    for _ in range(2):
        result = provision(own_bundle)
        assert "fp16 GIVES WRONG ANSWERS" in result.stderr
        assert result.stdout == "Ready: tensorrt in fp32\n"
    assert built(stand_in_gpu) == ["fp16", "fp32"]
    assert [path.name[:4] for path in engines(own_bundle)] == ["fp32"]


def test_fp16_by_name_is_refused_rather_than_replaced(own_bundle, stand_in_gpu):
    stand_in_gpu.faults = {"wrong fp16"}
    assert "Refusing tensorrt in fp16" in provision(own_bundle, "--precision", "fp16", status=1).stderr
    assert built(stand_in_gpu) == ["fp16"]


@pytest.mark.parametrize("faults", [{"wrong fp16", "wrong fp32"}, {"overflow"}])
def test_nothing_answers_when_both_precisions_are_wrong(own_bundle, photos, stand_in_gpu, faults):
    stand_in_gpu.faults = faults
    result = call("pstn-infer", "--model", own_bundle, "--crops", photos, status=1)
    assert "Refusing tensorrt in fp32" in result.stderr
    assert (result.stdout, engines(own_bundle)) == ("", [])


def test_a_truncated_engine_and_a_damaged_timing_cache_are_rebuilt(own_bundle, stand_in_gpu):
    provision(own_bundle)
    [engine], [timings] = engines(own_bundle), own_bundle.rglob("*.timings")
    whole = engine.read_bytes()
    engine.write_bytes(whole[:1000])
    timings.write_bytes(b"tim")
    assert "is damaged" in provision(own_bundle).stderr
    assert (engine.read_bytes(), timings.read_bytes()) == (whole, b"timings")


def test_an_engine_from_another_gpu_of_the_same_name_is_rebuilt(own_bundle, stand_in_gpu):
    provision(own_bundle)
    stand_in_gpu.chip = "second"
    assert "incompatible device" in provision(own_bundle).stderr
    provision(own_bundle)
    assert (len(stand_in_gpu.builds), len(engines(own_bundle))) == (2, 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("out of memory", "is out of memory. Lower --max-batch"),
        ("out of memory in build", "OutOfMemory. Stop other programs"),
        ("unknown op", "no importer for op Novel"),
        ("no driver", "No NVIDIA GPU with a working driver"),
        ("old driver", "error: 35). Update the driver"),
        ("launch fails", "failed to run"),
    ],
)
def test_a_fault_ends_in_its_message(own_bundle, stand_in_gpu, fault, message):
    stand_in_gpu.faults = {fault}
    assert message in provision(own_bundle, status=1).stderr


def test_auto_says_why_it_takes_the_cpu(own_bundle, stand_in_gpu, caplog):
    stand_in_gpu.faults = {"no driver"}
    with Classifier(own_bundle) as classifier:
        assert (classifier.backend, classifier.precision) == ("cpu", "fp32")
    assert "Not using the tensorrt backend: No NVIDIA GPU" in caplog.text


@pytest.mark.parametrize("version", ["8.6.2", "10.0.1", "12.0.0"])
def test_an_unsupported_version_is_refused_by_name(own_bundle, monkeypatch, version):
    monkeypatch.setattr("tensorrt.__version__", version)
    assert f"TensorRT {version} is not supported" in provision(own_bundle, status=1).stderr


def test_non_finite_output_during_a_run_is_an_error(own_bundle, stand_in_gpu):
    with Classifier(own_bundle) as classifier:
        stand_in_gpu.faults = {"overflow"}
        with pytest.raises(PstnError, match="non-finite probabilities"):
            classifier.classify([np.zeros((8, 8, 3), np.uint8)])


def test_a_read_only_bundle_uses_the_users_cache(own_bundle, stand_in_gpu, tmp_path, monkeypatch):
    # Permission bits do not bind root, whom CI may run as.
    monkeypatch.setattr(os, "access", lambda path, _: own_bundle not in path.parents)
    provision(own_bundle)
    provision(own_bundle)
    assert (len(engines(tmp_path / "user-cache")), engines(own_bundle), len(stand_in_gpu.builds)) == (
        1,
        [],
        1,
    )


def test_sigterm_ends_a_build(own_bundle, stand_in_gpu):
    stand_in_gpu.during_build = lambda: signal.raise_signal(signal.SIGTERM)
    assert "Stopped" in provision(own_bundle, status=143).stderr
    assert not engines(own_bundle)


def start_build(bundle, during_build):
    program = (
        f"import os, sys; from stand_in_device import gpu; gpu.during_build = lambda: {during_build}; "
        "from pstn.runtime.commands.infer import main; main()"
    )
    line = [sys.executable, "-c", program, "--model", bundle, "--build-engine"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(line, env=os.environ | {"PYTHONPATH": str(STAND_IN_GPU)}, text=True, **pipes)


def test_a_kill_during_a_build_spoils_nothing(own_bundle):
    finish(start_build(own_bundle, "os.kill(os.getpid(), 9)"), -9)
    assert not engines(own_bundle)
    assert provision(own_bundle).stdout == "Ready: tensorrt in fp16\n"


def test_two_processes_build_once(own_bundle):
    first = start_build(own_bundle, "sys.stdin.read()")
    assert "Building the fp16 engine" in first.stderr.readline()
    second = start("pstn-infer", "--model", own_bundle, "--build-engine", env={"PYTHONPATH": str(STAND_IN_GPU)})
    assert "Waiting" in second.stderr.readline()
    finish(first)
    assert "Building" not in finish(second)[1]
    assert len(engines(own_bundle)) == 1


def test_a_classifier_that_is_never_closed_is_released_with_its_last_reference(own_bundle, stand_in_gpu):
    classifier = Classifier(own_bundle)
    assert not stand_in_gpu.is_clean()
    del classifier
    assert stand_in_gpu.is_clean()


def test_the_stand_in_is_strict(own_bundle, stand_in_gpu):
    from pycuda import driver
    from stand_in_device import MisuseError

    with pytest.raises(MisuseError, match="no context"):
        driver.mem_alloc(4)
    context = driver.Device(0).retain_primary_context()
    context.push()
    stream, device, host = driver.Stream(), driver.mem_alloc(4), driver.pagelocked_empty((2,), np.float32)
    host[:] = 1
    driver.memcpy_dtoh_async(host, device, stream)
    assert np.isnan(host).all()
    with pytest.raises(MisuseError, match="beyond the allocation"):
        stream.synchronize()
    device.free()
    driver.memcpy_htod_async(device, host[:1], stream)
    with pytest.raises(MisuseError, match="freed"):
        stream.synchronize()
    host.base.free()
    context.pop()


def test_tensorrt_without_pycuda_is_warned_of(own_bundle, stand_in_gpu, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    with Classifier(own_bundle) as classifier:
        assert classifier.backend == "cpu"
    assert "Not using the tensorrt backend: pycuda is not installed" in caplog.text
