"""The manual's commands, as typed, on drawn moths. The recipes are smaller, and the GPU and GBIF are stand-ins."""

import os
import re
import shlex
import shutil
import sys
import zipfile
from datetime import datetime, timedelta
from importlib import import_module
from pathlib import Path

import pytest
from PIL import Image

from examples.drawn_moths import NEWCOMERS, SPECIES
from examples.drawn_night import Night
from pstn.runtime import Review, read_visits
from tests.helpers import (
    ROOT,
    SMALL_CONVNET,
    SMALL_DETECTOR,
    SMALL_SWIN,
    STAND_IN_GPU,
    call,
    finish,
    start,
    write_recipe,
)
from tests.runtime.cards import ZONE
from tests.test_commands import COMMANDS
from tests.train.gbif_downloads import PhotoServer, drawn_records, write_download

README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *DOCS]
EVENING = datetime(2025, 7, 1, 22)
CHECKLIST = "species,family\nCaerulea nova,Fictidae\n"
RUN_ELSEWHERE = {
    "--camera": "tests/runtime/test_camera.py",
    "--ray |^ray start": "tests/runtime/test_season.py",
    "^pstn-compare": "tests/train/test_comparison.py",
    "^torchrun|^srun": "tests/train/test_distributed.py",
    "^python3 -m venv|^pip install": "tests/installs.sh",
    r"^\./install.sh|^\. ~/pstn": "tests/node/test_server_installs.py",
    "^sh kit/": "tests/node/test_pi_install.py",
    "^examples/roll-out.sh": "tests/export/test_updates.py",
    "^sudo": "tests/runtime/test_unattended.py",
    "make |pytest": "Makefile",
}
"""Commands that need more than files, and what stands in for that."""
NOT_RUN = "^python -m benchmarks"
"""The measurements on real data."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def lines_of(block):
    return block.replace("\\\n", " ").splitlines()


def is_run_here(line):
    return not any(re.search(pattern, line) for pattern in (*RUN_ELSEWHERE, NOT_RUN))


def commands_of(pages):
    """Return the lines of each shell block, under a name such as `cards-2`."""
    found = {}
    for page in pages:
        for number, block in enumerate(blocks(page, "sh"), 1):
            found[f"{page.stem}-{number}"] = lines_of(block)
    return found


def save_a_card_of_a_new_species(folder):
    return Night(9, 1, 3, {"nova": NEWCOMERS["caerulea_nova"]}).save(folder, 16, EVENING - timedelta(9), 300)


def name_every_visit(database):
    with Review(database, person="Ada") as review:
        review.name([visit.visit for visit in read_visits(database)], "Caerulea nova")


BLOCKS = commands_of(PAGES)
RUNNABLE_IN_DOCS = [name for name, lines in commands_of(DOCS).items() if any(map(is_run_here, lines))]


@pytest.fixture(scope="module")
def prepared(calibrated_bundle, photos, tmp_path_factory):
    """A folder with each file that the manual's commands take."""
    folder = tmp_path_factory.mktemp("manual")
    for name in ("moths", "eu-moths"):
        (folder / name).symlink_to(photos)
    shutil.copytree(calibrated_bundle, folder / "ours.pstn")
    shutil.copy(calibrated_bundle.with_suffix(".pt"), folder / "ours.pt")
    call(
        "pstn-calibrate", "--checkpoint", folder / "ours.pt", "--data", photos, "--wanted-precision", 0.7, "--teachable"
    )
    for seed, name in enumerate(["card", "cards/north", "cards/south"]):
        Night(seed, arrivals_per_frame=1).save(folder / name, 3, EVENING + timedelta(seed), 10)
    (folder / "export").mkdir()
    shutil.copy(min((folder / "card").iterdir()), folder / "export" / "a.jpg")
    (folder / "export" / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    families = "".join(f"{species},Fictidae\n" for species in SPECIES)
    (folder / "checklist.csv").write_text(CHECKLIST + families)
    (folder / "eu-moths-taxonomy.csv").write_text("class,family\n" + families)
    for name in ("season.toml", "deployment.toml"):
        shutil.copy(ROOT / "examples" / name, folder)
    Image.open(photos / "narrow_red" / "0.png").save(folder / "moth.jpg", quality=98)

    earlier = save_a_card_of_a_new_species(folder / "earlier")
    flags = ("--model", folder / "ours.pstn", "--timezone", ZONE, "--trap", "card")
    call("pstn-infer", earlier, "--db", folder / "night.sqlite", *flags)
    name_every_visit(folder / "night.sqlite")
    return folder


@pytest.fixture
def _in_a_copy(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy", symlinks=True))


def smaller(words, folder):
    """Return the flags that shrink a training, and spare its download."""
    base = words[words.index("--recipe") + 1] if "--recipe" in words else "paper"
    if "detector" in words:
        settings = SMALL_DETECTOR | {"epochs": 1, "steps_per_epoch": 2}
    elif base == "fast":
        settings = {"base": base, **SMALL_CONVNET, "localizer_steps": 100}
    else:
        settings = {
            "base": base,
            **SMALL_SWIN,
            "localizer_steps": 5,
            "head_blocks": 2,
            "trainable_blocks": 1,
            "epochs": 0,
        }
    return ["--recipe", write_recipe(folder / "small.toml", settings), "--weights", "none"]


def run(line):
    """Run one line of the manual in the working folder, and check that it ends as it should."""
    words = shlex.split(line, comments=True)
    if words[0] == "pstn-train":
        call(*words, *smaller(words, Path.cwd()))
    elif words[0] == "pstn-photos":
        Path("moths").unlink(missing_ok=True)  # The commands that follow must do with what this one fetches.
        with PhotoServer() as server:
            write_download(Path("download.zip"), drawn_records(server, 20))
            call(*words, *server.flags)
    elif words[0] == "pstn-review" and not {"--copy-to", "--import"} & set(words):
        with start(*(word.replace("0.0.0.0", "127.0.0.2") for word in words), "--port", 0) as server:
            link = server.stdout.readline()
            server.terminate()
        assert link.startswith("http://127.0.0.")
    elif {"--trt", "--build-engine"} & set(words):
        _, log = finish(start(*words, env={"PYTHONPATH": os.pathsep.join([str(STAND_IN_GPU), *sys.path])}))
        assert "Backend: tensorrt" in log
    elif words[0] == "pstn-eval" and {"--db", "--against"} <= set(words):
        assert "it takes 20 to pass a model" in call(*words, status=1).stderr  # Only a few visits are reviewed.
    elif words[:2] == ["pstn-doctor", "--db"]:
        assert words[2] in call(*words, status=1).output  # No node is recording.
    else:
        call(*words)


@pytest.mark.slow
def test_the_readme_leads_from_a_first_card_to_a_published_archive(tmp_path, monkeypatch):
    """Each command has only what the README tells a reader to bring, and what the commands before it made."""
    monkeypatch.chdir(tmp_path)
    save_a_card_of_a_new_species(tmp_path / "card")
    Path("checklist.csv").write_text(CHECKLIST)
    shutil.copy(ROOT / "examples" / "deployment.toml", tmp_path)

    for lines in commands_of([README]).values():
        for line in filter(is_run_here, lines):
            run(line)
            if line.startswith("pstn-review"):
                name_every_visit("night.sqlite")

    with zipfile.ZipFile("archive.zip") as archive:
        occurrences = archive.read("occurrence.csv").decode().splitlines()[1:]
    assert len(occurrences) == len(read_visits("night.sqlite")) > 0
    assert all("Caerulea nova" in occurrence for occurrence in occurrences)


@pytest.mark.slow
@pytest.mark.usefixtures("_in_a_copy")
@pytest.mark.parametrize("block", RUNNABLE_IN_DOCS)
def test_a_block_of_commands_runs(block):
    if any("better.pstn" in line for line in BLOCKS[block]):  # With two bundles, each command needs --model.
        shutil.copytree("ours.pstn", "better.pstn")
    for line in filter(is_run_here, BLOCKS[block]):
        run(line)


@pytest.mark.slow
@pytest.mark.usefixtures("_in_a_copy")
def test_the_python_examples_run(capsys):
    a_card, a_review, one_photo = blocks(ROOT / "docs" / "python.md", "python")
    exec(a_card, names := {})
    assert len(capsys.readouterr().out.splitlines()) == 3
    assert len(names["visits"]) == len(read_visits("night.sqlite")) > 3
    exec(a_review.replace("review.undo()", "named = read_visits('night.sqlite'); review.undo()"), names)
    assert [visit.taxon for visit in names["named"] if visit.verified][:2] == ["Noctua pronuba"] * 2
    assert "Noctua pronuba" not in [visit.taxon for visit in read_visits("night.sqlite")]
    exec(one_photo.replace("Noctua pronuba", "Narrow red").replace("Noctua comes", "Spotted green"), names)
    assert names["prediction"].top[0].label == "narrow_red"


@pytest.mark.parametrize("block", BLOCKS)
def test_each_command_is_well_formed(block):
    for line in BLOCKS[block]:
        words = shlex.split(line, comments=True)
        assert all((ROOT / test).exists() for pattern, test in RUN_ELSEWHERE.items() if re.search(pattern, line))
        if first := next((word for word in words if word in COMMANDS and "--help" not in words), None):
            if words[0] != "sudo":
                import_module(COMMANDS[first]).main.make_context(first, words[words.index(first) + 1 :])
        elif "make" in words:
            assert f"\n{words[-1]}:" in (ROOT / "Makefile").read_text()
        elif words[:2] == ["python", "-m"]:
            assert (ROOT / f"{words[2].replace('.', '/')}.py").exists()
        else:
            assert not is_run_here(line)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_leads_to_each_page():
    readme = README.read_text(encoding="utf-8")
    assert not [page.name for page in DOCS if f"(docs/{page.name})" not in readme]


def test_each_page_that_the_source_names_exists():
    files = [ROOT / "install.sh", ROOT / "Makefile"]
    for folder in ("runtime", "train", "calibration", "export", "examples", "benchmarks"):
        for suffix in ("py", "toml", "sh", "service", "html", "js"):
            files += (ROOT / folder).rglob(f"*.{suffix}")
    named = set()
    for file in files:
        named.update(re.findall(r"docs/[\w-]+\.md", file.read_text(encoding="utf-8")))
    assert named
    assert not [name for name in named if not (ROOT / name).exists()]


def test_each_path_in_the_map_of_the_code_exists():
    architecture = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`((?:runtime|train|calibration|export|tests)/[\w/.]*)", architecture)
    assert paths
    assert not [path for path in paths if not (ROOT / path).exists()]
