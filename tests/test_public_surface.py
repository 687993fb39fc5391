"""What the manual and `--help` show, which users' programs may rely on. Removing any of it needs an upgrade step."""

import inspect
import json
import re
from dataclasses import fields
from importlib import import_module

import msgspec
import pytest

import pstn.runtime
from pstn.runtime import Candidate, Classifier, NamedDetection, Pipeline, Prediction, Record, Review, Visit, read_visits
from pstn.runtime.reports.deployment import Deployment
from pstn.runtime.store.heartbeat import Heartbeat
from pstn.train.choices import METHODS
from pstn.train.comparison.plan import Plan
from pstn.train.detector.recipe import DetectorRecipe
from pstn.train.recipe import Recipe
from tests.helpers import ROOT, call
from tests.test_commands import COMMANDS

FLAGS = {
    "pstn": "--completion",
    "pstn-bench": "--model --backend --precision --repeats --max-batch --json",
    "pstn-calibrate": "--checkpoint --data --wanted-precision --taxonomy --not-moths --teachable",
    "pstn-compare": "--data --out --fold",
    "pstn-doctor": "--model --db --json",
    "pstn-eval": "--model --data --fold --backend --precision --against --set --turns --answers --pictures --json "
    "--taxonomy --sheets --not-moths --boxes --db --detector --min-size --species",
    "pstn-export": "--checkpoint --out --trt --precision --samples --seed --data --max-batch --workspace "
    "--detector --bundle",
    "pstn-infer": "--camera --model --crops --backend --precision --format --db --timezone --time-from --species "
    "--region --min-size --save-frames --max-frames --resolution --interval --stall-seconds "
    "--max-batch --workspace --build-engine --trap --exclude --reidentify --video-clock --keep-frames --keep-frames-gb "
    "--sheet-width-mm --detector --threads --dry-run --correct",
    "pstn-photos": "--out --per-species --species --stated-adults-only --longest-side --pause --allow-address",
    "pstn-report": "--db --format --out --deployment --skip-damaged --verified-only --min-confidence --count "
    "--species --with-unverified",
    "pstn-season": "--db --model --workers --ray --merge --backend --precision --max-batch --workspace",
    "pstn-review": "--db --host --port --person --copy-to --import --since --with-positions --species",
    "pstn-teach": "--checkpoint --out --db --data --taxonomy --wanted-precision --force --insist",
    "pstn-train": "--wanted-precision --not-moths "
    "--data --out --recipe --backbone --weights --method --epochs --samples --fold --seed --resume "
    "--taxonomy --task --frames --boxes --start-from",
}
SETTINGS = """method samples seed backbone backbone_options weights input_size head_layers head_blocks head_bands
pooling kept_tokens dropout localizer_reads pose_form posterior stages glimpses localizer_width token_grid token_stem
coarse_angle scale_range stretch shear_range sheared framing straighten flip blur_or_sharpen degrade loose_boxes
trap_views field_views pose_jitter far_poses localizer_steps localizer_learning_rate localizer_optimizer
localizer_augmentation narrowed probe_views class_views plain_share probe_shrinkage refit epochs training_samples
freeze_localizer batch views_at_once trainable_blocks learning_rate weight_decay gradient_norm label_smoothing
alignment_weight align fit_spread kl_weight kl_cycles workers validation_share"""
METHOD_NAMES = """vanilla augmented stn head-stn polar log-polar diffeo pstn-gamma pstn-gauss token-gamma token-gauss
equivariant"""
PYTHON_NAMES = "Candidate Classifier NamedDetection Pipeline Prediction PstnError Record Review Visit read_visits"
ARGUMENTS = {
    Pipeline: """bundle timezone db trap species detector region min_size sheet_width_mm time_from video_clock
        save_frames backend precision max_batch workspace_mb threads""",
    Pipeline.run: "exclude max_frames correct",
    Pipeline.watch: "camera interval resolution stall_seconds keep_frames keep_frames_gb max_frames",
    Pipeline.process: "pixels time",
    Review: "person species",
    Review.name: "insist",
    Review.join: "visits",
    Review.split: "visit at",
    Classifier: "bundle backend precision species max_batch workspace_mb threads",
    read_visits: "database species",
}


def shown_in(*pages):
    """Return the words that these pages of docs/ set as code."""
    words = set()
    for page in pages:
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        for code in re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL):
            words.update(re.findall(r"[\w-]+", code))
    return words


def assert_public(names, present, *pages):
    """Check that the product has these names, and that the pages show them."""
    promised = set(names.split())
    assert not promised - set(present), "the product lacks these"
    assert not promised - shown_in(*pages), "the manual does not show these"


def field_names(record_type):
    is_struct = issubclass(record_type, msgspec.Struct)
    return [field.name for field in (msgspec.structs.fields(record_type) if is_struct else fields(record_type))]


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    parameters = import_module(COMMANDS[command]).main.params
    present = {flag for parameter in parameters for flag in parameter.opts}
    assert not set(FLAGS[command].split()) - present


def test_recipes():
    assert_public(SETTINGS, field_names(Recipe), "training.md", "method.md")
    assert_public(METHOD_NAMES, METHODS, "method.md")


@pytest.mark.parametrize(
    ("record_type", "pages"),
    [
        (Recipe, ["training.md", "method.md"]),
        (DetectorRecipe, ["detection.md"]),
        (Plan, ["comparison.md"]),
        (Deployment, ["reports.md"]),
        (Visit, ["reports.md"]),
        (Heartbeat, ["unattended.md"]),
        (Record, ["formats.md"]),
        (NamedDetection, ["formats.md"]),
    ],
)
def test_the_manual_shows_each_field(record_type, pages):
    """Messages and docstrings send users to these pages for the fields."""
    assert not set(field_names(record_type)) - shown_in(*pages)


def test_python_names(bundle):
    assert sorted(pstn.runtime.__all__) == PYTHON_NAMES.split()
    assert_public(PYTHON_NAMES, pstn.runtime.__all__, "python.md")
    assert_public("run watch process reidentify close", dir(Pipeline), "python.md")
    assert_public("name join split undo close", dir(Review), "python.md")
    assert_public("label confidence top angle taxon rank taxon_probability", field_names(Prediction), "python.md")
    assert_public("label probability", field_names(Candidate), "python.md")
    with Classifier(bundle) as classifier:
        assert_public("classify outputs close classes backend precision", dir(classifier), "python.md")


def test_python_arguments():
    for function, names in ARGUMENTS.items():
        assert_public(names, inspect.signature(function).parameters, "python.md")
    assert list(inspect.signature(Classifier).parameters)[:3] == ["bundle", "backend", "precision"]


def test_json_keys(calibrated_bundle, photos):
    """Those of records and reports are held by test_stored_files.py, and pstn-bench's by test_bench.py."""
    manifest = json.loads((calibrated_bundle / "manifest.json").read_text())
    keys = "format classes taxonomy input_size samples seed calibration hashes parity provenance"
    assert_public(keys, manifest, "formats.md")

    flags = ("--data", photos, "--json", "--turns", 1, "--against", calibrated_bundle.with_suffix(".pt"))
    summary = json.loads(call("pstn-eval", calibrated_bundle, *flags).stdout)
    keys = "top1 top1_interval top5 calibration_error angle_follows unknown trials per_species confused names against"
    assert_public(keys, summary, "training.md")
    assert_public("plain roto_scaled sheared degraded loose", summary["top1"], "training.md")
    assert_public("species any precision", summary["names"]["plain"], "training.md")
