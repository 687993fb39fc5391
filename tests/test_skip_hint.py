"""The line that says how to run the tests that skipped."""

import subprocess
import sys

from tests.helpers import ROOT


def test_a_run_ends_with_the_remedy_for_its_skips_alone(tmp_path):
    (tmp_path / "test_a.py").write_text("import pytest\ndef test_a(): pytest.skip('Chromium is not on the PATH')")
    command = [sys.executable, "-m", "pytest", "-p", "tests.skip_hint", tmp_path]
    last_line = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1]
    assert last_line.endswith("To get them, run `tests/system_packages.sh test`.")
