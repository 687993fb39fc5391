"""OpenVINO, which on x86 CPUs runs the same graphs faster than ONNX Runtime does."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError

# Left alone, it computes in bf16 wherever the CPU can, the geometry too.
_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}


class OpenVinoBackend:
    name = "openvino"

    def __init__(self, graph: Path, precision: str) -> None:
        library = load_openvino()
        self.precision, self.device = precision, f"OpenVINO {library.__version__.partition('-')[0]}"
        try:
            compiled = library.Core().compile_model(graph, "CPU", _SETTINGS)
        except RuntimeError as error:
            raise PstnError(f"OpenVINO cannot compile the graph: {error}. Use --backend cpu.") from None
        self._request = compiled.create_infer_request()

    def run(self, images: Pixels) -> Outputs:
        try:
            return {port.any_name: values for port, values in self._request.infer({"image": images}).items()}
        except RuntimeError as error:
            raise PstnError(
                f"OpenVINO failed on a batch of {len(images)}: {error}. If memory ran out, lower --max-batch."
            ) from None

    def close(self) -> None:
        self._request = None


def load_openvino() -> Any:
    # Importing it reports to its maker over the network, unless this package is missing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        import openvino
    except ModuleNotFoundError:
        raise NotInstalledError("OpenVINO is not installed; pstn's `openvino` extra has it.") from None
    except ImportError as error:
        raise BackendUnavailableError(f"OpenVINO does not load ({error}). Reinstall it.") from None
    return openvino
