"""The acceptance test of a real node: `pytest -m gpu`. `make test-gpu` has a deadline, and needs no pytest.

It takes a small model of its own, or yours from PSTN_TEST_BUNDLE. On a node without torch only yours will do.
For your model's accuracy, also set PSTN_TEST_CHECKPOINT and PSTN_TEST_DATA.
"""

import os
import shutil
from pathlib import Path

import pytest

from pstn.runtime import PstnError
from pstn.runtime.backends.trt.gpu import Gpu
from pstn.runtime.backends.trt.library import load_tensorrt
from tests.gpu_check.node import gaps_at_every_batch_size, memory_growth
from tests.helpers import call

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def gpu():
    try:
        load_tensorrt()
        found = Gpu()
    except PstnError as error:
        pytest.skip(str(error))
    return found


@pytest.fixture(scope="module")
def model(gpu, request, tmp_path_factory):
    """A copy without engines, so that they are built here."""
    source = os.environ.get("PSTN_TEST_BUNDLE") or request.getfixturevalue("bundle")
    return Path(
        shutil.copytree(source, tmp_path_factory.mktemp("gpu") / "ours.pstn", ignore=shutil.ignore_patterns("engines"))
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_engine_builds_and_has_parity_at_every_batch_size(model, precision):
    gaps_at_every_batch_size(model, "tensorrt", precision)


def test_a_thousand_inferences_take_no_more_memory(model):
    memory_growth(model, "fp16")


def test_the_fp16_engine_is_as_accurate_as_pytorch(model, request):
    if "PSTN_TEST_BUNDLE" not in os.environ:
        checkpoint, data = request.getfixturevalue("checkpoint"), request.getfixturevalue("photos")
    elif {"PSTN_TEST_CHECKPOINT", "PSTN_TEST_DATA"} <= os.environ.keys():
        checkpoint, data = os.environ["PSTN_TEST_CHECKPOINT"], os.environ["PSTN_TEST_DATA"]
    else:
        pytest.skip("set PSTN_TEST_CHECKPOINT and PSTN_TEST_DATA, on a machine with torch")
    flags = ("--backend", "tensorrt", "--precision", "fp16", "--against", checkpoint)
    assert "tensorrt in fp16" in call("pstn-eval", model, "--data", data, *flags).stdout
