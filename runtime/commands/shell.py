"""What every command shares: logs on stderr, one message per expected failure, and clean endings."""

import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import click

from pstn.runtime.commands.missing_extras import explain_import_error
from pstn.runtime.errors import PstnError, Stopped

CLICK_SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}
_SIGNAL_EXIT_BASE = 128
"""A shell reports a process that signal N ended as 128 + N."""


def command(function: Callable[..., None]) -> click.Command:
    """Make a pstn command of a function, in place of `click.command`."""
    with_version = click.version_option(package_name="pstn")(function)
    return click.command(cls=_Command, context_settings=CLICK_SETTINGS)(with_version)


def discard_output() -> None:
    """Point stdout at the null device. After a broken pipe, Python would complain again while flushing at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Command(click.Command):
    """A command that ends with one message, and no traceback, for each failure that a user can remedy."""

    def invoke(self, ctx: click.Context) -> Any:
        _log_to_stderr()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        signal.signal(signal.SIGINT, _raise_stopped)
        signal.signal(signal.SIGTERM, _raise_stopped)
        try:
            return super().invoke(ctx)
        except PstnError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            discard_output()  # The reader has all it wants.
            ctx.exit(0)
        except OSError as error:
            raise click.ClickException(_explain_os_error(error)) from None
        except ImportError as error:
            package = self.callback.__module__.split(".")[1]  # As `train` in pstn.train.commands.photos.
            raise click.ClickException(explain_import_error(error, package)) from None
        except Stopped as stopped:
            click.echo("Stopped before the work was done.", err=True)
            ctx.exit(_SIGNAL_EXIT_BASE + stopped.signal_number)


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.levelno >= logging.WARNING:
            return f"Warning: {record.getMessage()}"
        return record.getMessage()


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    logger = logging.getLogger("pstn")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def _raise_stopped(signal_number: int, _: FrameType | None) -> None:
    raise Stopped(signal_number)


def _explain_os_error(error: OSError) -> str:
    path = f"{error.filename}: " if error.filename else ""
    # A command meets FileExistsError only when it makes a folder whose name a file has.
    cause = "Not a folder" if isinstance(error, FileExistsError) else error.strerror or error
    return f"{path}{cause}. Check the path, its permissions and the free space."
