"""`make test-gpu`: run what this machine's software allows on its GPU, and write one page of results.

This process needs only the standard library. Each check runs in a process of its own, with this checkout's code.
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from tests.gpu_check.page import describe_machine, write_page
from tests.gpu_check.running import ROOT, Outcome, Runner

SECONDS = 465
"""For all checks together, which leaves time to stop one and write the page within eight minutes."""
STORED_BUNDLE = str(ROOT / "tests" / "format_3" / "ours.pstn")
"""A tiny classifier and detector in FP32, which a node without torch can run."""
_BENCHMARK_SECONDS = 45


def run_checks(runner: Runner, given: Path | None, recipe: Path) -> None:
    """Run the checks, the most telling first. A rehearsal puts the CPU in the place of CUDA."""
    device = "cpu" if runner.is_rehearsal else "cuda"
    check = runner.check
    runner.reserved_seconds = _BENCHMARK_SECONDS

    pycuda = check("pycuda on the driver", "node.copy_through_gpu", runner.is_rehearsal, seconds=30)
    tensorrt = check("TensorRT", "node.start_tensorrt", seconds=30)
    provider = check("ONNX Runtime's CUDA provider", "node.start_provider", device, seconds=45)
    torch = check("PyTorch on CUDA", "training.start_torch", device, seconds=60)
    tiny = check("A tiny FP32 engine", "node.tiny_engine", STORED_BUNDLE, seconds=90, needs=[pycuda, tensorrt])
    check("Training", "training.train", device, str(recipe), seconds=120, needs=[torch])

    # A bundle is of use to any of the three.
    has_gpu = next((result for result in (tensorrt, provider, torch) if result.succeeded), pycuda)
    if given:
        bundle = check("Your bundle", "node.take_bundle", str(given), seconds=30, needs=[has_gpu])
    else:
        bundle = check("Export", "training.export", STORED_BUNDLE, seconds=180, needs=[has_gpu])

    backends = {"TensorRT": ("tensorrt", [pycuda, tensorrt]), "CUDA provider": (device, [provider])}
    working = []
    for precision in ("fp16", "fp32"):
        for title, (backend, needs) in backends.items():
            arguments = (f"{title} in {precision.upper()}", "node.answer_reference", backend, precision)
            if check(*arguments, seconds=240, needs=[*needs, bundle]).succeeded:
                working.append((backend, precision))
        if precision == "fp16":
            check("FP16 on PyTorch's kernels", "half.answer_reference", device, seconds=90, needs=[torch, bundle])
    check("A detector's engine", "node.detector_engine", seconds=90, needs=[tiny])
    check("1,000 inferences", "node.memory_growth", seconds=30, needs=[tiny])

    runner.reserved_seconds = 0
    check("Benchmark", "benchmark.time_models", working, seconds=90, needs=[has_gpu])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.gpu_check", description=__doc__)
    parser.add_argument("--bundle", type=Path, help="Check this bundle, and export none.")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check.md", help="The page.")
    parser.add_argument("--recipe", type=Path, default=Path(__file__).with_name("recipe.toml"), help="What to train.")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="The time for all checks together.")
    parser.add_argument("--rehearse", action="store_true", help="Use the CPU and the tests' stand-in for a GPU.")
    flags = parser.parse_args()
    if flags.bundle and not (flags.bundle / "manifest.json").is_file():
        parser.error(f"{flags.bundle} is no bundle. Name a folder that pstn-export wrote.")
    given = flags.bundle and flags.bundle.resolve()
    flags.out.parent.mkdir(parents=True, exist_ok=True)
    log = flags.out.with_suffix(".log")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with tempfile.TemporaryDirectory() as folder, log.open("w") as stream:
        runner = Runner(Path(folder), stream, flags.seconds, is_rehearsal=flags.rehearse)
        machine = describe_machine()
        try:
            run_checks(runner, given, flags.recipe.resolve())
        except KeyboardInterrupt:
            runner.record("The remaining checks", Outcome.UNFINISHED, "The run was interrupted.")
        page = write_page(flags.out, machine, runner, private_paths=[folder, str(given or folder)])
    print(page)
    print(f"This page is {flags.out}. The full output is in {log}, which names your paths.", file=sys.stderr)
    return int(any(result.outcome in (Outcome.FAILED, Outcome.UNFINISHED) for result in runner.results))


if __name__ == "__main__":
    sys.exit(main())
