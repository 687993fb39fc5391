"""The README's commands, as typed. Only the recipe is a smaller one, and the GPU a stand-in."""

import re
import shlex
from datetime import datetime

import pytest
from PIL import Image

from examples.drawn_night import Night
from tests.helpers import ROOT, SMALL_CONVNET, STAND_IN_GPU, call, finish, start, write_recipe

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(block):
    return [shlex.split(line, comments=True) for line in block.splitlines()]


def test_the_workflow_runs(photos, tmp_path, monkeypatch, capsys):
    setup, workflow, on_a_gpu = map(commands, re.findall(r"```sh\n(.*?)```", README, re.DOTALL))
    assert all(f"\n{target}:" in (ROOT / "Makefile").read_text() for _, target in setup)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "moths").symlink_to(photos)
    night = Night(seed=0, arrivals_per_frame=1)
    night.save(tmp_path / "card", 4, datetime(2025, 7, 1, 22), 10)
    smaller = {"base": "fast", **SMALL_CONVNET, "localizer_steps": 100}
    workflow[0] += ["--recipe", write_recipe(tmp_path / "small.toml", smaller)]
    for words in workflow:
        call(*words)
    assert (tmp_path / "night.html").read_text(encoding="utf-8").count("data:image/") >= 2

    export, doctor, camera = on_a_gpu
    stand_in = {"PYTHONPATH": str(STAND_IN_GPU)}
    assert "Backend: tensorrt" in finish(start(*export, env=stand_in))[1]
    assert "ours.pstn" in finish(start(*doctor))[0]
    assert camera == ["pstn-infer", "--camera", "/dev/video0"]  # test_camera.py runs it.

    Image.open(photos / "narrow_red" / "0.png").save("moth.jpg", quality=98)
    one_photo, a_card = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(one_photo, names := {})
    # So small a model may not be safe enough to state its best candidate.
    assert names["moth"].top[0].label == "narrow_red"
    assert capsys.readouterr().out.startswith(f"{names['moth'].label} ")
    exec(a_card, {})
    assert capsys.readouterr().out.splitlines()[4:] == [f"{len(night.arrived)} visits"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
