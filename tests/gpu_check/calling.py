"""The process of one check: it calls the check's function, and writes what came of it.

A check returns its findings as text. It raises `NotRunError` where the machine lacks something, and anything else
where it fails.
"""

import json
import logging
import sys
import traceback
from importlib import import_module
from importlib.metadata import PackageNotFoundError
from pathlib import Path

from tests.gpu_check.errors import NotRunError
from tests.gpu_check.running import ANSWER, Outcome


def call(function: str, arguments: list[object]) -> tuple[Outcome, str]:
    module, name = function.split(".")
    try:
        return Outcome.PASSED, getattr(import_module(f"tests.gpu_check.{module}"), name)(*arguments)
    except NotRunError as error:
        return Outcome.NOT_RUN, str(error)
    except Exception as error:
        traceback.print_exc()
        if missing := _missing_package(error):
            return Outcome.NOT_RUN, f"{missing} is not installed."
        return Outcome.FAILED, f"{type(error).__name__}: {error}"


def _missing_package(error: Exception) -> str | None:
    """Name the package whose absence caused an error. A missing part of one, or of ours, is a fault."""
    if isinstance(error, PackageNotFoundError):
        return error.name
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return error.name
    return None


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    outcome, text = call(sys.argv[1], json.loads(sys.argv[2]))
    Path(ANSWER).write_text(json.dumps([outcome.name, text]))
