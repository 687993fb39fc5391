"""What a user chooses about a run. Light to import, since --help needs it."""

from collections.abc import Sequence
from dataclasses import dataclass

CPU_BACKENDS = ("cpu", "openvino")
BACKENDS = ("auto", "tensorrt", "cuda", *CPU_BACKENDS)
FLOAT_PRECISIONS = ("fp32", "fp16")
PRECISIONS = (*FLOAT_PRECISIONS, "int8")
"""Of a bundle's graphs."""
RUNNING_PRECISIONS = (*PRECISIONS, "bf16", "fastest")
DETECTORS = ("auto", "sheet", "learned")
MIN_SIZE = 0.012
"""The shortest insect to report, as a fraction of the frame's width."""
MAX_BATCH = 256
MAX_SAMPLES = 64
MAX_SEED = 2**32 - 1
TIME_SOURCES = ("exif", "filename")
VIDEO_CLOCKS = ("auto", "utc", "local")
SHEET_WIDTHS_MM = (20, 10_000)
MAX_TRAP_NAME = 200
MAX_THREADS = 4096
SEASON_FIELDS = (
    *("frames", "database", "timezone", "species", "region", "sheet_width_mm"),
    *("exclude", "min_size", "detector", "time_from", "video_clock"),
)
"""What season.toml says of a trap beyond its deployment."""


@dataclass(frozen=True)
class Capacity:
    """How much of a node one model may take. The defaults suit an 8 GB Orin Nano."""

    max_batch: int = 4
    workspace_mb: int = 1024
    threads: int | None = None
    """Of an engine on a CPU. None leaves it all cores."""


def is_region(sides: Sequence[float]) -> bool:
    """Whether these are x, y, width and height, as fractions that lie within the frame."""
    if len(sides) != 4:
        return False
    x, y, width, height = sides
    return x >= 0 and y >= 0 and 0 < width <= 1.0001 - x and 0 < height <= 1.0001 - y
