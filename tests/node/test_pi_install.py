"""The manual's install without a network, on an emulated Pi 4 in a network namespace that has only loopback.

The node has a bare Python of Raspberry Pi OS's version: no pip, no ensurepip, no clone and no arm64 libGL.
"""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from pstn.runtime import read_visits
from tests.helpers import REAL_DATA, call, needs_real_data, records
from tests.installing import copy_of_the_clone, manuals_install, manuals_line
from tests.node.arm64 import conda, emulate
from tests.runtime.rpicam import install_stand_in
from tests.runtime.scenes import as_jpeg, scene

pytestmark = pytest.mark.node

CORTEX_A72 = """Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3
"""


def root_of_a_pi_4(root):
    """Add a Pi's /proc/cpuinfo to the arm64 libraries. qemu 7 shows the x86's, on which ONNX Runtime crashes."""
    (root / "proc").mkdir(parents=True)
    (root / "proc" / "cpuinfo").write_text("".join(f"processor\t: {n}\n{CORTEX_A72}\n" for n in range(os.cpu_count())))
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    return root


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    for program in ("qemu-aarch64-static", "micromamba", "unshare"):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    clone = copy_of_the_clone(tmp_path_factory.mktemp("clone"))
    environment = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": ""}
    subprocess.run(manuals_install("gather pi"), shell=True, cwd=clone, env=environment, check=True)
    moved = shutil.move(clone / "kit", tmp_path_factory.mktemp("stick"))
    shutil.rmtree(clone)
    return moved


@pytest.fixture(scope="module", params=["3.11", "3.13"], ids=["bookworm", "trixie"])
def python(request):
    return request.param


@pytest.fixture(scope="module")
def home(kit, python, tmp_path_factory):
    home = tmp_path_factory.mktemp(f"home-{python}")
    (home / "kit").symlink_to(kit)
    return home


@pytest.fixture(scope="module")
def pi(home, python, tmp_path_factory):
    """Runs a shell line on the node, with these words after it, once the manual's line has installed pstn."""
    system = tmp_path_factory.mktemp("system") / "usr"
    conda(system, "linux-aarch64", f"python={python}")
    for folder in ("site-packages", "ensurepip"):
        shutil.rmtree(system / "lib" / f"python{python}" / folder)
    emulate(system / "bin" / f"python{python}", "cortex-a72", root_of_a_pi_4(system.with_name("root")))
    (home / "bin").mkdir()
    (home / "bin" / "python3").symlink_to(system / "bin" / f"python{python}")
    (home / "bin" / "qemu-aarch64-static").symlink_to(shutil.which("qemu-aarch64-static"))
    environment = {"HOME": str(home), "PATH": f"{home}/pstn/bin:{home}/bin:/usr/bin:/bin"}
    environment |= {"PIP_CONFIG_FILE": os.devnull, "PIP_COMPILE": "false"}

    def run(line, *words):
        command = ["unshare", "--map-root-user", "--net", "sh", "-c", f"{line} {shlex.join(map(str, words))}"]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=1800)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done

    assert run("python3 -c 'import socket; print(socket.if_nameindex())'").stdout.strip() == "[(1, 'lo')]"
    assert "Installed" in run(manuals_line("sh kit/install.sh pi")).stdout
    return run


@needs_real_data
def test_it_names_a_real_card_and_counts_as_this_machine_does(pi, equivariant_bundle, tmp_path):
    (card := tmp_path / "card").mkdir()
    for frame in sorted((REAL_DATA / "frames" / "denmark-2s").glob("*.jpg"))[:3]:
        shutil.copy(frame, card)
    flags = (card, "--model", equivariant_bundle, "--timezone", "UTC", "--threads", 1, "--db")
    pi("pstn-infer", *flags, tmp_path / "pi.sqlite")
    call("pstn-infer", *flags, tmp_path / "here.sqlite")
    there, here = (read_visits(tmp_path / name) for name in ("pi.sqlite", "here.sqlite"))
    print([visit.taxon for visit in there], [visit.taxon for visit in here])
    # A toy model's close calls may fall either way.
    assert len(there) == len(here)
    assert any(visit.taxon for visit in there)


def test_it_names_the_moth_before_a_camera_module(pi, home, equivariant_bundle):
    install_stand_in(home / "bin", as_jpeg(scene(("narrow_red", 320, 240, 0))))
    flags = ("--model", equivariant_bundle, "--backend", "openvino", "--max-frames", 1, "--format", "jsonl")
    [record] = records(pi("pstn-infer --camera rpicam-vid --timezone UTC --threads 1", *flags).stdout)
    assert [found["label"] for found in record["detections"]] == ["narrow_red"]
