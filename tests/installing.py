"""What the tests of installs share."""

import os
import re
import shutil
import subprocess
import sys

from tests.helpers import ROOT

SOUND_TENSORRT = "__version__ = '10.3.0'"


def copy_of_the_clone(folder):
    """The tracked and new files, without what earlier builds left."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def manuals_line(start):
    """The line of docs/deployment.md that starts so."""
    manual = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    [line] = re.findall(rf"^{re.escape(start)}\b.*", manual, re.MULTILINE)
    return line.partition("  #")[0]


def manuals_install(kind):
    return manuals_line(f"./install.sh {kind}")


def install_with_stand_ins(folder, kind, *, driver, python_version=(3, 11), bits=64, tensorrt=SOUND_TENSORRT, status=0):
    """Run the manual's line with stand-ins for nvidia-smi and Python, so that nothing is installed.

    `tensorrt` is the source of that module's stand-in.
    Return the extras and the constraints of its last `pip install`, and its stderr.
    """
    scripts = {
        "nvidia-smi": f"echo {driver}" if driver else "exit 9",
        "pstn-infer": "",
        "python3": f"""case "$1 $2" in
            -c*) exec "{sys.executable}" -c "import sys; sys.version_info = {python_version}
sys.maxsize = 2 ** {bits - 1} - 1; $2" ;;
            "-m venv") for last; do :; done; mkdir -p "$last/bin"
                cp "$0" "$last/bin/python"; cp "{folder}/pstn-infer" "$last/bin" ;;
            *.tensorrt_import) PYTHONPATH="{folder}:{ROOT}/.typing" exec "{sys.executable}" "$@" ;;
            "-m pip") cp "$5" "{folder}/constraints"; echo "$6" >"{folder}/wanted" ;;
        esac""",
    }
    (folder / "tensorrt.py").write_text(tensorrt)
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    environment = {"HOME": str(folder), "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(manuals_install(kind), shell=True, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert ("Installed" in done.stdout) == (status == 0)
    if status:
        return [], "", done.stderr
    [extras] = re.findall(r"\[(.*)\]$", (folder / "wanted").read_text())
    return extras.split(","), (folder / "constraints").read_text(), done.stderr
