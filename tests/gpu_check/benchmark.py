"""A short benchmark, with pstn-bench."""

import json
import subprocess
import sys
from pathlib import Path

from tests.gpu_check.errors import CheckFailedError, NotRunError
from tests.gpu_check.node import BUNDLE, TINY_BUNDLE
from tests.gpu_check.training import CHECKPOINT

_PSTN_BENCH = "from pstn.train.commands.bench import main; main()"


def time_models(working: list[tuple[str, str]]) -> str:
    """Time the bundle on each backend and precision that worked. Without any, time what else has run on the GPU."""
    if working:
        return " ".join(_time(BUNDLE, "--backend", backend, "--precision", precision) for backend, precision in working)
    if CHECKPOINT.exists():
        return _time(CHECKPOINT)
    if any(TINY_BUNDLE.glob("engines/*.engine")):
        return "Only the tiny model, so this is mostly overhead. " + _time(TINY_BUNDLE, "--backend", "tensorrt")
    raise NotRunError("No model has run on the GPU.")


def _time(model: Path, *flags: str) -> str:
    command = [sys.executable, "-c", _PSTN_BENCH, str(model), *flags, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stderr, file=sys.stderr)
    if done.returncode:
        raise CheckFailedError(f"pstn-bench failed: {done.stderr[-300:]}")
    texts = []
    for found in json.loads(done.stdout)["results"]:
        best = max(found["insects_per_second"].values())
        latency = found["latency_ms"]["median"]
        texts.append(f"{found['backend']} in {found['precision']}: {latency:.1f} ms, up to {best:.0f} insects/s.")
    return " ".join(texts)
