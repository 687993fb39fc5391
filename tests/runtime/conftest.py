import sys

import pytest

from tests.helpers import STAND_IN_GPU


@pytest.fixture
def stand_in_gpu(monkeypatch):
    """A fresh stand-in for a GPU, which must be left with nothing allocated and no context pushed."""
    modules = ("stand_in_device", "tensorrt", "pycuda", "pycuda.driver")
    for name in modules:
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(STAND_IN_GPU)
    from stand_in_device import gpu

    yield gpu
    for name in modules:
        sys.modules.pop(name, None)
    assert gpu.is_clean(), gpu
