"""Running each check in a process of its own, since a driver may crash or hang, under one deadline."""

import contextlib
import enum
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parents[2]
ANSWER = "answer.json"
_SECONDS_TO_DIE = 3


class Outcome(enum.Enum):
    PASSED = "passed"
    REHEARSED = "rehearsed"
    FAILED = "FAILED"
    UNFINISHED = "UNFINISHED"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Result:
    title: str
    outcome: Outcome
    text: str
    seconds: float = 0.0

    @property
    def succeeded(self) -> bool:
        return self.outcome in (Outcome.PASSED, Outcome.REHEARSED)


class Runner:
    """Runs checks in `folder`, where they leave models and engines for one another, and collects their results."""

    def __init__(self, folder: Path, log: TextIO, seconds: float, *, is_rehearsal: bool = False) -> None:
        self.results: list[Result] = []
        self.is_rehearsal = is_rehearsal
        self.reserved_seconds = 0.0
        """The time before the deadline that is kept for later checks."""
        self._folder = folder
        self._log = log
        self._deadline = time.monotonic() + seconds

    def check(
        self, title: str, function: str, *arguments: object, seconds: float, needs: Sequence[Result] = ()
    ) -> Result:
        """Call `module.function` of this package for at most `seconds`, if all that it needs has succeeded."""
        for needed in needs:
            if not needed.succeeded:
                return self.record(title, Outcome.NOT_RUN, f'It needs "{needed.title}".')
        began = time.monotonic()
        allowed = min(seconds, self._deadline - self.reserved_seconds - began)
        if allowed <= 0:
            return self.record(title, Outcome.UNFINISHED, "No time was left to start it.")
        print(f"==== {title}", file=self._log, flush=True)
        outcome, text = self._call(function, arguments, allowed)
        if outcome is Outcome.PASSED and self.is_rehearsal:
            outcome = Outcome.REHEARSED
        return self.record(title, outcome, text, time.monotonic() - began)

    def record(self, title: str, outcome: Outcome, text: str, seconds: float = 0.0) -> Result:
        result = Result(title, outcome, text, seconds)
        self.results.append(result)
        print(f"{title}: {outcome.value}", file=sys.stderr)
        return result

    def _call(self, function: str, arguments: Sequence[object], seconds: float) -> tuple[Outcome, str]:
        answer = self._folder / ANSWER
        answer.unlink(missing_ok=True)
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.gpu_check.calling", function, json.dumps(arguments)],
            cwd=self._folder,
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return Outcome.UNFINISHED, f"It was stopped after {seconds:.0f} s."
        finally:
            _kill_with_children(process)
        # Even after an answer: a CUDA context that is left current aborts the process as it exits.
        if status or not answer.exists():
            return Outcome.FAILED, f"Its process crashed, with exit status {status}."
        name, text = json.loads(answer.read_text())
        return Outcome[name], text

    def _environment(self) -> dict[str, str]:
        paths = [str(ROOT), str(ROOT / ".typing")]
        if self.is_rehearsal:
            paths.append(str(ROOT / "tests" / "stand_in_gpu"))
        paths += [str(Path(path).resolve()) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
        own = {"PYTHONPATH": os.pathsep.join(paths), "XDG_CACHE_HOME": str(self._folder), "HF_HUB_OFFLINE": "1"}
        if self.is_rehearsal:
            own["CUDA_VISIBLE_DEVICES"] = ""
        return os.environ | own


def _kill_with_children(process: subprocess.Popen) -> None:
    """A process that is stuck in the driver may not die at all, so the wait has a limit."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_DIE)
