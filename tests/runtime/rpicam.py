"""A stand-in for Raspberry Pi's rpicam-vid, after its manual and source. It plays one JPEG."""

import sys

_PROGRAM = r"""
import fcntl, os, pathlib, sys, time

here, words = pathlib.Path(__file__).parent, sys.argv[1:]

def fail(cause):
    print(f"ERROR: *** {cause} ***", file=sys.stderr)
    sys.exit(255)

if words == ["--list-cameras"]:
    print((here / "modules").read_text())
    sys.exit()
options = {"--timeout": "5000", "--codec": "h264"}
given = set()
while words:
    name = {"-q": "--quality"}.get(words[0], words[0])
    if name in given:
        fail(f"option '{name}' cannot be specified more than once")
    given.add(name)
    if name in ("--nopreview", "--flush"):
        words = words[1:]
    elif name[2:] in "timeout codec output quality framerate width height camera lens-position shutter gain".split():
        options[name], words = words[1], words[2:]
    else:
        fail(f"unrecognised option '{name}'")
assert (options["--timeout"], options["--codec"], options["--output"]) == ("0", "mjpeg", "-")
assert {"--nopreview", "--flush"} <= given
(here / "options").write_text(repr(options))
camera = (here / "camera").open("w")
time.sleep(0.2)  # libcamera's start.
try:
    fcntl.flock(camera, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    fail("failed to acquire camera")
jpeg = (here / "frame.jpg").read_bytes()
while not (here / "hang").exists():
    print("#1 (1.00 fps) exp 10000 ag 1.00 dg 1.00" * 300, file=sys.stderr)
    for part in (jpeg[:1], jpeg[1:-1], jpeg[-1:]):
        sys.stdout.buffer.write(part)
        sys.stdout.flush()
        time.sleep(0.02)
(here / "hang").unlink()
time.sleep(600)
"""
MODULES = """Available cameras
-----------------
0 : imx708 [4608x2592 10-bit RGGB] (/base/soc/i2c0mux/i2c@1/imx708@1a)
    Modes: 'SRGGB10_CSI2P' : 1536x864 [120.13 fps - (768, 432)/3072x1728 crop]
1 : imx477 [4056x3040] (/base/soc/i2c0mux/i2c@1/imx477@1a)
    Modes: 'SRGGB10_CSI2P' : 1332x990 [120.05 fps - (696, 528)/2664x1980 crop]
"""


def install_stand_in(folder, jpeg):
    """Put it in a folder of PATH. There it notes its `options`, locks `camera`, and hangs once it finds `hang`."""
    (folder / "rpicam-vid").write_text(f"#!{sys.executable}\n{_PROGRAM}")
    (folder / "rpicam-vid").chmod(0o755)
    (folder / "frame.jpg").write_bytes(jpeg)
    (folder / "modules").write_text(MODULES)
