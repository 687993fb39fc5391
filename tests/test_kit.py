"""Gathering a kit with real pip from a folder of tiny wheels, and installing it. tests/node/ has the real wheels."""

import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import gather_kit
from gather_kit import Node

HERE = Node(platform.machine(), "{}.{}".format(*sys.version_info))
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a kit is for Linux")


def write_wheel(folder, name, *lines, tag="py3-none-any"):
    with zipfile.ZipFile(folder / f"{name}-1-{tag}.whl", "w") as wheel:
        described = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1", *lines]
        wheel.writestr(f"{name}-1.dist-info/METADATA", "\n".join(described))
        wheel.writestr(f"{name}-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}")


@pytest.fixture
def gather(tmp_path, monkeypatch):
    """Gathers into tmp_path/kit. pip's only source is a folder, and pstn's wheel has a few made-up needs."""
    (index := tmp_path / "index").mkdir()
    write_wheel(index, "pip")
    write_wheel(index, "decoder", tag="py3-none-manylinux_2_28_aarch64")
    write_wheel(index, "decoder", tag="py3-none-manylinux2014_x86_64")
    write_wheel(index, "server", "Requires-Dist: backport; python_version == '3.99'")
    write_wheel(index, "backport", "Requires-Dist: helper")
    for name in ("helper", "trainer"):
        write_wheel(index, name)
    for name, value in {"NO_INDEX": "1", "FIND_LINKS": str(index), "CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    real_pip = gather_kit._pip

    def pip(command, *arguments):
        if command != "wheel":
            return real_pip(command, *arguments)
        folder = Path(arguments[arguments.index("--wheel-dir") + 1])
        folder.mkdir()
        needs = {"cpu-headless": "decoder", "review": "server", "train": "trainer"}
        lines = [f"Provides-Extra: {extra}\nRequires-Dist: {name}; extra == '{extra}'" for extra, name in needs.items()]
        return write_wheel(folder, "pstn", *lines)

    monkeypatch.setattr(gather_kit, "_pip", pip)
    return lambda node: gather_kit.gather(tmp_path / "kit", [node])


def refusal(tmp_path, kind="cpu"):
    command = ["sh", tmp_path / "kit" / "install.sh", kind, tmp_path / "pstn"]
    done = subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert not (tmp_path / "pstn").exists()
    return done.stderr


def test_a_kit_has_what_the_node_needs_and_this_machine_does_not(gather, tmp_path):
    gather(Node("aarch64", "3.99"))
    wheels = sorted(path.name for path in (tmp_path / "kit" / "wheels").iterdir())
    assert [name.partition("-")[0] for name in wheels] == ["backport", "decoder", "helper", "pip", "pstn", "server"]
    assert "decoder-1-py3-none-manylinux_2_28_aarch64.whl" in wheels
    assert f"gather cpu KIT --machine {HERE.machine} --python {HERE.python}" in refusal(tmp_path)


def test_a_failed_gathering_leaves_the_earlier_kit_and_a_damaged_kit_installs_nothing(gather, tmp_path):
    gather(HERE)
    before = {path: path.read_bytes() for path in (tmp_path / "kit").rglob("*.*")}
    with pytest.raises(SystemExit, match="pip failed"):
        gather(Node("riscv64", HERE.python))
    assert {path: path.read_bytes() for path in (tmp_path / "kit").rglob("*.*")} == before
    assert "A kit sets up a pi or a cpu node" in refusal(tmp_path, "jetson")
    next((tmp_path / "kit" / "wheels").glob("server-*")).write_bytes(b"cut short")
    assert "The kit is damaged or incomplete" in refusal(tmp_path)


def test_a_folder_of_other_files_is_not_made_a_kit(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(SystemExit, match="holds other files"):
        gather_kit.gather(tmp_path, [HERE])
