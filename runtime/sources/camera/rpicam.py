"""Reads a Raspberry Pi's camera module, as JPEGs from Raspberry Pi's own rpicam-vid.

A module's /dev/video nodes give no pictures without libcamera. No OpenCV is needed here, so the doctor can use it too.
"""

from __future__ import annotations

import logging
import os
import re
import select
import shlex
import subprocess
import time
import weakref
from dataclasses import dataclass
from itertools import zip_longest

from pstn.runtime.errors import PstnError
from pstn.runtime.sources.camera.base import JPEG_END, JPEG_START, JPEG_START_OF_SCAN

logger = logging.getLogger(__name__)

PROGRAM = "rpicam-vid"
REMEDY = "Check its ribbon cable with `rpicam-hello --list-cameras`, and stop any program that uses it."

_FIXED_ARGUMENTS = ["--timeout", "0", "--nopreview", "--codec", "mjpeg", "--flush", "--output", "-"]
_DEFAULTS = {"--quality": "90", "--framerate": "1"}
"""rpicam-vid's own are quality 50, which smears a wing's pattern, and 30 frames a second, all encoded by the CPU."""
_LONG_NAMES = {"-t": "--timeout", "-n": "--nopreview", "-o": "--output", "-q": "--quality"}
_LISTED_MODULE = re.compile(r"^(\d+) : (\S+) \[(\d+)x(\d+)", re.MULTILINE)
"""Matches a line such as `0 : imx708 [4608x2592 10-bit RGGB]`."""
_LISTING_SECONDS = 20
_LOG_BYTES_KEPT = 2000
_READ_BYTES = 2**20


@dataclass(frozen=True)
class Module:
    """A camera module, as rpicam-vid lists it."""

    index: str
    sensor: str
    size: tuple[int, int]


def is_module(address: str) -> bool:
    """True if the text of --camera is an rpicam-vid command line."""
    words = address.split()
    return bool(words) and words[0] == PROGRAM


def list_modules() -> list[Module]:
    """Ask rpicam-vid which modules are plugged in."""
    try:
        done = subprocess.run(
            [PROGRAM, "--list-cameras"], capture_output=True, text=True, errors="replace", timeout=_LISTING_SECONDS
        )
    except FileNotFoundError:
        raise PstnError(f"{PROGRAM} is not installed. On a Pi, run `sudo apt install rpicam-apps-lite`.") from None
    except subprocess.TimeoutExpired:
        raise PstnError(f"{PROGRAM} lists no camera within {_LISTING_SECONDS} s. Restart the node.") from None
    if done.returncode:
        raise PstnError(f"{PROGRAM} cannot list the cameras: {_last_message(done.stderr)} {REMEDY}")
    return [
        Module(index=index, sensor=sensor, size=(int(width), int(height)))
        for index, sensor, width, height in _LISTED_MODULE.findall(done.stdout + done.stderr)
    ]


def command_for(address: str, resolution: tuple[int, int] | None) -> list[str]:
    """Complete the user's rpicam-vid command line, which no shell reads.

    No option may come twice, since rpicam-vid refuses that.
    """
    try:
        command = shlex.split(address)
    except ValueError as error:
        raise PstnError(f"Camera {address} cannot be read: {error}. Check its quotes.") from None
    given = _parse_options(command)
    fixed = _parse_options(_FIXED_ARGUMENTS)
    for option in sorted(given):
        if option in fixed:
            raise PstnError(f"pstn sets {PROGRAM}'s {option} itself. Leave it out of --camera.")
    if "--width" in given or "--height" in given:
        raise PstnError("Give the camera module's size as pstn's --resolution WxH, and not as --width and --height.")
    module = _find_module(given.get("--camera", "0"))
    # rpicam-vid's own default is 640×480, which leaves a moth a few dozen pixels.
    width, height = resolution or module.size
    logger.info("Camera module %s is an %s, and is asked for %dx%d.", module.index, module.sensor, width, height)
    for option, value in _DEFAULTS.items():
        if option not in given:
            command += [option, value]
    command += ["--width", str(width), "--height", str(height)]
    return command + _FIXED_ARGUMENTS


def _find_module(index: str) -> Module:
    modules = {module.index: module for module in list_modules()}
    if index not in modules:
        present = ", ".join(modules) or "none"
        raise PstnError(f"There is no camera module {index} (modules here: {present}). {REMEDY}")
    return modules[index]


def _parse_options(words: list[str]) -> dict[str, str]:
    """Map each option's long name to what follows its `=`, or else to the next word."""
    options = {}
    for word, next_word in zip_longest(words, words[1:], fillvalue=""):
        name, _, value = word.partition("=")
        if re.match(r"--?[a-z]", name):
            long_name = _LONG_NAMES.get(name, name)
            options[long_name] = value or next_word
    return options


class JpegPipe:
    """Runs rpicam-vid, and splits its output into JPEGs."""

    def __init__(self, command: list[str], timeout: float) -> None:
        self._timeout = timeout
        self._data = bytearray()
        self._log = b""
        try:
            # In a session of its own, so that Ctrl-C stops the run and does not look like an outage.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise PstnError(f"{PROGRAM} does not start ({error.strerror}). Install it again.") from None
        # The finalizer also runs at exit, since the program would keep the camera from the next run.
        self._kill = weakref.finalize(self, self._process.kill)

    def next_jpeg(self) -> bytes | None:
        """Wait for a whole JPEG. Return None if the program is silent or has ended, and raise if it has failed."""
        assert self._process.stdout is not None
        assert self._process.stderr is not None
        stdout = self._process.stdout.fileno()
        stderr = self._process.stderr.fileno()
        open_pipes = [stdout, stderr]
        deadline = time.monotonic() + self._timeout
        while True:
            jpeg = self._take_jpeg()
            if jpeg is not None:
                return jpeg
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                return None
            if not open_pipes:
                self._raise_if_failed()
                return None
            readable, _, _ = select.select(open_pipes, [], [], seconds_left)
            for pipe in readable:
                block = os.read(pipe, _READ_BYTES)
                if not block:
                    open_pipes.remove(pipe)
                elif pipe == stdout:
                    self._data += block
                else:
                    self._log = (self._log + block)[-_LOG_BYTES_KEPT:]

    def stop(self) -> None:
        """End the program. Any thread may call this."""
        self._kill()

    def close(self) -> None:
        with self._process:
            self.stop()

    def _take_jpeg(self) -> bytes | None:
        """Remove the first JPEG from the data that was read, and return it. Return None until it is whole."""
        end = 0
        # In this order, since the end's marker can be told from other bytes only within the scan.
        for marker in (JPEG_START, JPEG_START_OF_SCAN, JPEG_END):
            end = self._data.find(marker, end)
            if end < 0:
                return None
        start = self._data.find(JPEG_START)
        end += len(JPEG_END)
        jpeg = bytes(self._data[start:end])
        del self._data[:end]
        return jpeg

    def _raise_if_failed(self) -> None:
        if self._process.wait() > 0:
            cause = _last_message(self._log.decode(errors="replace"))
            raise PstnError(f"{PROGRAM} failed: {cause} {REMEDY}")


def _last_message(log: str) -> str:
    """Return the last line of rpicam-vid's log as a sentence, without the `ERROR: *** ***` around it."""
    _, _, line = log.strip().rpartition("\n")
    return line.removeprefix("ERROR:").strip(" *.") + "."
