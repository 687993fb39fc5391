"""Models, data, training and evaluation in PyTorch. Its commands are its public interface."""

import os

# OpenMP reads this when torch loads. Its threads otherwise spin while they wait for one that another program has
# displaced, which makes training up to 11 times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__all__: list[str] = []
