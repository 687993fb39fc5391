"""From a checkpoint to a bundle that has passed the parity gate. pstn-export is its public interface."""

from pstn.runtime.backends.usage_reporting import disable_usage_reporting

__all__: list[str] = []

# Here, because PyTorch's exporter and the quantizer import ONNX Runtime for themselves.
disable_usage_reporting()
