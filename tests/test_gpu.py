"""The acceptance test of a real node: `pytest -m gpu`.

It takes a small model of its own, or yours from PSTN_TEST_BUNDLE. On a node without torch only yours will do.
For your model's accuracy, also set PSTN_TEST_CHECKPOINT and PSTN_TEST_DATA.
"""

import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

from pstn.runtime import Classifier, PstnError
from pstn.runtime.arrays import select_outputs
from pstn.runtime.backends.trt.gpu import Gpu
from pstn.runtime.backends.trt.library import load_tensorrt
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.parity import LIMITS, measure_gaps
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
    reference = Bundle.open(model).reference()
    with Classifier(model, "tensorrt", precision) as classifier:
        for count in range(1, 2 * classifier.max_batch + 2):
            rows = np.arange(count, 2 * count) % len(reference.images)
            gaps = measure_gaps(select_outputs(reference.outputs, rows), classifier.outputs(reference.images[rows]))
            assert gaps.fault(LIMITS[precision]) is None, f"batch of {count}"


def test_a_thousand_inferences_take_no_more_memory(gpu, model):
    def megabytes_after(count):
        for step in range(count):
            classifier.outputs(images[: 1 + step % classifier.max_batch])
        with gpu.current():
            free, total = gpu.cuda.mem_get_info()
        return np.array([(total - free) >> 20, resident_megabytes()])

    def resident_megabytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20

    images = Bundle.open(model).reference().images
    with Classifier(model, "tensorrt", "fp16") as classifier:
        settled = megabytes_after(50)
        assert (megabytes_after(1000) - settled).max() < 32


def test_the_fp16_engine_is_as_accurate_as_pytorch(model, request):
    if "PSTN_TEST_BUNDLE" not in os.environ:
        checkpoint, data = request.getfixturevalue("checkpoint"), request.getfixturevalue("photos")
    elif {"PSTN_TEST_CHECKPOINT", "PSTN_TEST_DATA"} <= os.environ.keys():
        checkpoint, data = os.environ["PSTN_TEST_CHECKPOINT"], os.environ["PSTN_TEST_DATA"]
    else:
        pytest.skip("set PSTN_TEST_CHECKPOINT and PSTN_TEST_DATA, on a machine with torch")
    flags = ("--backend", "tensorrt", "--precision", "fp16", "--against", checkpoint)
    assert "tensorrt in fp16" in call("pstn-eval", model, "--data", data, *flags).stdout
