"""Teaching from photos and from reviewed visits, and deciding whether to roll the result out."""

import errno
import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from examples.drawn_moths import NEWCOMERS, SPECIES, draw_folder, draw_photo, draw_sheet, draw_specimen, place
from pstn.calibration.teaching import teaching
from pstn.calibration.teaching.checks import Check, allowed_fall_in_top1, check_held_out
from pstn.calibration.teaching.classes import Classes
from pstn.calibration.teaching.examples import Example, ExampleCollector, with_some_held_out
from pstn.calibration.teaching.features import extract_features
from pstn.runtime import Pipeline, Review, read_visits
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.io.images import fit_square
from pstn.runtime.names.checklist import Checklist
from pstn.train.checkpoint import Checkpoint
from pstn.train.evaluation import reviewed as reviewed_scoring
from pstn.train.fitting.discriminant import ClassStatistics
from pstn.train.stored_features import NOT_A_MOTH, StoredFeatures
from tests.calibration.test_calibrated_names import beetle
from tests.helpers import ROOT, call, stating
from tests.runtime.cards import ZONE, at
from tests.runtime.checklisted import CHECKLIST
from tests.runtime.reviewers import reviewing

BLUE = NEWCOMERS["caerulea_nova"]
NEW = "Caerulea nova"
COLUMNS = ("narrow_red", "streaked_green", NEW, "Not a moth")


def blue_photo(random):
    place(sheet := draw_sheet(96, 96, random), draw_specimen(BLUE, random), (48, 48), 96, random.uniform(0, 360))
    return sheet


def named(path, pictures):
    checkpoint = Checkpoint.load(path)
    images = np.stack([np.asarray(Image.fromarray(picture).resize((56, 56), Image.BOX)) for picture in pictures])
    return np.array(checkpoint.classes)[checkpoint.eager()(images)["probabilities"].argmax(1)]


@pytest.fixture(scope="module")
def blue(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("blue"), np.random.default_rng(0)
    (folder / NEW).mkdir()
    for number in range(5):
        Image.fromarray(blue_photo(random)).save(folder / NEW / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def closed_form(equivariant_checkpoint, photos, tmp_path_factory):
    path = shutil.copy(equivariant_checkpoint, tmp_path_factory.mktemp("closed") / "ours.pt")
    call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--wanted-precision", 0.6)
    return path


@pytest.fixture(scope="module")
def fine_tuned(calibrated_bundle, photos, more_photos, blue, tmp_path_factory):
    path = shutil.copy(calibrated_bundle.with_suffix(".pt"), tmp_path_factory.mktemp("tuned") / "ours.pt")
    refusal = call("pstn-teach", "--checkpoint", path, "--data", blue, "--out", path.with_name("b.pt"), status=1)
    assert f"pstn-calibrate --checkpoint {path} --data PHOTOS --teachable" in refusal.stderr
    call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--teachable")
    call("pstn-calibrate", "--checkpoint", path, "--data", more_photos, "--wanted-precision", 0.95)
    return path


def nights(pipeline, count, seed, first=0):
    """Yield each detection with its truth. A night is one frame, with four columns of three insects."""
    random = np.random.default_rng(seed)
    for night in range(first, first + count):
        frame = draw_sheet(480, 640, random)
        for y in (90, 240, 390):
            for x, species in zip((80, 240, 400), (SPECIES[COLUMNS[0]], SPECIES[COLUMNS[1]], BLUE), strict=True):
                place(frame, draw_specimen(species, random), (x, y), 90, random.uniform(0, 360))
            frame[y - 48 : y + 48, 512:608][beetle(random)[..., 0] < 60] = (20, 25, 90)
        for found in pipeline.process(frame, at(86400 * night)).detections:
            yield found, COLUMNS[int(4 * found.box.x)]


def review_nights(db, bundle, count, seed, first=0):
    """Record nights, and let a person name every visit of them."""
    with Pipeline(bundle, db=db, timezone=ZONE) as pipeline:
        truths = {found.visit: truth for found, truth in nights(pipeline, count, seed, first)}
    assert len(truths) == 12 * count
    with reviewing(db) as server:
        for name in COLUMNS:
            server.name(name, *(visit for visit, truth in truths.items() if truth == name))
    return db


@pytest.fixture(scope="module")
def reviewed(equivariant_bundle, tmp_path_factory):
    return review_nights(tmp_path_factory.mktemp("reviewed") / "night.sqlite", equivariant_bundle, 3, seed=0)


@pytest.mark.parametrize("model", ["closed_form", "fine_tuned"])
def test_five_photos_teach_a_species_and_the_old_ones_stay(request, model, blue, tmp_path):
    ours, better, random = request.getfixturevalue(model), tmp_path / "better.pt", np.random.default_rng(1)
    result = call("pstn-teach", "--checkpoint", ours, "--data", blue, "--out", better)
    assert "Held-out photos: 0 of 1 right before, 1 after" in result.stdout
    assert f"6 classes, of which these are new: {NEW}" in result.stdout
    assert ("is fine-tuned. That takes about" in result.stderr) == (model == "fine_tuned")
    assert (named(better, [blue_photo(random) for _ in range(20)]) == NEW).mean() >= 0.9
    truths = [*SPECIES] * 20
    old = [draw_photo(name, random, random.uniform(0, 360)) for name in truths]
    assert (named(better, old) == truths).mean() >= (named(ours, old) == truths).mean() - 0.03
    again = call("pstn-teach", "--checkpoint", better, "--data", blue, "--out", tmp_path / "b.pt", status=1)
    assert "nothing new" in again.stderr


def test_the_whole_loop_from_review_to_a_better_model(fine_tuned, equivariant_bundle, reviewed, tmp_path):
    better, db = tmp_path / "better.pt", shutil.copy(reviewed, tmp_path)
    result = call("pstn-teach", "--checkpoint", fine_tuned, "--db", db, "--out", better)
    assert re.search("Held-out visits: [0-6] of 9 right before, 9 after", result.stdout)
    call("pstn-export", "--checkpoint", better, "--precision", "fp32")
    with Pipeline(bundle := better.with_suffix(".pstn"), timezone=ZONE) as pipeline:
        later = Counter((truth, found.label or str(found)) for found, truth in nights(pipeline, 4, seed=1))
    assert later[NEW, NEW] >= 9, later
    assert later["Not a moth", "not a moth"] >= 9, later
    assert later["Not a moth", "not a moth"] + later["Not a moth", "unknown"] == 12
    call("pstn-infer", "--db", db, "--reidentify", "--model", bundle)
    now, before = ([(visit.taxon, visit.model) for visit in read_visits(path)] for path in (db, reviewed))
    assert now == before

    judging = ("pstn-eval", bundle, "--db", db, "--against", equivariant_bundle, "--json")
    assert "All 36 reviewed visits" in call(*judging, status=1).stderr
    review_nights(db, equivariant_bundle, 1, seed=2, first=3)
    assert "Only 12 reviewed visits were not taught" in call(*judging, status=1).stderr
    review_nights(db, equivariant_bundle, 1, seed=3, first=4)
    summary = json.loads(call(*judging).stdout)
    assert (summary["visits"], summary["taught"]) == (24, 36)
    assert summary["false"] < summary["against"]["false"]
    assert {"person": NEW, "after": NEW, "was": "false", "is": "right"}.items() <= max(
        summary["changes"], key=lambda change: change["after"] == NEW
    ).items()
    back = call("pstn-eval", equivariant_bundle, "--db", db, "--against", bundle, status=1)
    assert f"{NEW}: {NEW} (right) -> " in back.stdout
    assert "is worse than" in back.stderr


def test_visits_that_were_taught_by_way_of_their_crops_count_as_taught(
    fine_tuned, equivariant_bundle, reviewed, tmp_path, monkeypatch
):
    crops = tmp_path / "crops"
    call("pstn-report", reviewed, "--format", "crops", "--verified-only", "--out", crops)
    call("pstn-teach", "--checkpoint", fine_tuned, "--data", crops, "--out", tmp_path / "better.pt")
    # In place of an export, which copies the split as the whole loop shows.
    monkeypatch.setattr(reviewed_scoring, "bundle_split", lambda _: Checkpoint.load(tmp_path / "better.pt").split)
    (tmp_path / "list.txt").write_text("narrow_red")
    result = call("pstn-eval", equivariant_bundle, "--db", reviewed, "--species", tmp_path / "list.txt", "--json")
    summary = json.loads(result.stdout)
    assert (summary["taught"], summary["visits"]) == (27, 9)  # What is no moth has no folder of crops.


def test_a_calibration_that_takes_the_names_away_is_worse_though_the_head_is_the_same(closed_form):
    old, random = Checkpoint.load(closed_form), np.random.default_rng(0)
    pictures = [fit_square(draw_photo(name, random), 56) for name in old.classes * 4]
    held = extract_features(old, [Example(str(n), n % 5, [one], [96], "night") for n, one in enumerate(pictures)])
    mute = replace(old, calibration=stating())
    assert failed(check_held_out(old, old, old.model.head, held)) == []
    assert failed(check_held_out(old, mute, old.model.head, held)) == ["Names stated for held-out pictures"]


def failed(checks):
    return [check.what for check in checks if check.has_failed]


@pytest.mark.parametrize(
    ("lost", "gained", "views", "has_failed"),
    [(1, 0, 1, False), (4, 0, 1, False), (5, 0, 1, True), (6, 3, 1, False), (1, 0, 10, False), (12, 2, 1, True)],
)
def test_a_check_of_34_photos_fails_on_evidence_and_views_of_one_photo_count_once(lost, gained, views, has_failed):
    photos = np.arange(34).repeat(views)
    check = Check.of("Photos", before=photos < 34 - gained, after=photos >= lost, insects=photos)
    assert check.has_failed == has_failed
    assert check.p_value >= stats.binom.sf(lost - 1, lost + gained, 0.5) - 0.015
    assert ("FAILED" in str(check)) == has_failed


def test_a_fall_that_is_allowed_fails_no_check_however_sure_it_is():
    photos = np.arange(2000)
    checks = [Check.of("Photos", photos >= 0, photos >= lost, photos, allowed_fall=0.02) for lost in (30, 80)]
    assert [check.has_failed for check in checks] == [False, True]


def test_new_classes_allow_a_fall_in_proportion_to_the_errors_that_the_model_made():
    assert allowed_fall_in_top1(0.6, old_classes=5, classes=5) == pytest.approx(0.02)
    assert allowed_fall_in_top1(1.0, old_classes=5, classes=20) == pytest.approx(0.02)
    assert allowed_fall_in_top1(0.9, old_classes=5, classes=20) == pytest.approx(0.12)


def test_two_new_species_with_right_names_pass_though_a_weak_model_loses_some_views_to_them(closed_form, tmp_path):
    draw_folder(tmp_path / "new", 12, seed=0, turned=True, names=NEWCOMERS)
    result = call("pstn-teach", "--checkpoint", closed_form, "--data", tmp_path / "new", "--out", tmp_path / "b.pt")
    assert "7 classes" in result.stdout


def test_a_photo_that_was_taught_under_another_name_is_put_right(closed_form, blue, tmp_path):
    first = tmp_path / "first.pt"
    call("pstn-teach", "--checkpoint", closed_form, "--data", blue, "--out", first)
    shutil.copytree(blue / NEW, tmp_path / "renamed" / "Not a moth", ignore=shutil.ignore_patterns("[1-4].png"))
    call("pstn-teach", "--checkpoint", first, "--data", tmp_path / "renamed", "--out", tmp_path / "second.pt")
    taught = Checkpoint.load(tmp_path / "second.pt").stored_features.taught
    assert Counter(example["label"] for example in taught.values()) == {5: 4, NOT_A_MOTH: 1}


def test_the_examples_that_the_checks_score_fit_none_of_the_thresholds_that_are_checked(
    closed_form, reviewed, monkeypatch
):
    fit, check, fitted_on, checked = teaching.fit_calibration, teaching.check_held_out, {}, []

    def watched_fit(checkpoint, scores, *aims):
        calibrated = fit(checkpoint, scores, *aims)
        fitted_on[id(calibrated.checkpoint.calibration)] = set(scores.views.insects)
        return calibrated

    def watched_check(old, new, trial, held):
        checked.append((new.calibration, {one.example.id for one in held}))
        return check(old, new, trial, held)

    monkeypatch.setattr(teaching, "fit_calibration", watched_fit)
    monkeypatch.setattr(teaching, "check_held_out", watched_check)
    taught = teaching.teach(closed_form, [reviewed], [], None, None)
    [(calibration, held)] = checked
    assert len(held) == 12
    assert not held & fitted_on[id(calibration)]
    assert held <= fitted_on[id(taught.checkpoint.calibration)]


def test_a_taught_model_that_would_state_no_name_is_refused(closed_form, blue, tmp_path):
    flags = ("--checkpoint", closed_form, "--data", blue, "--out", tmp_path / "better.pt", "--wanted-precision", 0.99)
    refusal = call("pstn-teach", *flags, status=1).stderr
    assert "The check of the calibration failed" in refusal
    assert "Within reach is 0." in refusal
    assert not (tmp_path / "better.pt").exists()


def test_a_full_disk_leaves_the_earlier_taught_model_in_its_place(closed_form, blue, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (folder := tmp_path / "models").mkdir()
    (out := folder / "better.pt").write_bytes(b"earlier")
    flags = ("--checkpoint", closed_form, "--data", blue, "--out", out)
    with monkeypatch.context() as patched:
        patched.setattr(torch, "save", full_disk)
        assert "No space left" in call("pstn-teach", *flags, status=1).stderr
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"better.pt": b"earlier"}
    call("pstn-teach", *flags)
    assert (folder / "better.previous.pt").read_bytes() == b"earlier"
    assert Checkpoint.load(out).classes[-1] == NEW


def test_teaching_favours_no_species_however_common_it_was(closed_form, reviewed, tmp_path):
    call("pstn-teach", "--checkpoint", closed_form, "--db", reviewed, "--out", tmp_path / "better.pt")
    assert not Checkpoint.load(tmp_path / "better.pt").model.head.linear.bias.any()


def test_a_member_of_a_joined_class_teaches_that_class():
    names = ("noctua_comes", "noctua_janthina_-_janthe")
    classes = Classes(SimpleNamespace(classes=names, taxonomy=list(map(Lineage.from_name, names))), None)
    assert (classes.label("Noctua janthe"), len(classes.names)) == (1, 2)


def test_orders_and_aggregates_are_taught_unless_they_hold_a_class():
    names = ("noctua_comes", "oligia_latruncula_-_strigilis", "Hydropsychidae")
    classes = Classes(SimpleNamespace(classes=names, taxonomy=list(map(Lineage.from_name, names))), None)
    typed = ("Diptera", "Mesapamea secalis agg.", "Oligia strigilis agg.", "Oligia strigilis/latruncula", "diptera")
    assert list(map(classes.label, typed)) == [3, 4, 1, 1, 3]
    assert [one.finest.rank for one in classes.taxonomy[3:]] == ["order", "aggregate"]
    assert list(map(classes.label, ("Noctua comes/orbona", "Trichoptera", "Lepidoptera"))) == [None] * 3


def test_the_checklists_name_for_a_class_teaches_that_class():
    model = SimpleNamespace(classes=["sallow"], taxonomy=[Lineage("Xanthia icteritia", "Xanthia", "Noctuidae")])
    classes = Classes(model, Checklist.from_text("family,species\nNoctuidae,Cirrhia icteritia"))
    assert (classes.label("Cirrhia icteritia"), classes.names) == (0, ["sallow"])


def test_a_databases_checklist_pairs_names_with_classes_and_places_new_ones(equivariant_checkpoint, reviewed, tmp_path):
    db, old = shutil.copy(reviewed, tmp_path / "own.sqlite"), Checkpoint.load(equivariant_checkpoint)
    sallow = Lineage("Xanthia icteritia", "Xanthia", "Noctuidae")
    old = replace(old, taxonomy=(sallow, *old.taxonomy[1:]))
    with Review(db, person="Anna", species=CHECKLIST.splitlines()) as review:
        for visit, name in enumerate(["Sallow", "Diptera", "Mesapamea secalis agg.", "Tipula paludosa"], 1):
            review.name(visit, name)
    classes = Classes(old, None)
    collector = ExampleCollector(old, classes)
    collector.add_visits(db)
    labels = {example.id: example.label for example in collector.examples}
    assert labels[read_visits(db)[0].uid] == 0
    assert classes.taxonomy[5:] == [
        Lineage("Tipula paludosa", "Tipula", "Tipulidae", order="Diptera"),
        Lineage(aggregate="Mesapamea secalis agg.", genus="Mesapamea", family="Noctuidae", order="Lepidoptera"),
    ]


def test_a_name_on_no_checklist_becomes_a_class_only_if_insisted_on(closed_form, reviewed, tmp_path):
    db, out = shutil.copy(reviewed, tmp_path), tmp_path / "better.pt"
    flies = [visit.visit for visit in read_visits(db) if visit.taxon is None]
    with Review(db, person="Anna", species=["Noctua pronuba"]) as review:
        review.name(flies, "Diptera")
        review.name(flies, "Noctua pronubba", insist=True)
        review.undo()
    flags = ("--checkpoint", closed_form, "--db", db, "--out", out)
    said = call("pstn-teach", *flags).stderr
    assert f"are not taught: {NEW} (9). " in said
    assert f"--insist '{NEW}'" in said
    assert Checkpoint.load(out).taxonomy[5:] == (Lineage(order="Diptera"),)
    call("pstn-teach", *flags, "--insist", NEW)
    assert Checkpoint.load(out).classes[5:] == (NEW, "Diptera")


def test_without_a_checklist_a_common_name_becomes_no_class(equivariant_checkpoint, reviewed, tmp_path):
    db, old = shutil.copy(reviewed, tmp_path / "own.sqlite"), Checkpoint.load(equivariant_checkpoint)
    with Review(db, person="Anna") as review:
        review.name(1, "Buff ermine", insist=True)
    classes = Classes(old, None)
    ExampleCollector(old, classes).add_visits(db)
    assert classes.names[5:] == [NEW]


def test_a_model_that_was_taught_before_it_was_calibrated_keeps_its_examples(
    equivariant_checkpoint, photos, reviewed, tmp_path
):
    better = tmp_path / "b.pt"
    call("pstn-teach", "--checkpoint", equivariant_checkpoint, "--db", reviewed, "--out", better)
    call("pstn-calibrate", "--checkpoint", better, "--data", photos, "--wanted-precision", 0.6)
    taught = Checkpoint.load(better)
    assert len(taught.centres.centres) == 6
    beetles = taught.stored_features.taught_by_class()[NOT_A_MOTH].numpy()
    moths = taught.stored_features.validation_features.float().numpy()
    assert taught.outliers.scores(beetles)["otherness"].mean() > 2 * taught.outliers.scores(moths)["otherness"].mean()


def test_a_visit_that_is_renamed_unknown_is_unlearned(closed_form, reviewed, tmp_path):
    db, first, second = shutil.copy(reviewed, tmp_path), tmp_path / "first.pt", tmp_path / "second.pt"
    call("pstn-teach", "--checkpoint", closed_form, "--db", db, "--out", first)
    with reviewing(db) as server:
        server.name("Unknown", 1)
    call("pstn-teach", "--checkpoint", first, "--db", db, "--out", second)
    before, after = (Checkpoint.load(path).stored_features.taught.keys() for path in (first, second))
    assert before - after == {read_visits(db)[0].uid}


def test_folders_that_name_no_taxon_become_no_species(closed_form, tmp_path):
    random, out = np.random.default_rng(0), tmp_path / "better.pt"
    for name in ("Not a moth", "unknown"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.fromarray(beetle(random)).save(tmp_path / "photos" / name / "1.png")
    call("pstn-teach", "--checkpoint", closed_form, "--data", tmp_path / "photos", "--out", out)
    taught = Checkpoint.load(out)
    assert (len(taught.classes), list(taught.stored_features.taught_by_class())) == (5, [NOT_A_MOTH])


def test_photos_that_calibrated_a_model_do_not_test_it(closed_form, tmp_path):
    path, other = shutil.copy(closed_form, tmp_path), draw_folder(tmp_path / "other", 4, seed=5)
    call("pstn-calibrate", "--checkpoint", path, "--data", other)
    assert "has no test photos" in call("pstn-eval", path, "--data", other, status=1).stderr


def test_wrong_names_make_a_worse_model_which_is_written_only_if_forced(closed_form, tmp_path):
    random, out = np.random.default_rng(0), tmp_path / "worse.pt"
    (folder := tmp_path / "photos" / "narrow_red").mkdir(parents=True)
    (other := folder.with_name("Viridia falsa")).mkdir()
    for number in range(40):
        Image.fromarray(draw_photo("streaked_green", random)).save((folder, other)[number % 2] / f"{number}.png")
    flags = ("--checkpoint", closed_form, "--data", folder.parent, "--out", out)
    assert 'is worse in "Views of its own photos"' in call("pstn-teach", *flags, status=1).stderr
    assert not out.exists()
    assert "FAILED" in call("pstn-teach", *flags, "--force").stdout
    assert Checkpoint.load(out).classes[-1] == "Viridia falsa"
    assert "Choose another name" in call("pstn-teach", *flags[:-1], closed_form, status=1).stderr


def test_an_older_checkpoint_is_told_how_to_add_what_teaching_needs(blue, tmp_path):
    flags = ("--checkpoint", ROOT / "tests/format_1/equivariant.pt", "--data", blue, "--out", tmp_path / "b.pt")
    assert "--teachable" in call("pstn-teach", *flags, status=1).stderr


def test_what_is_added_later_is_what_training_would_have_kept(equivariant_checkpoint, photos, tmp_path):
    trained = Checkpoint.load(equivariant_checkpoint)
    replace(trained, stored_features=None).save(path := tmp_path / "older.pt")
    call("pstn-calibrate", "--checkpoint", path, "--data", photos, "--teachable")
    torch.testing.assert_close(
        Checkpoint.load(path).stored_features.means, trained.stored_features.means, atol=1e-3, rtol=1e-2
    )


def test_stored_features_give_their_statistics_back():
    torch.manual_seed(0)
    statistics, labels = ClassStatistics(3, 20), torch.arange(90) % 3
    statistics.add(features := 5 + torch.randn(90, 20) @ torch.randn(20, 20) + labels[:, None], labels)
    means, covariance = StoredFeatures.of(statistics, 1, features, labels).statistics(4).moments()
    torch.testing.assert_close((means[:3], covariance), statistics.moments(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_a_night_is_never_on_both_sides_and_something_is_on_each(seed):
    random = np.random.default_rng(seed)
    nights = np.repeat(np.arange(count := random.integers(2, 9)), random.integers(1, 60, count))
    examples = with_some_held_out([Example(f"{n}", n % 5, [], [], f"night {night}") for n, night in enumerate(nights)])
    held, taught = ({one.night for one in examples if one.is_held_out == side} for side in (True, False))
    assert held
    assert taught
    assert not held & taught
    assert sum(one.is_held_out for one in examples) <= len(examples) / 2
