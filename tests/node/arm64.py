"""An arm64 Python from conda-forge, under qemu-user."""

import subprocess


def conda(prefix, platform, *packages):
    channel = ("--channel", "conda-forge", "--override-channels", "--platform", platform)
    subprocess.run(["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages], check=True)


def emulate(python, processor, root="/usr/aarch64-linux-gnu"):
    """Replace the interpreter by a script that starts qemu, so that the machine needs no binfmt_misc entry.

    A file under `root` takes the place of this machine's own.
    """
    real = python.rename(python.with_name(f"{python.name}-arm64"))
    script(python, f'exec qemu-aarch64-static -cpu {processor} -L "{root}" -0 "$0" "{real}" "$@"')


def script(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
