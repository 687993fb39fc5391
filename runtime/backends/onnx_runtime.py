"""ONNX Runtime, on the CPU or through its CUDA provider."""

from __future__ import annotations

import base64
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.backends.base import BuildFailedError
from pstn.runtime.backends.usage_reporting import disable_usage_reporting
from pstn.runtime.errors import BackendUnavailableError, NotInstalledError, PstnError
from pstn.runtime.io.threads import allowed_cores

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_ERRORS_ONLY = 3
# The first is slower than its two parts. The second would merge the Q/DQ pairs that layers need to themselves.
_SLOWER_ON_A_CPU = ["BiasGeluFusion", "CommonSubexpressionElimination"]
# An ONNX graph of one node, y = Conv(image, image), on 1×1×1×1 floats.
_ONE_CONVOLUTION = base64.b64decode(
    "CAg6WgoXCgVpbWFnZQoFaW1hZ2USAXkiBENvbnYSAWdaHwoFaW1hZ2USFgoUCAESEAoCCAEKAggB"
    "CgIIAQoCCAFiGwoBeRIWChQIARIQCgIIAQoCCAEKAggBCgIIAUIECgAQEQ=="
)


class OnnxRuntimeBackend:
    """Runs a graph in one ONNX Runtime session. Its `name` is `cpu` or `cuda`."""

    def __init__(
        self,
        graph: Path | bytes,
        precision: str,
        name: str = "cpu",
        *,
        input_name: str | None = None,
        profile: Path | None = None,
        threads: int | None = None,
    ) -> None:
        """Load a graph. With `profile`, closing writes a file of timings whose name starts with it."""
        library = load_onnx_runtime(name)
        self.name = name
        self.precision = precision
        self.device = f"ONNX Runtime {library.__version__}"
        options = session_options(library, threads)
        if profile:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile)
        # TF32 has a 10-bit mantissa, which cannot meet the FP32 limit.
        providers = [(_CUDA, {"use_tf32": "0"}), _CPU] if name == "cuda" else [_CPU]
        try:
            # ONNX Runtime prints its provider errors to stdout, which is for results.
            with contextlib.redirect_stdout(sys.stderr):
                source = graph if isinstance(graph, bytes) else str(graph)
                self._session = library.InferenceSession(
                    source,
                    options,
                    providers=providers,
                    disabled_optimizers=_SLOWER_ON_A_CPU if name == "cpu" else None,
                )
        except Exception as error:  # Its errors have no base class of their own.
            raise BuildFailedError(f"ONNX Runtime cannot load the graph: {error}. Run pstn-doctor.") from None
        if name == "cuda" and _CUDA not in self._session.get_providers():
            raise BackendUnavailableError(
                "ONNX Runtime could not start its CUDA provider, and would have used the CPU. "
                "Check the NVIDIA driver, CUDA and cuDNN with pstn-doctor."
            )
        self._session.disable_fallback()
        self._input = input_name or self._session.get_inputs()[0].name
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, images: Pixels) -> Outputs:
        try:
            values = self._session.run(self._names, {self._input: images})
        except Exception as error:
            raise PstnError(
                f"ONNX Runtime failed on a batch of {len(images)}: {error}. If memory ran out, lower --max-batch."
            ) from None
        return dict(zip(self._names, values, strict=True))

    def close(self) -> None:
        self._session = None


def session_options(library: Any, threads: int | None = None) -> Any:
    """Return the options that every ONNX Runtime session of pstn starts from."""
    options = library.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    # Left alone, it starts a thread per core of the machine, whatever taskset, SLURM or a container allows.
    if threads or allowed_cores() != os.cpu_count():
        options.intra_op_num_threads = threads or allowed_cores()
    # Between two runs its threads would spin, on the cores that decode the next frames.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def try_provider(backend: str) -> None:
    """Run one convolution, to find out whether a provider works.

    A provider is listed even if it does not work, and CUDA's looks for cuDNN only at its first convolution.
    """
    opened = OnnxRuntimeBackend(_ONE_CONVOLUTION, "fp32", backend)
    try:
        opened.run(np.ones((1, 1, 1, 1), np.float32))
    except PstnError as error:
        raise BackendUnavailableError(
            f"ONNX Runtime's {backend} provider cannot convolve ({error.__context__}). "
            "Reinstall pstn's `gpu` extra, which has cuDNN."
        ) from None


def load_onnx_runtime(backend: str) -> Any:
    """Import ONNX Runtime with its usage reporting off. For `cuda`, it must have that provider."""
    extra = "gpu" if backend == "cuda" else "cpu"
    disable_usage_reporting()
    try:
        import onnxruntime  # noqa: TID251
    except ModuleNotFoundError:
        raise NotInstalledError(
            f"ONNX Runtime is not installed; pstn's `{extra}` extra has it. On a Jetson, run ./install.sh jetson."
        ) from None
    except ImportError as error:
        raise BackendUnavailableError(f"ONNX Runtime does not load ({error}). Run pstn-doctor.") from None
    onnxruntime.disable_telemetry_events()  # For a program that imported it before pstn.
    if backend == "cuda":
        if _CUDA not in onnxruntime.get_available_providers():
            raise NotInstalledError(
                "This ONNX Runtime has no CUDA provider; pstn's `gpu` extra has one, in place of onnxruntime."
            )
        if hasattr(onnxruntime, "preload_dlls"):  # From 1.21, it finds the CUDA libraries that pip installed.
            with contextlib.redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
    return onnxruntime
