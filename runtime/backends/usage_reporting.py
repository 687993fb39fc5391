"""Keeping the inference libraries from reporting to their makers over the network."""

import os
import sys


def disable_usage_reporting() -> None:
    """Turn off the usage reports of ONNX Runtime and OpenVINO. Call it before they are imported, when they decide."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # OpenVINO reports unless this package is missing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
