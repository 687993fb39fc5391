import csv
import shutil

import pytest
from filelock import FileLock
from PIL import Image

from pstn.runtime import PstnError
from pstn.train.choices import METHODS
from pstn.train.comparison.plan import Row, read_plan, run_name, trained_as
from pstn.train.comparison.runs import PAPERS_SETS, Conditions, Result
from pstn.train.comparison.tables import as_markdown, over_seeds, summarize
from pstn.train.recipe import Recipe
from tests.helpers import ROOT, call

PLAN = """
species = 3
turns = 2
seeds = [0, 1]
methods = ["augmented", "token-gauss"]
samples = [2, 1]
ablations."=1+1 $x^$|" = { posterior = "point" }
[recipe]
backbone = "test_resnet"
weights = "none"
input_size = 32
samples = 2
training_samples = 1
localizer_steps = 0
head_layers = [2]
probe_views = 2
epochs = 0
"""


def test_a_plan_is_shared_continued_and_tabled(photos, tmp_path):
    (plan := tmp_path / "plan.toml").write_text(PLAN)
    out, flags = tmp_path / "out", (plan, "--data", photos, "--out", tmp_path / "out")
    (out / "runs").mkdir(parents=True)
    with FileLock(out / "runs" / f"{run_name(trained_as(read_plan(plan)[1][0].recipes[1]))}.lock"):
        assert "Another process" in call("pstn-compare", *flags).stderr
    assert len(list(out.glob("runs/*.json"))) == 7
    result = call("pstn-compare", *flags)
    assert result.stderr.count("Training ") == 1
    assert len(list(out.glob("runs/*.pt"))) == 6
    assert result.stdout.strip() == (out / "table.md").read_text().strip()
    with (out / "table.csv").open(encoding="utf-8-sig") as file:
        rows = {row.pop("name"): row for row in csv.DictReader(file)}
    assert list(rows) == ["augmented", "token-gauss", "unchanged", "'=1+1 $x^$|", "1", "2"]
    assert {row["seeds"] for row in rows.values()} == {"2"}
    assert rows["token-gauss"]["roto_scaled"] == rows["2"]["roto_scaled"]
    gain = float(rows["token-gauss"]["sheared"]) - float(rows["augmented"]["sheared"])
    assert float(rows["token-gauss"]["sheared_difference"]) == pytest.approx(gain, abs=0.002)
    assert (rows["augmented"]["sheared_difference"], rows["2"]["baseline"]) == ("", "1")
    assert float(rows["augmented"]["plain"]) > 50
    assert float(rows["2"]["gigamacs"]) > float(rows["1"]["gigamacs"])
    assert all(Image.open(out / name).width > 500 for name in ("ablations.png", "samples.png"))

    fewer = shutil.copytree(photos, tmp_path / "fewer")
    (fewer / "narrow_red" / "0.png").unlink()
    assert "other photos" in call("pstn-compare", plan, "--data", fewer, "--out", out, status=1).stderr
    moved = shutil.copytree(photos, tmp_path / "moved")
    (moved / "narrow_red" / "0.png").rename(moved / "banded_brown" / "mistaken.png")
    assert "labels" in call("pstn-compare", plan, "--data", moved, "--out", out, status=1).stderr


def test_a_paired_interval_leaves_out_what_both_rows_get_wrong():
    rows = [Row("methods", name, (Recipe(method=name),), name == "vanilla") for name in ("vanilla", "augmented")]
    correct = ([0, 0.5] * 50, [0.25, 0.75] * 50)
    results = {
        run_name(row.recipes[0]): Result(Conditions("", 0, 4), dict.fromkeys(PAPERS_SETS, shares), 1, 1)
        for row, shares in zip(rows, correct, strict=True)
    }
    assert "| augmented | +25.0 (+25.0 to +25.0) |" in "".join(as_markdown(summarize(rows, results)))


def test_the_interval_covers_both_photos_and_seeds():
    assert over_seeds([[1, 0] * 200]) == pytest.approx((50, 45.1, 54.9), abs=0.5)
    assert over_seeds([[0.6] * 400, [0.8] * 400]) == pytest.approx((70, 60, 80))


@pytest.mark.parametrize("name", ["paper-comparison.toml", "small-comparison.toml"])
def test_the_example_plans_cover_every_method(name):
    assert {row.name for row in read_plan(ROOT / "examples" / name)[1]} >= {*METHODS, "1", "2", "4", "8"}


def test_the_swin_plan_trains_one_model_for_all_values_of_s():
    rows = read_plan(ROOT / "examples" / "swin-comparison.toml")[1]
    assert (len(rows), len({run_name(trained_as(row.recipes[0])) for row in rows})) == (9, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "sets nothing"), ("seeds = [1]", "no run"), ('methods = ["sten"]', "sten"), ("samples = [0]", "samples")],
)
def test_a_faulty_plan_is_refused_before_any_run(tmp_path, text, message):
    (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(PstnError, match=message):
        read_plan(tmp_path / "plan.toml")
