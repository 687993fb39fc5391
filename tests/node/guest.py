"""A virtual machine with Debian's kernel, the host's files and no network, for tests that need real drivers."""

import platform
import select
import shutil
import subprocess
import time
from pathlib import Path

from tests.helpers import ROOT

KERNEL = ROOT / "build" / "guest-kernel"
PATIENCE = 1200
"""Seconds after which a wait counts as a hang. The processor is emulated, and may be shared."""


class Guest:
    """`shared` is the one folder that the guest can write to. It has the same path on both sides."""

    def __init__(self, shared):
        assert platform.machine() == "x86_64", "the guest runs the host's programs, and is an x86-64 machine"
        assert shutil.which("qemu-system-x86_64"), "needs qemu: run tests/system_packages.sh node"
        _prepare_kernel()
        self.shared = shared
        # fmt: off
        line = [
            "qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "2G", "-nic", "none", "-display", "none",
            "-no-reboot", "-kernel", KERNEL / "vmlinuz", "-initrd", KERNEL / "initrd.cpio",
            "-append", f"console=ttyS0 quiet panic=-1 mitigations=off shared={shared}",
            "-serial", f"file:{shared / 'console'}", "-serial", "stdio",
            "-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            "-virtfs", f"local,path={shared},mount_tag=shared,security_model=none",
        ]
        # fmt: on
        self._qemu = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        try:
            self._status()
        except BaseException:
            self.close()
            raise

    def close(self):
        self._qemu.kill()
        self._qemu.communicate()

    def run(self, command, status=0):
        """Run shell commands in the guest's /run, and return what they print. A `status` of None accepts any."""
        (self.shared / "command").write_text(command)
        self._qemu.stdin.write(b"\n")
        given, output = self._status(), (self.shared / "output").read_text()
        assert status in (None, given), f"{command}\n{output}"
        return output

    def start(self, name, command):
        """Run a command in the background. `name` is that of its .out, .err and .status files in the shared folder."""
        stem = self.shared / name
        for suffix in (".out", ".err"):
            stem.with_suffix(suffix).write_text("")
        stem.with_suffix(".status").unlink(missing_ok=True)
        self.run(
            f"(set +e; {command} >>{stem}.out 2>>{stem}.err & echo $! >{name}.pid; wait $!; echo $? >{stem}.status) "
            f">/dev/null 2>&1 &\nuntil [ -s {name}.pid ]; do sleep 0.1; done"
        )

    def stop(self, name):
        """Send SIGTERM to what `start` started, and return its exit status."""
        status = self.shared / f"{name}.status"
        return int(self.run(f"kill $(cat {name}.pid); rm {name}.pid; until grep -s . {status}; do sleep 0.2; done"))

    def wait_for(self, name, find):
        """Return the first true `find(lines of stdout, stderr)` of a command that is running in the background."""
        stem, deadline = self.shared / name, time.monotonic() + PATIENCE
        while True:
            out, err = (stem.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
            if found := find(out.split("\n")[:-1], err):
                return found
            assert not stem.with_suffix(".status").exists(), f"{name} has ended:\n{err}"
            assert time.monotonic() < deadline, f"{name} hangs:\n{out[-2000:]}\n{err}"
            time.sleep(0.5)

    def modprobe(self, arguments):
        self.run(f"modprobe --dirname {KERNEL / 'root'} {arguments}")

    def _status(self):
        answered = select.select([self._qemu.stdout], [], [], PATIENCE)[0] and self._qemu.stdout.readline()
        assert answered, f"the guest does not answer:\n{(self.shared / 'console').read_text()}"
        return int(answered)


def _prepare_kernel():
    here, initrd = Path(__file__).parent, KERNEL / "initrd.cpio"
    changed = max((here / name).stat().st_mtime for name in ("guest_kernel.sh", "guest_init.sh"))
    if not initrd.exists() or initrd.stat().st_mtime < changed:
        subprocess.run([here / "guest_kernel.sh", KERNEL], check=True)
