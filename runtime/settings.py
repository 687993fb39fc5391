"""What a user chooses about a run. Light to import, since --help needs it."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from pstn.runtime.errors import SettingError

CPU_BACKENDS = ("cpu", "openvino")
BACKENDS = ("auto", "tensorrt", "cuda", *CPU_BACKENDS)
FLOAT_PRECISIONS = ("fp32", "fp16")
PRECISIONS = (*FLOAT_PRECISIONS, "int8")
"""Of a bundle's graphs."""
RUNNING_PRECISIONS = (*PRECISIONS, "bf16", "fastest")
NO_MODEL = "none"
"""In place of a bundle's path: insects are found and counted, and not named."""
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
WHOLE_REGION = (0.0, 0.0, 1.0, 1.0)


class TrapSettings(msgspec.Struct, frozen=True, kw_only=True):
    """How one trap's frames are read: pstn-infer's flags, Pipeline's arguments and season.toml's fields."""

    timezone: str | None = None
    species: str | tuple[str, ...] | None = None
    """The path of a list, or names."""
    detector: str = "auto"
    region: tuple[float, ...] = WHOLE_REGION
    min_size: float = MIN_SIZE
    sheet_width_mm: float | None = None
    time_from: str = "exif"
    video_clock: str = "auto"
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not is_region(self.region):
            remedy = "Give x, y, width and height as fractions that lie within the frame, as in [0.1, 0, 0.8, 0.9]."
            raise SettingError("region", self.region, remedy)
        if not 0.001 <= self.min_size <= 1:
            raise SettingError("min_size", self.min_size, "Give a fraction of the frame's width, from 0.001 to 1.")
        least, most = SHEET_WIDTHS_MM
        if self.sheet_width_mm is not None and not least <= self.sheet_width_mm <= most:
            raise SettingError("sheet_width_mm", self.sheet_width_mm, f"Give millimetres, from {least} to {most}.")
        for name, choices in {"detector": DETECTORS, "time_from": TIME_SOURCES, "video_clock": VIDEO_CLOCKS}.items():
            if getattr(self, name) not in choices:
                raise SettingError(name, getattr(self, name), f"Choose from {', '.join(choices)}.")


@dataclass(frozen=True)
class Capacity:
    """How much of a node one model may take. The defaults suit an 8 GB Orin Nano."""

    max_batch: int = 4
    workspace_mb: int = 1024
    threads: int | None = None
    """Of an engine on a CPU. None leaves it all cores."""


def is_region(sides: Sequence[float]) -> bool:
    """Say whether these are x, y, width and height, as fractions that lie within the frame."""
    if len(sides) != 4:
        return False
    x, y, width, height = sides
    return x >= 0 and y >= 0 and 0 < width <= 1.0001 - x and 0 < height <= 1.0001 - y
