"""Runs the video and camera tests on each OpenCV that pstn claims, in small environments without torch.

Usage: make test-opencv, or in the main environment: python -m tests.opencv_versions [VERSION]...

The environments are kept in build/opencv. `system` is Debian's python3-opencv, which has GStreamer as JetPack's does.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Wheels before 4.10.0.84 were built against numpy 1.
REQUIREMENTS = {
    "4.6": ["opencv-python==4.6.0.66", "numpy<2"],
    "4.8": ["opencv-python==4.8.0.76", "numpy<2", "av==17.1.0"],  # The PyAV that JetPack 6's Python gets.
    "4.11": ["opencv-python==4.11.0.86"],
    "newest": ["opencv-python"],
    "system": ["numpy<2"],
}
_OPENCV_TESTS = ["tests/runtime/test_video.py", "tests/runtime/test_v4l2.py"]
# Streams are read by PyAV, whatever the OpenCV, so only the environment with the oldest PyAV repeats their tests.
_STREAM_TESTS = ["tests/runtime/test_camera.py"]
TESTS = {
    "4.6": _OPENCV_TESTS,
    "4.8": _OPENCV_TESTS + _STREAM_TESTS,
    "4.11": _OPENCV_TESTS,
    "newest": _OPENCV_TESTS,
    "system": ["-p", "tests.no_skips", "tests/runtime/test_gstreamer.py"],
}
_RUNS_AT_ONCE = 2
_VERSIONS = "import cv2, numpy; print('OpenCV', cv2.__version__, 'with numpy', numpy.__version__)"


def environment(version):
    """Make or update the environment of one version, and return its folder."""
    folder = ROOT / "build" / "opencv" / version
    wanted = [*REQUIREMENTS[version], "onnxruntime", "pytest"]
    stamp, description = folder / "installed", f"{wanted}\n{(ROOT / 'pyproject.toml').read_text()}"
    if not stamp.exists() or stamp.read_text() != description:
        system = version == "system"
        python, options = ("/usr/bin/python3", ["--system-site-packages"]) if system else (sys.executable, [])
        _run(python, "-m", "venv", "--clear", "--without-pip", *options, folder)
        _install(folder, "--editable", ROOT, *wanted)
        stamp.write_text(description)
    elif version == "newest":
        _install(folder, "--upgrade", *REQUIREMENTS[version])
    return folder


def main(versions):
    if unknown := set(versions) - set(REQUIREMENTS):
        return f"No such version: {', '.join(unknown)}. Choose from {', '.join(REQUIREMENTS)}."
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
        os.environ.setdefault("PSTN_TEST_MODELS", scratch)
        training = pool.submit(_make_models)
        # One at a time, since each install writes pstn's metadata into this folder.
        folders = {version: environment(version) for version in versions}
        training.result()
        runs = {version: pool.submit(_passes, version, folder) for version, folder in folders.items()}
        failed = [version for version, run in runs.items() if not run.result()]
    return f"Tests failed on OpenCV {', '.join(failed)}." if failed else None


def _make_models():
    """Set the tests up without running them, which makes their models. Only the main environment can train."""
    tests = _OPENCV_TESTS + _STREAM_TESTS
    _run(sys.executable, "-m", "pytest", "-qq", "--setup-only", *tests, stdout=subprocess.DEVNULL)


def _passes(version, folder):
    """Run one version's tests, and print their output in one piece."""
    python = folder / "bin" / "python"
    found = subprocess.check_output([python, "-c", _VERSIONS], text=True).strip()
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS[version]]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"{version}: {found}\n{done.stdout}", flush=True)
    return done.returncode == 0


def _install(folder, *arguments):
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", folder / "bin" / "python"]
    _run(*pip, "install", "--quiet", "--no-compile", *arguments)


def _run(*command, **options):
    subprocess.run(command, cwd=ROOT, check=True, **options)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(REQUIREMENTS)))
