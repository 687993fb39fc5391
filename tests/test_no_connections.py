"""Nothing leaves the node: no command opens a network socket that the user did not ask for."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.helpers import ROOT
from tests.runtime.scenes import LoopbackCamera, scene
from tests.train.gbif_downloads import PhotoServer, record, write_download

STORED = ROOT / "tests" / "format_1"
# ONNX Runtime reports nothing where it sees these or a CI service's variables, so none is passed on.
_PASSED_ON = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "OMP_NUM_THREADS")
PLAIN = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
WATCH_IMPORT = """import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print("reporting is", "off" if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else "on", flush=True)
        os._exit(0)
sys.addaudithook(watch)
"""


@pytest.fixture
def network_calls(tmp_path):
    """Runs a command under strace, which also sees native libraries, their threads and child processes."""
    if not shutil.which("strace"):
        pytest.skip("needs the Debian package strace")

    def run(program, *arguments):
        trace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=%network", "--output", tmp_path / "calls"]
        command = [*trace, Path(sys.executable).with_name(program), *arguments]
        done = subprocess.run(command, env=PLAIN | {"HOME": str(tmp_path)}, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr
        return re.findall(".*AF_INET.*", (tmp_path / "calls").read_text())

    return run


def test_the_check_sees_a_connection_from_a_thread(network_calls):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        program = (
            f"import socket, threading; threading.Thread(target=socket.create_connection, args=[{address}]).start()"
        )
        assert f"htons({address[1]})" in "".join(network_calls("python", "-c", program))


@pytest.mark.parametrize("backend", ["cpu", "openvino"])
def test_a_night_and_its_report_open_none(network_calls, tmp_path, backend):
    flags = ("--model", STORED / "equivariant.pstn", "--backend", backend, "--timezone", "UTC", "--db", "night.sqlite")
    assert network_calls("pstn-infer", *flags, STORED / "frames") == []
    assert network_calls("pstn-report", "night.sqlite", "--format", "html", "--out", "night.html") == []
    # Reports that wait for a network would be queued here.
    assert [path for path in tmp_path.rglob("*") if re.search("microsoft|onnxruntime|intel", path.name.lower())] == []


def test_a_run_on_a_network_camera_reaches_only_that_camera(network_calls):
    flags = ("--model", STORED / "equivariant.pstn", "--timezone", "UTC", "--db", "night.sqlite", "--max-frames", "3")
    with LoopbackCamera(scene(("narrow_red", 320, 240, 0))) as camera:
        calls = "\n".join(network_calls("pstn-infer", *flags, "--camera", camera.url))
    addresses = set(re.findall(r'htons\((\d+)\).*?"([^"]+)"', calls))
    assert addresses == {(str(urlsplit(camera.url).port), "127.0.0.1")}


def test_fetching_photos_reaches_only_the_server_that_the_links_name(network_calls, tmp_path):
    with PhotoServer() as server:
        download = write_download(tmp_path / "download.zip", [record(server.link("a"))])
        calls = "\n".join(network_calls("pstn-photos", download, "--out", "moths", *map(str, server.flags)))
    addresses = set(re.findall(r'connect.*htons\((\d+)\).*?"([^"]+)"', calls))
    assert addresses == {(str(server.server_port), "127.0.0.1")}


def test_an_export_opens_none(network_calls):
    flags = ("--checkpoint", STORED / "equivariant.pt", "--out", "ours.pstn", "--precision", "fp32")
    assert network_calls("pstn-export", *flags) == []


@pytest.mark.parametrize(
    ("program", "state"),
    [
        ("from pstn.runtime import Classifier; Classifier('equivariant.pstn', 'cpu')", "off"),
        ("from pstn.runtime.doctor.probes import PROBES; list(PROBES['ONNX Runtime cpu']())", "off"),
        ("import pstn.export; import onnxruntime", "off"),
        ("import onnxruntime", "on"),
    ],
)
def test_onnx_runtimes_reporting_is_off_before_it_loads(program, state):
    """A short run may end before a report is due. The process stops at the import, so the last case sends nothing."""
    output = subprocess.check_output([sys.executable, "-c", WATCH_IMPORT + program], env=PLAIN, cwd=STORED, text=True)
    assert output == f"reporting is {state}\n"


def test_the_hubs_client_is_told_not_to_report():
    program = "import pstn.train.model.weights; from huggingface_hub.utils import build_hf_headers as h; print(h())"
    surroundings = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    headers = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=surroundings).stdout
    assert "user-agent" in headers
    assert "torch/" not in headers
