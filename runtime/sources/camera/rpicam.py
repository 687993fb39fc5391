"""A Raspberry Pi's camera module, read as JPEGs from the makers' rpicam-vid.

Its /dev/video nodes give no pictures without libcamera. This needs no OpenCV, so that the doctor can use it too.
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

from pstn.runtime.errors import PstnError

logger = logging.getLogger(__name__)

PROGRAM = "rpicam-vid"
REMEDY = "Check its ribbon cable with `rpicam-hello --list-cameras`, and stop any program that uses it."

_OWN_OPTIONS = ("--timeout", "0", "--nopreview", "--codec", "mjpeg", "--flush", "--output", "-")
_DEFAULTS = {"--quality": "90", "--framerate": "1"}
"""Its own are 50, which smears a wing's pattern, and 30, each of which the CPU would have to encode."""
_ALIASES = {"-t": "--timeout", "-n": "--nopreview", "-o": "--output", "-q": "--quality"}
_LISTED_MODULE = re.compile(r"^(\d+) : (\S+) \[(\d+)x(\d+)", re.MULTILINE)
_START_OF_IMAGE, _START_OF_SCAN, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_LISTING_SECONDS = 20
_LOG_BYTES = 2000


@dataclass(frozen=True)
class Module:
    index: str
    sensor: str
    size: tuple[int, int]


def is_module(address: str) -> bool:
    return address.split()[:1] == [PROGRAM]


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
        raise PstnError(f"{PROGRAM} cannot list the cameras: {_last_line(done.stderr)} {REMEDY}")
    return [
        Module(index=index, sensor=sensor, size=(int(width), int(height)))
        for index, sensor, width, height in _LISTED_MODULE.findall(done.stdout + done.stderr)
    ]


def command_for(address: str, resolution: tuple[int, int] | None) -> list[str]:
    """Complete the user's rpicam-vid line, which no shell reads. It refuses an option that comes twice."""
    try:
        words = shlex.split(address)
    except ValueError as error:
        raise PstnError(f"Camera {address} cannot be read: {error}. Check its quotes.") from None
    given = _options(words)
    if taken := sorted(given.keys() & _options(list(_OWN_OPTIONS)).keys()):
        raise PstnError(f"pstn sets {PROGRAM}'s {taken[0]} itself. Leave it out of --camera.")
    if given.keys() & {"--width", "--height"}:
        raise PstnError("Give the camera module's size as pstn's --resolution WxH, and not as --width and --height.")
    modules = {module.index: module for module in list_modules()}
    index = given.get("--camera", "0")
    if index not in modules:
        raise PstnError(f"There is no camera module {index} (modules here: {', '.join(modules) or 'none'}). {REMEDY}")
    # Its own default is 640×480, which leaves a moth a few dozen pixels.
    width, height = resolution or modules[index].size
    logger.info("Camera module %s is an %s, and is asked for %dx%d.", index, modules[index].sensor, width, height)
    for option, value in _DEFAULTS.items():
        if option not in given:
            words += [option, value]
    return [*words, "--width", str(width), "--height", str(height), *_OWN_OPTIONS]


def _options(words: list[str]) -> dict[str, str]:
    """Map each option's long name to its value, or to the next word if it takes none."""
    options = {}
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name, _, value = word.partition("=")
        if re.match(r"--?[a-z]", name):
            options[_ALIASES.get(name, name)] = value or following
    return options


class JpegPipe:
    """A running rpicam-vid, and the JPEGs that it writes one after another."""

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
        # Also at exit, since it would keep the camera from the next run.
        self._kill = weakref.finalize(self, _kill, self._process)

    def next_jpeg(self) -> bytes | None:
        """Wait for a whole JPEG. None if the program is silent or has ended, and an error if it gave a cause."""
        assert self._process.stdout is not None
        assert self._process.stderr is not None
        pictures, log = self._process.stdout.fileno(), self._process.stderr.fileno()
        pipes, deadline = [pictures, log], time.monotonic() + self._timeout
        while (jpeg := self._take_jpeg()) is None:
            left = deadline - time.monotonic()
            if left <= 0:
                return None
            if not pipes:
                self._raise_if_failed()
                return None
            for pipe in select.select(pipes, [], [], left)[0]:
                block = os.read(pipe, 1 << 20)
                if not block:
                    pipes.remove(pipe)
                elif pipe == pictures:
                    self._data += block
                else:
                    self._log = (self._log + block)[-_LOG_BYTES:]
        return jpeg

    def stop(self) -> None:
        """End the program. Any thread may call this."""
        self._kill()

    def close(self) -> None:
        with self._process:
            self.stop()

    def _take_jpeg(self) -> bytes | None:
        # Within a scan, these two bytes can only be the end.
        start = self._data.find(_START_OF_IMAGE)
        scan = self._data.find(_START_OF_SCAN, max(start, 0))
        end = self._data.find(_END_OF_IMAGE, max(scan, 0))
        if min(start, scan, end) < 0:
            return None
        jpeg = bytes(self._data[start : end + 2])
        del self._data[: end + 2]
        return jpeg

    def _raise_if_failed(self) -> None:
        if self._process.wait() > 0:
            raise PstnError(f"{PROGRAM} failed: {_last_line(self._log.decode(errors='replace'))} {REMEDY}")


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()


def _last_line(log: str) -> str:
    return log.strip().rpartition("\n")[2].removeprefix("ERROR:").strip(" *.") + "."
