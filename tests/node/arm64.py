"""An arm64 Python from conda-forge, under qemu-user."""

import subprocess

from tests.installing import write_script


def conda(prefix, platform, *packages):
    channel = ("--channel", "conda-forge", "--override-channels", "--platform", platform)
    subprocess.run(["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages], check=True)


def emulate(python, processor, root="/usr/aarch64-linux-gnu"):
    """Replace the interpreter by a script that starts qemu, so that the machine needs no binfmt_misc entry.

    A file under `root` takes the place of this machine's own.
    """
    real = python.rename(python.with_name(f"{python.name}-arm64"))
    write_script(python, f'exec qemu-aarch64-static -cpu {processor} -L "{root}" -0 "$0" "{real}" "$@"')
