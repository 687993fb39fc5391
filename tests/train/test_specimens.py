"""Finding a specimen and its head from a backbone's tokens, and the views that are made of it."""

import csv
import math
import shutil

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image

from examples.drawn_moths import SPECIES, draw_photo, draw_sheet, draw_specimen, place
from pstn.runtime.io.images import read_image
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.augmentation import TrainingViews
from pstn.train.data.builds import vary_build
from pstn.train.data.findings import Finding
from pstn.train.data.layouts import find_photos
from pstn.train.data.outlines import SIDE, Outline, find_outline
from pstn.train.data.photos import Photos
from pstn.train.data.posing import pack_pose, pose_matrix, pose_of_matrix
from pstn.train.data.split import Collection
from pstn.train.data.trap_views import Specimen, boxed_pose, show_at_trap
from pstn.train.evaluation.statistics import degrees_apart
from pstn.train.geometry import Pose, sample, square_grid
from pstn.train.model.network import Model
from pstn.train.model.specimen_mask import fit_specimen_line, token_places
from pstn.train.recipe import load_recipe, make_recipe
from pstn.train.specimens.edges import trace_outline
from pstn.train.specimens.finder import can_find_specimens, find_specimens
from pstn.train.specimens.heading import fit_head_line, head_angles
from pstn.train.specimens.reader import SpecimenReader, lines_for
from tests.helpers import REAL_DATA, SMALL_CONVNET, needs_real_data, train_uncalibrated, write_recipe

PLACES = token_places(256)


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


def stand_in_tokens(angles, centres, *, knows_heads=True):
    """Tokens as a transformer gives them: what is moth, what is head, where in the picture, and each photo's ground."""
    offsets = PLACES - centres[:, None]
    forward = (offsets * torch.stack([-angles.sin(), -angles.cos()], 1)[:, None]).sum(2)
    sideways = (offsets * torch.stack([angles.cos(), -angles.sin()], 1)[:, None]).sum(2)
    mask = ((forward / 0.55) ** 2 + (sideways / 0.35) ** 2 < 1).float()
    head = mask * (3 * forward).exp() / 3 * knows_heads
    ground = (1 - mask)[..., None] * torch.randn(len(angles), 1, 8)
    tokens = torch.cat([2 * mask[..., None], head[..., None], 3 * PLACES.expand(len(angles), -1, -1), ground], 2)
    return tokens + 0.1 * torch.randn(tokens.shape), mask


@pytest.mark.parametrize("seed", range(3))
def test_the_line_finds_a_specimen_off_the_middle_and_on_a_new_ground(seed):
    torch.manual_seed(seed)
    line = fit_specimen_line(stand_in_tokens(7 * torch.rand(30), 0.1 * torch.randn(30, 2))[0])
    tokens, mask = stand_in_tokens(torch.tensor([1.0]), torch.tensor([[0.5, -0.5]]))
    assert overlap(tokens @ line[:-1] + line[-1] > 0, mask > 0) > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("usual", [None, math.pi / 2, math.pi])
def test_heads_are_found_in_few_photos_however_the_photographer_holds_them(seed, usual):
    torch.manual_seed(seed)
    angles = 2 * math.pi * torch.rand(20) if usual is None else torch.full((20,), usual)
    centres = 0.1 * torch.randn(20, 2)
    tokens, mask = stand_in_tokens(torch.cat([angles, angles + math.pi]), torch.cat([centres, -centres]))
    found = head_angles(tokens[:20], mask[:20], fit_head_line(tokens, mask))
    assert degrees_apart(found.rad2deg().numpy(), angles.rad2deg().numpy()).max() < 20


@pytest.mark.parametrize("seed", range(3))
def test_tokens_that_know_no_heads_give_no_angles(seed):
    torch.manual_seed(seed)
    angles, centres = 2 * math.pi * torch.rand(40), torch.zeros(80, 2)
    assert fit_head_line(*stand_in_tokens(torch.cat([angles, angles + math.pi]), centres, knows_heads=False)) is None


def test_an_outline_follows_the_wings_within_the_tokens_and_leaves_a_dark_stone():
    random = np.random.default_rng(0)
    specimen, truth = draw_specimen(SPECIES["banded_brown"], random), np.zeros((SIDE, SIDE, 3))
    photo = draw_sheet(SIDE, SIDE, random)
    photo[35:75, 60:112] = (50, 60, 40)
    place(photo, specimen, (40, 60), 80, 0)
    place(truth, specimen[..., [3, 3, 3, 3]], (40, 60), 80, 0)
    is_moth = truth[..., 0] > 0.5
    tokens = is_moth.reshape(16, 7, 16, 7).mean((1, 3)) > 0.1
    found = trace_outline(photo, np.float32(tokens - 0.5), None).body > 127
    assert overlap(found, is_moth) > 0.85 > overlap(np.kron(tokens, np.ones((7, 7))) > 0, is_moth)
    assert trace_outline(photo, np.full((16, 16), -0.4, np.float32), None) is None


@pytest.mark.parametrize("peak", [0.16, 0.2, 0.3, 0.5])
def test_one_faint_token_gives_no_outline_or_one_that_can_be_shown(peak):
    random = np.random.RandomState(0)
    for place_of_peak in (0, 7, 119, 255):
        for photo in (np.full((SIDE, SIDE, 3), 200, np.uint8), random.randint(0, 256, (SIDE, SIDE, 3), np.uint8)):
            scores = np.full(256, -0.5, np.float32)
            scores[place_of_peak] = peak
            if outline := trace_outline(photo, scores.reshape(16, 16), 0.0):
                assert np.isfinite(boxed_pose(vary_build(Specimen(photo, outline), 1, random).outline, random)).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_pose_and_its_matrix_give_each_other(seed):
    random = np.random.default_rng(seed)
    pose = pack_pose(random.uniform(-3, 3), random.uniform(0.5, 1.5, 2), random.normal(0, 0.5, 2), random.random(2))
    matrix = Pose.unpack(torch.from_numpy(pose)).matrix().numpy()
    np.testing.assert_allclose(pose_matrix(pose), matrix, atol=1e-5)
    np.testing.assert_allclose(pose_matrix(pose_of_matrix(matrix)), matrix, atol=1e-5)


@pytest.mark.parametrize("ground", [{}, {"trap_views": 1.0}, {"field_views": 1.0}])
@pytest.mark.parametrize("narrowed", [0.0, 0.7])
def test_undoing_a_views_pose_puts_the_head_up_whatever_its_angle_in_the_photo(ground, narrowed):
    photo, body = np.full((SIDE, SIDE, 3), 128, np.uint8), np.zeros((SIDE, SIDE), np.uint8)
    body[40:72, 20:92], photo[40:72, 20:92], photo[40:72, 20:44] = 255, (120, 120, 120), (0, 0, 230)
    finding = Finding.of(None, Outline(body, body, angle=math.pi / 2))
    settings = SMALL_CONVNET | ground | {"framing": "specimen", "shear_range": 0.1}
    recipe = make_recipe("of a test", settings, {})
    views = TrainingViews(Photos(photo[None], np.zeros(1, np.int64), findings=(finding,)), recipe, narrowed=narrowed)
    undone = []
    for view in (views[0, seed] for seed in range(30)):
        image, matrix = view.pixels.permute(2, 0, 1)[None].float(), Pose.unpack(view.pose).matrix()[None, None]
        undone.append(sample(image, matrix, square_grid(16))[0])
    red, _, blue = torch.stack(undone).median(0).values
    assert (blue - red)[3:5, 7:9].min() > 100
    assert (blue - red)[9:].max() < 20


@pytest.mark.parametrize("ground", [(40, 30, 20), (50, 110, 40), (110, 110, 110)])
def test_a_pale_moth_is_not_burnt_out_whatever_it_was_photographed_on(ground):
    photo, body = np.full((SIDE, SIDE, 3), ground, np.uint8), np.zeros((SIDE, SIDE), np.uint8)
    body[20:92, 20:92], photo[20:92, 20:92] = 255, (205, 195, 170)
    specimen, random = Specimen(photo, Outline(body, body)), np.random.RandomState(0)
    middles = np.array([show_at_trap(specimen, pack_pose(), random)[40:72, 40:72].mean((0, 1)) for _ in range(200)])
    assert (middles.min(1) > 245).mean() < 0.03
    assert np.median(middles) > 180


@pytest.fixture(scope="module")
def token_settings(tmp_path_factory):
    """A tiny transformer with weights from a file, which stands in for a pretrained one. Its tokens know colours."""
    options = {"patch_size": 4, "embed_dim": 32, "depth": 1, "num_heads": 2, "init_values": 1.0}
    weights = tmp_path_factory.mktemp("weights") / "tiny.pth"
    torch.manual_seed(0)
    torch.save(timm.create_model("vit_small_patch14_dinov2", img_size=64, **options).state_dict(), weights)
    backbone = {"backbone": "vit_small_patch14_dinov2", "backbone_options": options, "weights": str(weights)}
    return SMALL_CONVNET | backbone | {"input_size": 64, "head_layers": [1], "framing": "specimen", "trap_views": 0.3}


def test_only_a_pretrained_dinov2_is_trusted_to_find_specimens(token_settings):
    def finds(**changes):
        return can_find_specimens(Model(make_recipe("of a test", token_settings | changes, {}), 2))

    assert finds()
    assert not finds(weights="none")
    assert not finds(backbone="vit_tiny_patch16_224")


def far_moth(name, random):
    photo = draw_sheet(400, 600, random)
    place(photo, draw_specimen(SPECIES[name], random), (470, 110), 150, 30)
    return photo


def test_a_small_specimen_in_a_corner_is_cropped_to_from_the_whole_photo(token_settings, few_photos, tmp_path):
    model = Model(make_recipe("of a test", token_settings, {}), 5, load_weights=True)
    lines = lines_for(model, list(Collection.read(few_photos).photos.values()))
    (tmp_path / "a").mkdir()
    Image.fromarray(far_moth("banded_brown", np.random.default_rng(0))).save(tmp_path / "a" / "far.png")
    [photo] = Collection.read(tmp_path).photos.values()
    loaded = SpecimenReader(model, ["a"], lines, tmp_path / "kept").load([photo])
    left, top, right, bottom = loaded.findings[0].window
    assert math.dist(((left + right) / 2, (top + bottom) / 2), (470, 110)) < 25
    assert loaded.sides[0] < 300
    # The outline is of the cropped picture, and not of the whole photo.
    found, moth = loaded.outline(0).body > 127, find_outline(loaded.pixels[0]).body > 127
    assert found[moth].mean() > 0.9
    assert moth[found].mean() > 0.5

    model.backbone.tokens = lambda _: pytest.fail("What was found is kept.")
    assert np.array_equal(SpecimenReader(model, ["a"], lines, tmp_path / "kept").load([photo]).pixels, loaded.pixels)


def test_training_shows_its_photos_and_lists_the_empty_and_the_misnamed(token_settings, photos, tmp_path):
    data, random = shutil.copytree(photos, tmp_path / "photos"), np.random.default_rng(0)
    for folder in list(data.iterdir()):
        shutil.move(folder, data / "train" / folder.name)
    Image.fromarray(draw_sheet(96, 96, random)).save(data / "train" / "narrow_red" / "empty.png")
    Image.fromarray(draw_photo("spotted_green", random)).save(data / "train" / "narrow_red" / "=green.png")
    recipe = write_recipe(tmp_path / "r.toml", token_settings | {"localizer_steps": 20, "refit": True})
    told = train_uncalibrated("--data", data, "--out", tmp_path / "ours.pt", "--recipe", recipe).stderr
    assert "doubted.csv lists 1 photos with no specimen" in told
    rows = list(csv.DictReader((tmp_path / "ours.run" / "doubted.csv").read_text().splitlines()))
    doubts = {row["file"].rpartition("/")[2]: (row["doubt"], row["more_like"]) for row in rows}
    assert doubts["empty.png"] == ("no specimen", "")
    assert doubts["=green.png"][0] == "unlike its class"
    assert doubts["=green.png"][1].endswith("green")
    assert len(rows) < 10
    assert read_image(tmp_path / "ours.run" / "photos.jpg").std() > 20
    assert Checkpoint.load(tmp_path / "ours.pt").lines is not None


@pytest.mark.slow
@needs_real_data
@pytest.mark.skipif(
    not try_to_load_from_cache("facebook/dinov2-small", "model.safetensors"), reason="DINOv2-S was never downloaded"
)
def test_dinov2_learns_from_few_field_photos_where_the_heads_of_other_photos_are(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = Model(load_recipe("fast"), 2, load_weights=True)
    lines = lines_for(model, find_photos(REAL_DATA / "field-photos" / "a")[::36])
    studio = [read_image(photo.path) for photo in find_photos(REAL_DATA / "eu-moths")[::44]]
    findings = find_specimens(model, lines, [np.ascontiguousarray(np.rot90(photo)) for photo in studio])
    # About six in seven of these photos are head-up, and they were turned by a quarter.
    assert np.mean(degrees_apart(np.degrees([finding.angle for finding in findings]), 90) < 30) > 0.7
