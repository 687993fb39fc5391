"""A real Ray cluster of two nodes, for a network namespace that has only loopback.

python -m tests.runtime.ray_cluster COMMAND...    runs it with --ray, and kills one node in the middle of a task
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ALONE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
"""Ray listens on every interface and asks cloud addresses where it runs. In here it finds neither."""
ADDRESS = "127.0.0.1:6379"
_SETTINGS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "disabled", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
_SETTINGS |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_failure_threshold": "5"}


def skip_unless_alone():
    if not shutil.which("ip") or subprocess.run([*ALONE, "true"], capture_output=True).returncode:
        pytest.skip("Ray needs a network namespace of its own, from unshare and the Debian package iproute2")


def _start(cpus, gpus):
    """Ray takes the number of GPUs on trust."""
    start = [Path(sys.executable).with_name("ray"), "start", "--node-ip-address", "127.0.0.1", "--disable-usage-stats"]
    return [*start, "--num-cpus", str(cpus), "--num-gpus", str(gpus), "--object-store-memory", str(200 << 20)]


@contextmanager
def head(cpus):
    assert (os.getpid(), len(Path("/proc/net/route").read_text().splitlines())) <= (1, 1), "Run this within ALONE."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ.update(_SETTINGS)
    start = _start(cpus, gpus=0)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        flags = ["--head", "--include-dashboard", "false", "--temp-dir", folder]
        subprocess.run([*start, *flags], check=True, stdout=sys.stderr)
        try:
            yield
        finally:
            subprocess.run([start[0], "stop", "--force"], capture_output=True)


def join(cpus, gpus=0):
    """Add a node, and return its process, which leads a session of its own."""
    flags = ["--address", ADDRESS, "--block", "--min-worker-port", "30000", "--max-worker-port", "31000"]
    node = subprocess.Popen([*_start(cpus, gpus), *flags], stdout=subprocess.PIPE, text=True, start_new_session=True)
    assert any("Ray runtime started" in line for line in node.stdout)
    return node


@contextmanager
def cluster():
    """Yield the second node's process."""
    with head(cpus=1):
        yield join(cpus=1)


def _processes_of(session):
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(folder.name)) == session:
                yield int(folder.name), (folder / "cmdline").read_bytes(), (folder / "maps").read_text()


def main(command):
    with cluster() as second, subprocess.Popen([*command, "--ray", ADDRESS]) as run:
        while run.poll() is None:
            processes = list(_processes_of(second.pid))
            # A worker that has loaded the engine, and is in a task, is in a night.
            if any(
                title.startswith(b"ray::_Worker.call") and "onnxruntime" in loaded for _, title, loaded in processes
            ):
                for number, *_ in processes:
                    with suppress(ProcessLookupError):
                        os.kill(number, signal.SIGKILL)
                print("Killed the second node.", flush=True)
                break
            time.sleep(0.02)
        return run.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
