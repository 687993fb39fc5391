"""What holds for every command."""

import subprocess
import sys
from importlib.metadata import distribution

import pytest

from tests.helpers import call, finish, start

COMMANDS = {entry.name: entry.module for entry in distribution("pstn").entry_points}


def run_without(packages, command, *arguments):
    """An import of any of these packages fails, as where they are not installed."""
    program = f"import sys; sys.modules.update(dict.fromkeys({packages})); from {COMMANDS[command]} import main; main()"
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_needs_no_heavy_import(command):
    done = run_without(["torch", "cv2", "numpy", "onnx", "onnxruntime"], command, "--help")
    assert (done.returncode, done.stdout.split()[0]) == (0, "Usage:"), done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_wrong_usage_exits_2(command):
    assert "No such option" in call(command, "--nonsense", status=2).stderr


def test_a_missing_extra_is_named():
    done = run_without(["onnx"], "pstn-export", "--checkpoint", "ours.pt")
    assert done.returncode == 1
    assert "pip install '.[export]'" in done.stderr


def test_a_library_that_does_not_load_is_one_message(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: no such file')")
    _, err = finish(start("pstn-infer", "a.jpg", env={"PYTHONPATH": str(tmp_path)}), 1)
    assert "(libGL.so.1: no such file). Run pstn-doctor" in err


def test_a_node_needs_no_torch(equivariant_bundle, photos):
    arguments = ("--model", equivariant_bundle, "--crops", photos / "narrow_red" / "0.png")
    done = run_without(["torch", "timm", "onnx", "lightning"], "pstn-infer", *arguments)
    assert done.returncode == 0, done.stderr
    assert "narrow_red" in done.stdout.partition(": ")[2]
