import pytest
import torch

from pstn.train import device
from tests.helpers import SMALL_SWIN, call, write_recipe


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A stand-in for /dev and the PCI bus, on which torch finds no GPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(device, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path


def test_training_names_a_gpu_that_torch_cannot_use(machine, few_photos):
    (machine / "nvidia0").touch()
    recipe = write_recipe(machine / "r.toml", SMALL_SWIN | {"localizer_steps": 0, "probe_views": 0, "epochs": 0})
    told = call("pstn-train", "--data", few_photos, "--out", machine / "ours.pt", "--recipe", recipe).stderr
    assert told.count("has an NVIDIA GPU") == 1
    assert "docs/deployment.md" in told


@pytest.mark.parametrize(
    ("vendor", "kind", "visible", "warns"),
    [
        ("0x10de", "0x030200", "0", True),
        ("0x10de", "0x030200", "", False),
        ("0x10de", "0x060400", "0", False),
        ("0x8086", "0x030000", "0", False),
    ],
)
def test_a_gpu_without_a_driver_is_found_on_the_bus(machine, monkeypatch, caplog, vendor, kind, visible, warns):
    gpu = machine / "pci" / "0000:01:00.0"
    gpu.mkdir(parents=True)
    (gpu / "vendor").write_text(f"{vendor}\n")
    (gpu / "class").write_text(f"{kind}\n")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert device.best_device().type == "cpu"
    assert ("has an NVIDIA GPU" in caplog.text) == warns
