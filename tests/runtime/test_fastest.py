"""Reduced floats on a CPU, and `--precision fastest`."""

import numpy as np
import pytest

from pstn.runtime import Classifier, PstnError
from pstn.runtime.backends import fastest, open_vino, selection
from pstn.runtime.backends.open_vino import native_floats
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.errors import WrongAnswersError
from tests.helpers import call


@pytest.fixture(params=["bundle", "equivariant_bundle"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.skipif("bf16" not in native_floats(), reason="this processor has no bf16")
def test_bf16_rounds_the_backbone_and_not_the_geometry(either):
    reference = Bundle.open(either).reference()
    with Classifier(either, precision="bf16") as classifier:
        found = classifier.outputs(reference.images)
    assert (classifier.backend, classifier.precision) == ("openvino", "bf16")
    assert np.abs(found["pose"] - reference.outputs["pose"]).max() < 1e-4
    assert np.abs(found["features"] - reference.outputs["features"]).max() > 1e-4


def test_the_graph_in_three_parts_answers_as_the_whole_does(either, monkeypatch):
    """On any processor: the middle part is here told to stay FP32."""
    monkeypatch.setattr(open_vino, "native_floats", lambda: ["bf16"])
    monkeypatch.setitem(open_vino._REDUCED, "bf16", "f32")
    graph = Bundle.open(either).describe("bf16")
    backend = open_vino.OpenVinoBackend(graph)
    assert len(backend._parts) == 3
    for name, found in backend.run(graph.reference.images).items():
        np.testing.assert_allclose(found, graph.reference.outputs[name], atol=2e-4)


def test_bf16_is_refused_where_it_would_be_emulated_or_is_not_had(equivariant_bundle, monkeypatch):
    monkeypatch.setattr(open_vino, "native_floats", list)
    for backend, cause in (("auto", "no bf16 instructions"), ("cpu", "--backend openvino")):
        with pytest.raises(PstnError, match=cause):
            Classifier(equivariant_bundle, backend, "bf16")


def test_the_fastest_that_passes_is_timed_once_and_remembered(calibrated_bundle, photos, monkeypatch):
    timed, seconds = [], {("openvino", "int8"): 1, ("cpu", "int8"): 2}
    opener = selection._OPENERS["openvino"]

    def stand_in_clock(backend, images):
        timed.append(choice := (backend.name, backend.precision))
        return seconds.get(choice, 3)

    def with_wrong_int8(source, precision, capacity):
        if precision == "int8":
            raise WrongAnswersError("it differs")
        return opener(source, precision, capacity)

    def log():
        flags = ("--model", calibrated_bundle, "--precision", "fastest", "--crops", photos / "narrow_red" / "0.png")
        return call("pstn-infer", *flags).stderr

    monkeypatch.setattr(fastest, "_best_time", stand_in_clock)
    assert "The fastest here is openvino in int8. Milliseconds" in log()
    assert {("cpu", "fp32"), ("openvino", "fp32"), *seconds} <= set(timed)
    timed.clear()
    assert ("as timed before" in log(), timed) == (True, [])
    monkeypatch.setitem(selection._OPENERS, "openvino", with_wrong_int8)
    again = log()
    assert "no longer works" in again
    assert "Not using openvino in int8" in again
    assert "The fastest here is cpu in int8" in again
