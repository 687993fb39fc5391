"""What the tests of installs share."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

from tests.helpers import ROOT

SOUND_TENSORRT = "__version__ = '10.3.0'"


@dataclass
class Install:
    """What install.sh did, with stand-ins for nvidia-smi and Python."""

    log: str
    pip_calls: list[str]
    """The arguments of each `pip install`."""
    constraints: str
    """Those of the last call."""

    @property
    def extras(self):
        return re.search(r"\[(.*)\]", self.pip_calls[-1])[1].split(",")


def copy_of_the_clone(folder):
    """Copy the tracked and new files, without what earlier builds left."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def manuals_line(start):
    """Return the line of docs/deployment.md that starts so."""
    manual = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    [line] = re.findall(rf"^{re.escape(start)}\b.*", manual, re.MULTILINE)
    return line.partition("  #")[0]


def manuals_install(kind):
    return manuals_line(f"./install.sh {kind}")


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def install_with_stand_ins(
    folder, kind, *, driver=None, python_version=(3, 11), bits=64, numpy="1.21.5", tensorrt=None, kit=None, status=0
):
    """Run the manual's line, or a kit's script, with stand-ins for nvidia-smi and Python, so that nothing is installed.

    `tensorrt` is the source of a stand-in for that module. Without one, the check of TensorRT passes.
    """
    check_tensorrt = f'PYTHONPATH="{folder}:{ROOT}/.typing" exec "{sys.executable}" "$@"' if tensorrt else ":"
    (folder / "tensorrt.py").write_text(tensorrt or "")
    pip_log = folder / "pip-calls"
    constraints = folder / "constraints"
    pip_log.touch()
    constraints.touch()
    write_script(folder / "nvidia-smi", f"echo {driver}" if driver else "exit 9")
    write_script(folder / "pstn-infer", "")
    write_script(
        folder / "python3",
        f"""case "$1 $2" in
            "-c import cv2"*) echo {numpy} ;;
            -c*) exec "{sys.executable}" -S -c "import platform, sys; sys.version_info = {python_version}
sys.maxsize = 2 ** {bits - 1} - 1; $2" ;;
            "-m venv") for last; do :; done; mkdir -p "$last/bin"
                cp "$0" "$last/bin/python"; cp "{folder}/pstn-infer" "$last/bin" ;;
            *.tensorrt_import) {check_tensorrt} ;;
            "-m pip") cp "$5" "{constraints}"; shift 5; echo "$@" >>"{pip_log}" ;;
            *"/pip install") shift 2; echo "$@" >>"{pip_log}" ;;
        esac""",
    )
    command = f"sh '{kit}/install.sh' {kind}" if kit else manuals_install(kind)
    environment = {"HOME": str(folder), "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert ("Installed" in done.stdout) == (status == 0)
    return Install(log=done.stderr, pip_calls=pip_log.read_text().splitlines(), constraints=constraints.read_text())
