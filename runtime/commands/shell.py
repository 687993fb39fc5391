"""What every command shares: logs on stderr, one message per expected failure, and clean endings."""

import io
import logging
import os
import shlex
import signal
import sys
from collections.abc import Callable
from importlib.util import find_spec
from types import FrameType
from typing import Any

import click

from pstn.runtime.errors import PstnError, Stopped

SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}
_EXTRAS = {
    # Not cv2: on a Jetson it must be the system's, as pstn-doctor explains.
    "onnxruntime": "cpu",
    "ray": "ray",
    **dict.fromkeys(("starlette", "uvicorn"), "review"),
    **dict.fromkeys(("onnx", "onnx_ir", "onnxscript"), "export"),
    **dict.fromkeys(
        ("torch", "torchvision", "timm", "lightning", "safetensors", "huggingface_hub", "matplotlib", "pycocotools"),
        "train",
    ),
}
_NEEDED = {
    "train": ("torch", "onnxruntime"),
    "calibration": ("torch", "onnxruntime"),
    "export": ("torch", "onnx", "onnxruntime"),
}
"""By a command's package. All that is missing is named at once, so that one install is enough."""


def _how_to_install(error: ImportError, package: str) -> str:
    missing = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    needed = _NEEDED.get(package, ()) if missing == "cv2" or _EXTRAS.get(missing) in ("train", "export") else ()
    lacking = [*(module for module in needed if module not in sys.modules and not find_spec(module)), missing]
    if not (extras := dict.fromkeys(_EXTRAS[module] for module in lacking if module in _EXTRAS)):
        return f"A library does not load ({error}). Run pstn-doctor."
    install = shlex.join([sys.executable, "-m", "pip", "install", f"pstn[{','.join(extras)}]"])
    return f"{error.name} is not installed. Run: {install}"


def _stop(signal_number: int, _: FrameType | None) -> None:
    raise Stopped(signal_number)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


class _Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        logger = logging.getLogger("pstn")
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _stop)
        try:
            return super().invoke(ctx)
        except PstnError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            discard_output()  # The reader has all it wants.
            ctx.exit(0)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            # Only making a folder raises this here, where a file has its name.
            cause = "Not a folder" if isinstance(error, FileExistsError) else error.strerror or error
            raise click.ClickException(f"{place}{cause}. Check the path, its permissions and the free space.") from None
        except ImportError as error:
            raise click.ClickException(_how_to_install(error, self.callback.__module__.split(".")[1])) from None
        except Stopped as stopped:
            click.echo("Stopped before the work was done.", err=True)
            ctx.exit(128 + stopped.signal_number)


def command(function: Callable[..., None]) -> click.Command:
    versioned = click.version_option(package_name="pstn")(function)
    return click.command(cls=_Command, context_settings=SETTINGS)(versioned)


def discard_output() -> None:
    """After a broken pipe, of which Python would complain again while flushing at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
