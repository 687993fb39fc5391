"""OpenVINO, which on x86 CPUs runs the same graphs faster than ONNX Runtime does."""

from __future__ import annotations

from typing import Any

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.backends.base import BuildFailedError
from pstn.runtime.backends.usage_reporting import disable_usage_reporting
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError

# Left alone, it computes in bf16 wherever the CPU can, the geometry too.
_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}


class OpenVinoBackend:
    name = "openvino"

    def __init__(self, graph: Graph) -> None:
        library = load_openvino()
        self.precision, self.device = graph.precision, f"OpenVINO {library.__version__.partition('-')[0]}"
        try:
            compiled = library.Core().compile_model(graph.path, "CPU", _SETTINGS)
        except RuntimeError as error:
            raise BuildFailedError(f"OpenVINO cannot compile the graph: {error}. Use --backend cpu.") from None
        self._input, self._request = graph.input_name, compiled.create_infer_request()
        # An output also answers to the names of the operations that OpenVINO has optimized away before it.
        known = graph.reference.outputs.keys()
        self._outputs = [min(port.names & known, default=port.any_name) for port in compiled.outputs]

    def run(self, images: Pixels) -> Outputs:
        try:
            return dict(zip(self._outputs, self._request.infer({self._input: images}).to_tuple(), strict=True))
        except RuntimeError as error:
            raise PstnError(
                f"OpenVINO failed on a batch of {len(images)}: {error}. If memory ran out, lower --max-batch."
            ) from None

    def close(self) -> None:
        self._request = None


def load_openvino() -> Any:
    disable_usage_reporting()
    try:
        import openvino
    except ModuleNotFoundError:
        raise NotInstalledError("OpenVINO is not installed; pstn's `openvino` extra has it.") from None
    except ImportError as error:
        raise BackendUnavailableError(f"OpenVINO does not load ({error}). Reinstall it.") from None
    return openvino
