import os

import pytest

from pstn.runtime.doctor.node import cameras
from pstn.runtime.doctor.probes import probe
from tests.helpers import STAND_IN_GPU, call


def test_a_sound_node_has_no_fault(bundle, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN_GPU))
    report = call("pstn-doctor", "--model", bundle).stdout
    assert all(text in report for text in ("Stand-in GPU, SM 8.7", "10.3.0", "tensorrt, ", "every hash matches"))


def test_clashing_packages_and_a_damaged_bundle_come_with_remedies(own_bundle, tmp_path, monkeypatch):
    (tmp_path / "opencv_python_headless-4.dist-info").mkdir()
    (tmp_path / "opencv_python_headless-4.dist-info" / "METADATA").write_text("Name: opencv_python_headless\n")
    monkeypatch.syspath_prepend(tmp_path)
    (own_bundle / "model.fp16.onnx").write_bytes(b"half")
    report = call("pstn-doctor", "--model", own_bundle, status=1).stdout
    assert "pip uninstall opencv-python opencv-python-headless" in report
    assert "model.fp16.onnx is damaged" in report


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
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    [finding] = probe(subject)
    assert finding.status == "fault"
    assert remedy in finding.text


def test_a_tensorrt_that_the_driver_cannot_run_is_a_fault(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("from stand_in_device import gpu; gpu.faults = {'old driver'}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(STAND_IN_GPU)]))
    [finding] = probe("TensorRT")
    assert (finding.status, "tensorrt-cu12" in finding.text) == ("fault", True)


def test_a_camera_without_permission_is_a_fault(tmp_path, monkeypatch):
    (tmp_path / "video0").touch()
    monkeypatch.setattr(os, "access", lambda *_: False)
    [finding] = cameras(tmp_path)
    assert (finding.status, "usermod -aG video" in finding.text) == ("fault", True)
