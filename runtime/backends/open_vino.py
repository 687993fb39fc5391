"""OpenVINO, which on x86 CPUs runs the same graphs faster than ONNX Runtime does."""

from __future__ import annotations

from typing import Any

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.backends.base import BuildFailedError, is_arm64
from pstn.runtime.backends.open_vino_parts import cut_around_backbone
from pstn.runtime.backends.usage_reporting import disable_usage_reporting
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError

_REDUCED = {"bf16": "bf16", "fp16": "f16"}
"""OpenVINO's names for the floats that a processor may have beside FP32."""


class OpenVinoBackend:
    """It answers one image at a time, since static shapes gain more on a CPU than batches do."""

    name = "openvino"

    def __init__(self, graph: Graph, threads: int | None = None) -> None:
        library = load_openvino()
        self.precision, self.device = graph.precision, f"OpenVINO {library.__version__.partition('-')[0]}"
        self._input, self._outputs = graph.input_name, list(graph.reference.outputs)
        is_reduced = graph.precision in native_floats()
        if graph.precision == "bf16" and not is_reduced:
            raise BuildFailedError("This processor has no bf16 instructions. Leave out --precision.")
        # Left alone, it computes in bf16 wherever the CPU can, the geometry too.
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        settings |= {"INFERENCE_NUM_THREADS": str(threads or 0), "ENABLE_CPU_PINNING": "NO"}
        try:
            model = (core := library.Core()).read_model(graph.path)
            # An output also answers to the names of the operations that OpenVINO has optimized away before it.
            self._outputs = [min(port.names & {*self._outputs}, default=port.any_name) for port in model.outputs]
            model.reshape({self._input: [1, *graph.reference.images.shape[1:]]})
            _replace_is_nan(library, model)
            parts = cut_around_backbone(library, model, self._outputs) if is_reduced else [model]
            hints = [
                {"INFERENCE_PRECISION_HINT": _REDUCED[graph.precision]} if n == 1 else {} for n in range(len(parts))
            ]
            compiled = [
                core.compile_model(part, "CPU", settings | hint) for part, hint in zip(parts, hints, strict=True)
            ]
        except RuntimeError as error:
            raise BuildFailedError(f"OpenVINO cannot compile the graph: {error}. Use --backend cpu.") from None
        self._parts = [(part.create_infer_request(), part.inputs, part.outputs) for part in compiled]

    def run(self, images: Pixels) -> Outputs:
        try:
            return join_outputs([self._run_one(image[None]) for image in images])
        except RuntimeError as error:
            raise PstnError(f"OpenVINO failed: {error}. Use --backend cpu.") from None

    def close(self) -> None:
        self._parts = []

    def _run_one(self, image: Pixels) -> Outputs:
        values: dict[str, Any] = {self._input: image}
        for request, inputs, outputs in self._parts:
            taken = [next(values[name] for name in port.names if name in values) for port in inputs]
            for port, value in zip(outputs, request.infer(taken).to_tuple(), strict=True):
                values |= dict.fromkeys(port.names, value)
        return {name: values[name] for name in self._outputs}


def _replace_is_nan(library: Any, model: Any) -> None:
    """Write IsNaN(x) as x ≠ x. With AVX2 alone, OpenVINO 2026.5 fuses it wrongly, and an exported atan2 is always 0."""
    for op in model.get_ops():
        if op.get_type_name() == "IsNaN":
            op.output(0).replace(library.opset13.not_equal(op.input_value(0), op.input_value(0)).output(0))


def native_floats() -> list[str]:
    """List the reduced floats to compute in here: FP16 on arm64 and bf16 elsewhere, given the instructions.

    An x86 with FP16 instructions has bf16 too, which is faster. It runs an FP16 graph in FP32, as any other x86 does.
    """
    capabilities = load_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    precision = "fp16" if is_arm64() else "bf16"
    return [precision] if precision.upper() in capabilities else []


def load_openvino() -> Any:
    disable_usage_reporting()
    try:
        import openvino
    except ModuleNotFoundError:
        raise NotInstalledError("OpenVINO is not installed; pstn's `openvino` extra has it.") from None
    except ImportError as error:
        raise BackendUnavailableError(f"OpenVINO does not load ({error}). Reinstall it.") from None
    return openvino
