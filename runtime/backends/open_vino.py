"""OpenVINO, which on x86 CPUs runs the same graphs faster than ONNX Runtime does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.backends.base import BuildFailedError, is_arm64
from pstn.runtime.backends.open_vino_parts import cut_around_backbone
from pstn.runtime.backends.usage_reporting import disable_usage_reporting
from pstn.runtime.bundle.graph import Graph
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError

_REDUCED = {"bf16": "bf16", "fp16": "f16"}
"""OpenVINO's names for the floats that a processor may have beside FP32."""


@dataclass(frozen=True)
class _CompiledPart:
    """A graph, or one of the parts into which it was cut, with OpenVINO's request and ports."""

    request: Any
    inputs: list[Any]
    outputs: list[Any]


class OpenVinoBackend:
    """Runs a graph in OpenVINO, one image at a time. On a CPU, static shapes gain more than batches do."""

    name = "openvino"

    def __init__(self, graph: Graph, threads: int | None = None) -> None:
        library = load_openvino()
        version = library.__version__.split("-")[0]
        self.precision = graph.precision
        self.device = f"OpenVINO {version}"
        self._input = graph.input_name
        is_reduced = graph.precision in native_floats()
        if graph.precision == "bf16" and not is_reduced:
            raise BuildFailedError("This processor has no bf16 instructions. Leave out --precision.")
        try:
            core = library.Core()
            model = core.read_model(graph.path_or_bytes())
            self._outputs = [_output_name(port, graph) for port in model.outputs]
            model.reshape({self._input: [1, *graph.reference.images.shape[1:]]})
            _replace_is_nan(library, model)
            if is_reduced:
                before, backbone, *after = cut_around_backbone(library, model, self._outputs)
                self._parts = [
                    _compile(core, before, "f32", threads),
                    _compile(core, backbone, _REDUCED[graph.precision], threads),
                    *(_compile(core, part, "f32", threads) for part in after),
                ]
            else:
                self._parts = [_compile(core, model, "f32", threads)]
        except RuntimeError as error:
            raise BuildFailedError(f"OpenVINO cannot compile the graph: {error}. Use --backend cpu.") from None

    def run(self, images: Pixels) -> Outputs:
        try:
            return join_outputs([self._run_one(image[None]) for image in images])
        except RuntimeError as error:
            raise PstnError(f"OpenVINO failed: {error}. Use --backend cpu.") from None

    def close(self) -> None:
        self._parts = []

    def _run_one(self, image: Pixels) -> Outputs:
        values: dict[str, Any] = {self._input: image}
        for part in self._parts:
            inputs = [values[min(port.names & values.keys())] for port in part.inputs]
            results = part.request.infer(inputs).to_tuple()
            for port, result in zip(part.outputs, results, strict=True):
                values |= dict.fromkeys(port.names, result)
        return {name: values[name] for name in self._outputs}


def _compile(core: Any, model: Any, float_type: str, threads: int | None) -> _CompiledPart:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        # Left alone, OpenVINO computes in bf16 wherever the CPU can, the geometry too.
        "INFERENCE_PRECISION_HINT": float_type,
        "INFERENCE_NUM_THREADS": str(threads or 0),
        "ENABLE_CPU_PINNING": "NO",
    }
    compiled = core.compile_model(model, "CPU", settings)
    return _CompiledPart(compiled.create_infer_request(), compiled.inputs, compiled.outputs)


def _output_name(port: Any, graph: Graph) -> str:
    """Return an output's own name. It also answers to those of the ops that OpenVINO has optimized away before it."""
    name: str = min(port.names & graph.reference.outputs.keys(), default=port.any_name)
    return name


def _replace_is_nan(library: Any, model: Any) -> None:
    """Write IsNaN(x) as x ≠ x. With AVX2 alone, OpenVINO 2026.5 fuses it wrongly, and an exported atan2 is always 0."""
    for op in model.get_ops():
        if op.get_type_name() == "IsNaN":
            value = op.input_value(0)
            differs = library.opset13.not_equal(value, value)
            op.output(0).replace(differs.output(0))


def native_floats() -> list[str]:
    """List the reduced floats to compute in here: FP16 on arm64 and bf16 elsewhere, given the instructions.

    An x86 with FP16 instructions has bf16 too, which is faster. It runs an FP16 graph in FP32, as any other x86 does.
    """
    capabilities = load_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    precision = "fp16" if is_arm64() else "bf16"
    return [precision] if precision.upper() in capabilities else []


def load_openvino() -> Any:
    """Import OpenVINO with its usage reporting off."""
    disable_usage_reporting()
    try:
        import openvino
    except ModuleNotFoundError:
        raise NotInstalledError("OpenVINO is not installed; pstn's `openvino` extra has it.") from None
    except ImportError as error:
        raise BackendUnavailableError(f"OpenVINO does not load ({error}). Reinstall it.") from None
    return openvino
