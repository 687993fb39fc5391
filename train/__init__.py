"""Models, data, training and evaluation in PyTorch. Its commands are its public interface."""

import os

# OpenMP reads this when torch loads. Its threads otherwise spin while they wait for one that another program has
# displaced, which makes training up to 11 times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Or the Hub's client, when it fetches weights, says which libraries and programs are calling it.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__all__: list[str] = []
