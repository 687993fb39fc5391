"""A learned detector from photos and frames to a bundle, and through a night."""

import errno
import json
import shutil
from dataclasses import replace
from datetime import datetime

import cv2
import numpy as np
import onnx
import pytest
import torch

from examples.drawn_night import Night
from pstn.export.detector import pass_detector_gate
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.detector import DetectorGraphs
from pstn.runtime.detection.learned.decoding import decode
from pstn.runtime.errors import WrongAnswersError
from pstn.train.detector import composing, cutouts, training
from pstn.train.detector.checkpoint import DetectorCheckpoint
from pstn.train.detector.composing import SceneDataset
from pstn.train.detector.cutouts import Cutout
from pstn.train.detector.scene import Scene, random_window
from pstn.train.detector.sheets import Sheets, list_frames, read_sheets
from pstn.train.detector.targets import as_example
from tests.helpers import SMALL_DETECTOR, STAND_IN_GPU, call, finish, start, write_recipe
from tests.nvidia_builder import builder_for_a40
from tests.runtime.cards import BROWN, GREEN, OTHERS, RED, THREE, Recording, name_at, save, save_resting
from tests.runtime.scenes import scene

BRIEF = SMALL_DETECTOR | {"epochs": 3, "steps_per_epoch": 2, "batch": 2}


@pytest.fixture(scope="module")
def finder(photos, tmp_path_factory):
    """A detector from photos and frames alone. With fewer steps or scenes, it gives some moths two boxes."""
    folder = tmp_path_factory.mktemp("finder")
    card = Night(seed=1, arrivals_per_frame=1).save(folder / "card", 5, datetime(2025, 7, 1, 22), 10)
    flags = ("--data", photos, "--frames", card, "--recipe", write_recipe(folder / "small.toml", SMALL_DETECTOR))
    assert (
        "finder.results.jpg" in call("pstn-train", "--task", "detector", *flags, "--out", folder / "finder.pt").stdout
    )
    return folder / "finder.pt"


@pytest.fixture(scope="module")
def both(finder, equivariant_checkpoint):
    """A bundle whose detector's threshold is midway between three moths and all else, so no count is close."""
    checkpoint = DetectorCheckpoint.load(finder)
    found = replace(checkpoint, threshold=0.01).detector().detect(scene(*THREE))
    scores = sorted((detection.score for detection in found), reverse=True)
    weakest_moth, strongest_other = [*scores, 0][2:4]
    replace(checkpoint, threshold=(weakest_moth + strongest_other) / 2).save(finder.with_name("clear.pt"))
    out = finder.with_name("both.pstn")
    call(
        "pstn-export", "--checkpoint", equivariant_checkpoint, "--detector", finder.with_name("clear.pt"), "--out", out
    )
    return out


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    """A YOLO export of drawn frames."""
    folder = tmp_path_factory.mktemp("boxes")
    random = np.random.default_rng(0)
    empty = scene()
    for number in range(8):
        lines, moths = [], [(*moth[:3], random.uniform(0, 360)) for moth in (*THREE, *OTHERS)]
        for moth in moths:
            is_body = cv2.absdiff(scene(moth), empty).max(2) > 30
            x, y, width, height = cv2.boundingRect(cv2.morphologyEx(is_body.astype(np.uint8), cv2.MORPH_OPEN, None))
            lines.append(f"0 {(x + width / 2) / 640} {(y + height / 2) / 480} {width / 640} {height / 480}\n")
        save(folder / f"{number}.jpg", scene(*moths, seed=number)).with_suffix(".txt").write_text("".join(lines))
    return folder


def test_a_composed_scene_has_a_box_around_each_pasted_insect_and_nowhere_else(monkeypatch):
    for clutter in ("add_dirt", "add_hardware"):
        monkeypatch.setattr(composing, clutter, lambda *_: None)
    monkeypatch.setattr(composing, "_WITH_SURROUND_SHARE", 0)
    monkeypatch.setattr(composing, "draw_sheet", lambda side, _: np.full((side, side, 3), 200, np.float32))
    monkeypatch.setattr(cutouts, "_recoloured", lambda colour, *_: colour)
    monkeypatch.setattr(composing, "_photograph", lambda canvas, _: canvas.astype(np.uint8))
    opacity = cv2.ellipse(np.zeros((128, 128), np.uint8), (64, 64), (50, 30), 0, 0, 360, 255, cv2.FILLED)
    outline = cv2.ellipse2Poly((0, 0), (50, 30), 0, 0, 360, 10).astype(np.float32)
    black = Cutout(pixels=np.dstack([np.zeros((128, 128, 3), np.uint8), opacity]), hull=outline)
    monkeypatch.setattr(composing, "draw_other_insect", lambda _: black)
    scenes = SceneDataset(side=192, specimens=[black], sheets=Sheets(), boxed=[])
    insects = 0
    for seed in range(20):
        composed = scenes.scene(seed)
        is_insect = composed.pixels.max(2) < 95  # A shadow leaves at least half of the light.
        for left, top, right, bottom in composed.insects.round().astype(int):
            assert is_insect[top:bottom, left:right].any()
            insects += 1
        for left, top, right, bottom in np.concatenate([composed.insects, composed.unsure]).round().astype(int):
            is_insect[max(0, top - 2) : bottom + 2, max(0, left - 2) : right + 2] = False
        assert not is_insect.any()
    assert insects > 100


@pytest.mark.parametrize("seed", range(5))
def test_a_window_keeps_each_box_on_its_insect_and_the_targets_give_the_boxes_back(seed):
    pixels, corners = np.zeros((300, 400, 3), np.uint8), np.array([[170, 120, 230, 150], [140, 170, 150, 186]])
    for left, top, right, bottom in corners:
        pixels[top:bottom, left:right] = 255
    window = random_window(Scene(pixels, corners.astype(np.float32)), 448, 1.3, np.random.default_rng(seed))
    patches = cv2.connectedComponentsWithStats((window.pixels[..., 0] > 127).astype(np.uint8))[2][1:, :4]
    drawn = sorted(np.hstack([patches[:, :2], patches[:, :2] + patches[:, 2:]]).tolist())
    np.testing.assert_allclose(sorted(window.insects.tolist()), drawn, atol=0.51)
    example = as_example(window)
    decoded = decode(example.scores.numpy(), example.extents.numpy(), 0.9)[:, :4]
    np.testing.assert_allclose(np.unique(decoded.round(2), axis=0), sorted(window.insects.tolist()), atol=0.02)


def test_what_stays_in_place_across_nights_is_hardware(tmp_path):
    for night, visitor in enumerate((GREEN, BROWN)):
        save_resting(tmp_path, [86400 * night, 86400 * night + 60], (RED, visitor))
    sheets = read_sheets(list_frames([tmp_path]), (480, 640))
    assert sheets.hardware == 1
    for frames, (_, x, y, _) in zip(sheets.nights, (GREEN, BROWN), strict=True):
        [box] = np.concatenate([frames[0].insects, frames[0].unsure])
        np.testing.assert_allclose(box[:2] + box[2:], (2 * x, 2 * y), atol=24)


@pytest.mark.parametrize("detector", ["learned", "sheet"])
def test_either_detector_is_scored_on_drawn_boxes(both, boxes, detector):
    summary = json.loads(call("pstn-eval", both, "--boxes", boxes, "--detector", detector, "--json").stdout)
    assert (summary["detector"], summary["insects"]) == (detector, 40)
    assert min(summary["recall"], summary["precision"], summary["f1"]) >= 0.9


def test_misses_are_drawn_and_an_unreadable_image_ends_nothing(finder, boxes, tmp_path):
    own = shutil.copytree(boxes, tmp_path / "boxes")
    (own / "0.txt").write_text((own / "0.txt").read_text() + "0 0.5 0.1 0.1 0.1\n")
    (own / "1.jpg").write_bytes(b"garbled")
    result = call("pstn-eval", finder, "--boxes", own, "--pictures", tmp_path / "misses", status=1)
    assert "on 7 images" in result.stdout
    assert "1.jpg is left out" in result.stderr
    assert (tmp_path / "misses" / "1-0.jpg").is_file()


def test_a_night_takes_the_bundles_detector_and_says_when_that_changes(both, tmp_path):
    recording = Recording(both, tmp_path / "night.sqlite")
    save(tmp_path / "card" / name_at(0), scene())
    found = recording.run(save_resting(tmp_path / "card", [10, 20]))
    assert [len(record["detections"]) for record in found] == [0, 3, 3]
    assert "Detector: learned, on cpu in fp32" in recording.log
    recording.run(save_resting(tmp_path / "card", [30]), "--detector", "sheet")
    assert "goes on with the sheet detector" in recording.log
    assert len(recording.visits) == 3


def test_its_engine_is_built_checked_and_cached_on_the_stand_in_gpu(both, tmp_path):
    bundle, gpu = shutil.copytree(both, tmp_path / "both.pstn"), {"PYTHONPATH": str(STAND_IN_GPU)}
    assert finish(start("pstn-infer", "--model", bundle, "--build-engine", env=gpu))[1].count("Building the fp16") == 2
    out, log = finish(
        start("pstn-infer", "--model", bundle, "--format", "jsonl", save_resting(tmp_path / "c", [0]), env=gpu)
    )
    assert "Detector: learned, on tensorrt in fp16" in log
    assert "Building" not in log
    assert len(json.loads(out)["detections"]) == 3


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_nvidias_builder_takes_its_fp16_graph(both):
    trt, builder = builder_for_a40(both / "detector.fp16.onnx")
    assert trt.float16 in {layer.get_output(0).dtype for layer in builder.network if layer.num_outputs}
    assert len(builder.build()[0]) > 100_000


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_gate_refuses_a_graph_that_reads_the_colours_backward(both, tmp_path, precision):
    graph = DetectorGraphs(Bundle.open(both)).describe(precision)
    model = onnx.load(graph.path)
    name = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight)[:, ::-1], name))
    onnx.save(model, tmp_path / "spoiled.onnx")
    with pytest.raises(WrongAnswersError, match="the detector differs"):
        pass_detector_gate(tmp_path / "spoiled.onnx", precision, graph.reference)


def fail_as_a_full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_resumed_run_on_drawn_boxes_ends_as_an_unbroken_one(boxes, tmp_path, monkeypatch):
    flags = ("--task", "detector", "--boxes", boxes, "--recipe", write_recipe(tmp_path / "r.toml", BRIEF), "--out")
    whole = call("pstn-train", *flags, tmp_path / "whole.pt")
    assert "on 1 held-out images" in whole.stdout
    assert "learned little" in whole.stderr
    with monkeypatch.context() as patched:
        patched.setattr(training, "_write_metrics", fail_as_a_full_disk)
        call("pstn-train", *flags, tmp_path / "cut.pt", status=1)
    assert "Pass --resume" in call("pstn-train", *flags, tmp_path / "cut.pt", status=1).stderr
    assert "had seed = 0" in call("pstn-train", *flags, tmp_path / "cut.pt", "--resume", "--seed", 1, status=1).stderr
    assert "Epoch 1 of" not in call("pstn-train", *flags, tmp_path / "cut.pt", "--resume").stderr
    weights = (DetectorCheckpoint.load(tmp_path / name).network.state_dict() for name in ("whole.pt", "cut.pt"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_trained_detector_is_the_start_of_another(finder, boxes, tmp_path):
    recipe = write_recipe(tmp_path / "r.toml", BRIEF | {"epochs": 1, "learning_rate": 1e-4})
    flags = ("--task", "detector", "--boxes", boxes, "--start-from", finder, "--out", tmp_path / "more.pt")
    assert "To start from it, set that" in call("pstn-train", *flags, status=1).stderr
    assert "learned little" not in call("pstn-train", *flags, "--recipe", recipe).stderr


def test_the_two_kinds_of_model_are_told_apart(finder, equivariant_checkpoint, equivariant_bundle, boxes):
    assert "holds a detector" in call("pstn-export", "--checkpoint", finder, status=1).stderr
    assert "holds a classifier" in call("pstn-eval", equivariant_checkpoint, "--boxes", boxes, status=1).stderr
    flags = ("--model", equivariant_bundle, "--detector", "learned", boxes)
    assert "has no learned detector" in call("pstn-infer", *flags, status=1).stderr
    assert "--turns is of no use" in call("pstn-eval", finder, "--boxes", boxes, "--turns", 1, status=2).stderr
