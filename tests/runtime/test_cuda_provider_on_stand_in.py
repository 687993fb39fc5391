"""ONNX Runtime's CUDA provider, with a stand-in that computes on the CPU."""

import sys

import pytest

from pstn.runtime import Classifier, PstnError
from pstn.runtime.backends.onnx_runtime import load_onnx_runtime

onnxruntime = load_onnx_runtime("cpu")
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def stand_in_provider(monkeypatch):
    class StandInSession(onnxruntime.InferenceSession):
        starts, has_cudnn, wrong_graphs, asked = True, True, (), None

        def __init__(self, path, options, providers, **more):
            super().__init__(path, options, providers=[CPU], **more)
            StandInSession.asked, self.wrong = providers, str(path).endswith(self.wrong_graphs)

        def get_providers(self):
            return [CUDA, CPU] if self.starts else [CPU]

        def run(self, names, feed):
            if not self.has_cudnn:
                raise RuntimeError("NOT_IMPLEMENTED: cuDNN is unavailable")
            return super().run(names, {name: 255 - image if self.wrong else image for name, image in feed.items()})

    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", StandInSession)
    return StandInSession


def test_it_runs_fp16_without_tf32(bundle, stand_in_provider):
    with Classifier(bundle) as classifier:
        assert (classifier.backend, classifier.precision) == ("cuda", "fp16")
    assert stand_in_provider.asked[0] == (CUDA, {"use_tf32": "0"})


def test_a_silent_fall_back_to_the_cpu_is_not_silent(bundle, stand_in_provider, caplog):
    stand_in_provider.starts = False
    with pytest.raises(PstnError, match="would have used the CPU"):
        Classifier(bundle, "cuda")
    with Classifier(bundle) as classifier:
        assert classifier.backend == "cpu"
    assert "Not using the cuda backend" in caplog.text


def test_a_missing_cudnn_is_named(bundle, stand_in_provider):
    stand_in_provider.has_cudnn = False
    with pytest.raises(PstnError, match=r"cannot convolve .*cuDNN is unavailable"):
        Classifier(bundle, "cuda")


def test_it_must_reproduce_the_reference_too(bundle, stand_in_provider):
    stand_in_provider.wrong_graphs = ("fp16.onnx",)
    with Classifier(bundle, "cuda") as classifier:
        assert classifier.precision == "fp32"
    stand_in_provider.wrong_graphs = (".onnx",)
    with pytest.raises(PstnError, match="Refusing cuda in fp32"):
        Classifier(bundle)
