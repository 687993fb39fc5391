"""The PyTorch model as a function from arrays to outputs: what every graph and engine is held to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.train.model.network import Model


@dataclass(frozen=True)
class Eager:
    model: Model
    noise: Tensor
    temperature: float = 1.0

    def __call__(self, images: Pixels) -> Outputs:
        """N×H×W×3 of any length, run a few at a time."""
        step = max(1, self.model.recipe.views_at_once // len(self.noise))
        parts = []
        with torch.no_grad(), _without_tf32():
            for start in range(0, len(images), step):
                pixels = torch.tensor(images[start : start + step], device=self.model.grid.device)
                outputs = self.model(pixels, self.noise).outputs(self.temperature)
                parts.append({name: values.cpu().numpy() for name, values in outputs.items()})
        return join_outputs(parts)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def _without_tf32() -> Iterator[None]:
    """On Ampere, FP32 otherwise means a 10-bit mantissa."""
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before
