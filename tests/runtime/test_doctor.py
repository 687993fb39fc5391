import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from pstn.runtime.doctor import node
from pstn.runtime.doctor.cameras import cameras
from pstn.runtime.doctor.probes import run_probe
from pstn.runtime.doctor.pycuda_build import check_pycuda_build
from tests.helpers import ROOT, STAND_IN_GPU, call


def test_a_sound_node_has_no_fault(bundle, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN_GPU), prepend=os.pathsep)
    report = call("pstn-doctor", "--model", bundle).stdout
    assert all(text in report for text in ("Stand-in GPU, SM 8.7", "10.3.0", "tensorrt, ", "every hash matches"))


def test_clashing_packages_and_a_damaged_bundle_come_with_remedies(own_bundle, tmp_path, monkeypatch):
    (tmp_path / "opencv_python_headless-4.dist-info").mkdir()
    (tmp_path / "opencv_python_headless-4.dist-info" / "METADATA").write_text("Name: opencv_python_headless\n")
    monkeypatch.syspath_prepend(tmp_path)
    (own_bundle / "model.fp16.onnx").write_bytes(b"half")
    monkeypatch.setattr(node, "PROBES", {})  # Each is a process of its own, and the test above has run them.
    report = json.loads(call("pstn-doctor", "--model", own_bundle, "--json", status=1).stdout)
    faults = {finding["subject"]: finding["text"] for finding in report["findings"] if finding["status"] == "fault"}
    assert report["ok"] is False
    assert "pip uninstall opencv-python opencv-python-headless" in faults["Packages"]
    assert "model.fp16.onnx is damaged" in faults["Bundle"]


@pytest.mark.parametrize(
    ("subject", "module", "source", "remedy"),
    [
        ("OpenCV", "cv2", "raise ImportError('numpy.core.multiarray failed to import')", "numpy<2"),
        ("OpenCV", "cv2", "raise ImportError('libGL.so.1: cannot open')", "apt install libgl1"),
        ("TensorRT", "tensorrt", "__version__ = '8.6.2'", "JetPack 6.1"),
        ("TensorRT", "tensorrt", "import os; os._exit(139)", "Crashes (exit status 139). Reinstall"),
    ],
)
def test_a_broken_library_is_a_fault(tmp_path, monkeypatch, subject, module, source, remedy):
    (tmp_path / f"{module}.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    [finding] = run_probe(subject)
    assert finding.status == "fault"
    assert remedy in finding.text


def test_a_tensorrt_that_the_driver_cannot_run_is_a_fault(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("from stand_in_device import gpu; gpu.faults = {'old driver'}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(STAND_IN_GPU)]), prepend=os.pathsep)
    [finding] = run_probe("TensorRT")
    assert (finding.status, "tensorrt-cu12" in finding.text) == ("fault", True)


@pytest.fixture
def stand_in_toolkit(tmp_path, monkeypatch):
    """Empty files in the places where a CUDA toolkit has those that pycuda's build needs."""
    if not shutil.which("g++") or Path("/usr/include/cuda.h").exists():
        pytest.skip("needs g++, and no CUDA toolkit in the system's own folders")
    for name in ("bin/nvcc", "include/cuda.h", "include/cudaProfiler.h", "include/curand.h"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    (tmp_path / "lib64" / "stubs").mkdir(parents=True)
    for name in ("lib64/stubs/libcuda.so", "lib64/libcurand.so"):
        subprocess.run(["g++", "-shared", "-x", "c++", os.devnull, "-o", tmp_path / name], check=True)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for name in ("CXX", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def test_what_pycudas_build_lacks_is_named(stand_in_toolkit, monkeypatch):
    assert check_pycuda_build(needed=True).status == "ok"
    (stand_in_toolkit / "include" / "curand.h").unlink()
    (stand_in_toolkit / "lib64" / "libcurand.so").unlink()
    finding = check_pycuda_build(needed=True)
    assert finding.status == "fault"
    assert finding.text.startswith("It lacks curand.h, libcurand.so. Install the CUDA toolkit")
    monkeypatch.setenv("PATH", str(stand_in_toolkit / "bin"))
    assert check_pycuda_build(needed=False).text == "It lacks g++. Run `sudo apt install build-essential`."
    (stand_in_toolkit / "bin" / "nvcc").unlink()
    assert "nvcc on PATH" in check_pycuda_build(needed=False).text


def test_the_doctor_checks_pycudas_build_and_two_cudnns_and_a_bundle_without_a_checksum(tmp_path, monkeypatch):
    for name in ("nvidia_cudnn_cu12", "nvidia_cudnn_cu13"):
        (tmp_path / f"{name}-9.dist-info").mkdir()
        (tmp_path / f"{name}-9.dist-info" / "METADATA").write_text(f"Name: {name}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(node, "PROBES", {})
    monkeypatch.setattr(node, "find_spec", lambda name: None if name == "pycuda" else name)
    found = {one.subject: one for one in node.examine_node(ROOT / "tests" / "format_1" / "equivariant.pstn")}
    assert [found[subject].status for subject in ("pycuda's build", "Packages", "Bundle")] == ["fault", "fault", "note"]
    assert "nvidia-cudnn-cu12 and nvidia-cudnn-cu13 overwrite each other" in found["Packages"].text
    assert "no checksum" in found["Bundle"].text


def test_a_camera_without_permission_is_a_fault(tmp_path, monkeypatch):
    (tmp_path / "video0").touch()
    monkeypatch.setattr(os, "access", lambda *_: False)
    [finding] = cameras(tmp_path)
    assert (finding.status, "usermod -aG video" in finding.text) == ("fault", True)
