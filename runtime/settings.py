"""What a user chooses about running a model. Light to import, since --help needs it."""

from dataclasses import dataclass

BACKENDS = ("auto", "tensorrt", "cuda", "cpu", "openvino")
FLOAT_PRECISIONS = ("fp32", "fp16")
PRECISIONS = (*FLOAT_PRECISIONS, "int8")
MAX_BATCH = 256
MAX_SAMPLES = 64
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Capacity:
    """How much of a node one model may take. The defaults suit an 8 GB Orin Nano."""

    max_batch: int = 4
    workspace_mb: int = 1024
