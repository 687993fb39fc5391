"""Checks that load native libraries. Each runs in a process of its own, since a broken library may crash."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict

from pstn.runtime.doctor.finding import Finding
from pstn.runtime.errors import NotInstalledError, PstnError

_TIMEOUT_SECONDS = 60
_BYTES_PER_MB = 1 << 20
_NUMPY_REMEDY = "On JetPack 6, run `pip install 'numpy<2'`. Elsewhere, reinstall opencv-python."


def _probe_opencv() -> Iterator[Finding]:
    import numpy as np

    try:
        import cv2
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cv2":
            text = "Not installed. Run ./install.sh, which on a Jetson uses JetPack's own."
        elif "libGL" in str(error) or "libgthread" in str(error):
            text = f"Does not load ({error}). Run `apt install libgl1 libglib2.0-0`."
        else:
            text = f"Does not load beside numpy {np.__version__} ({error}). {_NUMPY_REMEDY}"
        yield Finding("OpenCV", "fault", text)
        return
    from pstn.runtime.sources.capture import has_gstreamer

    cv2.resize(np.zeros((4, 4, 3), np.uint8), (2, 2))  # An OpenCV that was built for another numpy may crash here.
    yield Finding("OpenCV", "ok", f"{cv2.__version__}, with numpy {np.__version__}")
    if has_gstreamer():
        yield Finding("GStreamer", "ok", "OpenCV has it")
    else:
        yield Finding("GStreamer", "note", "OpenCV lacks it. A CSI camera needs JetPack's OpenCV or python3-opencv.")


def _probe_tensorrt() -> Iterator[Finding]:
    from pstn.runtime.backends.trt.gpu import Gpu
    from pstn.runtime.backends.trt.library import load_tensorrt, start

    trt = load_tensorrt()
    with Gpu().current():
        start(trt, trt.Runtime)
    yield Finding("TensorRT", "ok", trt.__version__)


def _probe_pycuda() -> Iterator[Finding]:
    from pstn.runtime.backends.trt.gpu import Gpu

    gpu = Gpu()
    with gpu.current():
        free, total = gpu.cuda.mem_get_info()
    yield Finding("pycuda", "ok", f"driver for CUDA {gpu.cuda.get_driver_version() // 1000}")
    major, minor = gpu.capability
    memory = f"{free // _BYTES_PER_MB} of {total // _BYTES_PER_MB} MB free"
    yield Finding("GPU", "ok", f"{gpu.name}, SM {major}.{minor}, {gpu.multiprocessors} SMs, {memory}")


def _probe_onnx_runtime(backend: str) -> Iterator[Finding]:
    from pstn.runtime.backends.onnx_runtime import load_onnx_runtime, try_provider

    library = load_onnx_runtime(backend)
    try_provider(backend)
    yield Finding(f"ONNX Runtime {backend}", "ok", library.__version__)


def _probe_openvino() -> Iterator[Finding]:
    from pstn.runtime.backends.open_vino import load_openvino

    yield Finding("OpenVINO", "ok", load_openvino().Core().get_property("CPU", "FULL_DEVICE_NAME"))


PROBES: dict[str, Callable[[], Iterator[Finding]]] = {
    "OpenCV": _probe_opencv,
    "TensorRT": _probe_tensorrt,
    "pycuda": _probe_pycuda,
    "ONNX Runtime cpu": lambda: _probe_onnx_runtime("cpu"),
    "ONNX Runtime cuda": lambda: _probe_onnx_runtime("cuda"),
    "OpenVINO": _probe_openvino,
}


def run_probe(subject: str) -> list[Finding]:
    """Run one of `PROBES` in a child process, and return its findings. A crash or a hang is a fault."""
    command = [sys.executable, "-m", __name__, subject]
    try:
        child = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return [Finding(subject, "fault", f"No answer within {_TIMEOUT_SECONDS} s. Restart the node.")]
    if child.returncode:
        last_error_line = child.stderr.strip().rpartition("\n")[2]
        cause = last_error_line or f"exit status {child.returncode}"
        remedy = _NUMPY_REMEDY if subject == "OpenCV" else "Reinstall it, and check that it suits this driver."
        return [Finding(subject, "fault", f"Crashes ({cause}). {remedy}")]
    last_line = child.stdout.splitlines()[-1]  # The library may have printed before it.
    return [Finding(**fields) for fields in json.loads(last_line)]


def _probe_in_this_process(subject: str) -> list[Finding]:
    try:
        return list(PROBES[subject]())
    except PstnError as error:
        # Elsewhere these messages send the user to the doctor.
        text = str(error).replace("Run pstn-doctor.", "Reinstall it.").replace(" with pstn-doctor", "")
        return [Finding(subject, "note" if isinstance(error, NotInstalledError) else "fault", text)]


if __name__ == "__main__":
    print(json.dumps([asdict(finding) for finding in _probe_in_this_process(sys.argv[1])]))
