"""What holds for every command."""

import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

import pytest

from examples.drawn_moths import SPECIES
from pstn.runtime.commands.missing_extras import explain_import_error
from tests.helpers import ROOT, call, finish, start

COMMANDS = {entry.name: entry.module for entry in distribution("pstn").entry_points}
STORED = ROOT / "tests" / "format_3"


def run_without(packages, command, *arguments):
    """An import of any of these packages fails, as where they are not installed."""
    program = f"import sys; sys.modules.update(dict.fromkeys({packages})); from {COMMANDS[command]} import main; main()"
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)


def test_help_needs_no_heavy_import():
    program = f"""import importlib, sys
sys.modules.update(dict.fromkeys(["torch", "cv2", "numpy", "onnx", "onnxruntime"]))
for command, module in {COMMANDS}.items():
    importlib.import_module(module).main(["--help"], command, standalone_mode=False)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.findall(r"^Usage: (\S+)", done.stdout, re.MULTILINE) == list(COMMANDS), done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_wrong_usage_exits_2(command):
    assert "No such option" in call(command, "--nonsense", status=2).stderr


def test_a_missing_extra_is_named():
    done = run_without(["uvicorn"], "pstn-review", "night.sqlite")
    assert done.returncode == 1
    assert f"{sys.executable} -m pip install 'pstn[review]'" in done.stderr


def test_all_the_extras_that_a_command_lacks_are_named_at_once(monkeypatch):
    monkeypatch.setattr("pstn.runtime.commands.missing_extras.find_spec", lambda _: None)
    for module in ("torch", "onnx", "onnxruntime"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    error = ModuleNotFoundError(name="cv2")
    assert explain_import_error(error, "export").endswith("'pstn[train,export,cpu]'")
    assert explain_import_error(ModuleNotFoundError(name="onnx.helper"), "runtime").endswith("'pstn[export]'")
    assert explain_import_error(error, "runtime").endswith("Run pstn-doctor.")


def test_pstn_lists_every_command_in_the_order_of_the_flow():
    listed = re.findall(r"^  ([a-z]+)  ", call("pstn", "--help").stdout, re.MULTILINE)
    assert {"pstn", *(f"pstn-{name}" for name in listed)} == COMMANDS.keys()
    assert " ".join(listed).startswith("photos train calibrate export eval infer season review teach report")


def test_pstn_infer_is_pstn_infer():
    flags = ("--model", STORED / "ours.pstn", "--crops", ROOT / "tests" / "format_1" / "frames")
    assert call("pstn", "infer", *flags).stdout == call("pstn-infer", *flags).stdout != ""
    assert "Usage: pstn infer" in finish(start("pstn", "infer"), 2)[1]
    assert "No such command" in call("pstn", "inferr", status=2).stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("pstn re", "review report"), ("pstn infer --ca", "--camera"), ("pstn-report a --format da", "darwin-core")],
)
def test_bash_completes(typed, offered):
    words = typed.split()
    script = f"""eval "$(pstn --completion bash)"; COMP_WORDS=({typed}); COMP_CWORD={len(words) - 1}
        $(complete -p {words[0]} | sed 's/.*-F //'); echo "${{COMPREPLY[@]}}" """
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], text=True, env=os.environ | path).strip() == offered


def test_a_flag_takes_the_same_kind_of_value_in_every_command():
    kinds = defaultdict(set)
    for parameter in (one for module in COMMANDS.values() for one in import_module(module).main.params):
        kinds[parameter.opts[0]].add(parameter.type.name)
    # Export takes the detector's file and `fewest`, where the others choose a detector and a number.
    assert {flag for flag, own in kinds.items() if len(own) > 1} == {"--detector", "--samples"}


def test_a_database_or_a_model_may_have_its_flag_where_it_is_an_argument(tmp_path):
    db = shutil.copy(STORED / "night.sqlite", tmp_path)
    call("pstn-review", "--db", db, "--copy-to", copy := tmp_path / "copy.sqlite")
    call("pstn-report", "--db", copy, "--out", tmp_path / "a.csv")
    call("pstn-report", db, "--db", copy, "--out", tmp_path / "b.csv")
    assert (
        (tmp_path / "a.csv").read_text().count("Aglia tau") == (tmp_path / "b.csv").read_text().count("Aglia tau") > 0
    )
    flags = ("--db", db, "--json")
    assert (
        call("pstn-eval", "--model", STORED / "ours.pstn", *flags).stdout
        == call("pstn-eval", STORED / "ours.pstn", *flags).stdout
    )
    assert "Give MODEL once" in call("pstn-bench", "a", "--model", "b", status=2).stderr
    assert "Give DATABASE, as" in call("pstn-report", "--out", "a.csv", status=2).stderr


def test_a_library_that_does_not_load_is_one_message(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: no such file')")
    _, err = finish(start("pstn-infer", "a.jpg", env={"PYTHONPATH": str(tmp_path)}), 1)
    assert "(libGL.so.1: no such file). Run pstn-doctor" in err


def test_a_node_needs_no_torch(equivariant_bundle, photos):
    arguments = ("--model", equivariant_bundle, "--crops", photos / "narrow_red" / "0.png")
    done = run_without(["torch", "timm", "onnx", "lightning"], "pstn-infer", *arguments)
    assert done.returncode == 0, done.stderr
    assert done.stdout.partition(": ")[2].split()[0] in SPECIES
