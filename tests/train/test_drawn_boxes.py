"""Boxes as Roboflow, CVAT and Label Studio export them, and the matching that scores a detector on them."""

import json

import numpy as np
import pytest
from PIL import Image

from pstn.runtime import PstnError
from pstn.runtime.detection.base import Box, Detection
from pstn.runtime.detection.sheet.detector import SheetDetector
from pstn.train.detector.boxed_images import MAX_BOXES_PER_IMAGE
from pstn.train.detector.drawn_boxes import read_boxes
from pstn.train.detector.evaluation import score_boxes
from pstn.train.detector.scoring import detection_rates, match_boxes
from tests.helpers import REAL_DATA, needs_real_data

BOX, LINE = (0.1, 0.2, 0.3, 0.4), "0 0.25 0.4 0.3 0.4\n"


def coco(name="a.jpg", bbox=(20, 20, 60, 40), attributes=None, **image):
    images = [{"id": 0, "file_name": name, "width": 200, "height": 100, **image}]
    annotation = {"id": 0, "image_id": 0, "category_id": 3, "bbox": bbox, "attributes": attributes}
    return json.dumps({"images": images, "annotations": [annotation]})


def export(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (200, 100)).save(root / name, "JPEG")
        else:
            (root / name).write_bytes(text.encode())
    return root


LAYOUTS = {
    "Roboflow COCO": {
        **{"train/a.jpg": None, "train/_annotations.coco.json": coco(bbox=["20", 20, "60.0", 40])},
        **{"valid/a.jpg": None, "valid/_annotations.coco.json": coco(bbox=[0, 0, 9, 9]), "README.dataset.txt": "x"},
    },
    "CVAT COCO": {
        **{"images/Train/a.jpg": None, "annotations/instances_Train.json": coco()},
        **{"images/Test/a.jpg": None, "annotations/instances_Test.json": coco(bbox=[0, 0, 9, 9])},
    },
    "CVAT COCO, rotated": {"a.jpg": None, "a.json": coco(bbox=(30, 10, 40, 60), attributes={"rotation": 270.0})},
    "COCO with a list of attributes": {"a.jpg": None, "a.json": coco(attributes=[1, 2])},
    "Label Studio YOLO, with accents": {"images/fælde 2.jpg": None, "labels/f%C3%A6lde%202.txt": LINE},
    "YOLO with a percent sign": {"images/a%20b.jpg": None, "labels/a%20b.txt": LINE, "labels/classes.txt": "moth"},
    "Label Studio COCO": {"images/1-a.jpg": None, "result.json": "\ufeff" + coco("..\\..\\media\\upload\\1\\1-a.jpg")},
    "Roboflow YOLO": {
        **{"train/images/a.rf.1.jpg": None, "train/labels/a.rf.1.txt": LINE, "data.yaml": "nc: 1"},
        **{"valid/images/b.jpg": None, "valid/labels/b.txt": "0 .5 .5 .1 .1"},
    },
    "CVAT YOLO": {"obj_train_data/a.JPG": None, "obj_train_data/a.txt": LINE, "train.txt": "data/a.JPG"},
    "Ultralytics polygons": {"images/train/a.jpg": None, "labels/train/a.txt": "7 .1 .2 .4 .3 .2 .6"},
    "Label Studio YOLO": {
        **{"images/a.jpg": None, "labels/a.txt": "\ufeff\r\n0\t0.25 0.4  0.3 0.4 0.97\r\n\r\n"},
        **{"classes.txt": "moth", "notes.json": '{"categories": []}'},
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_export_gives_the_same_box(layout, tmp_path):
    [image] = read_boxes(export(tmp_path, LAYOUTS[layout]), ["train"])
    np.testing.assert_allclose(image.insects, [BOX])
    assert image.read().shape == (100, 200, 3)


@pytest.mark.parametrize("layout", ["Roboflow COCO", "CVAT COCO", "Roboflow YOLO"])
def test_scoring_takes_another_part_than_training(layout, tmp_path):
    [trained], [scored] = (
        read_boxes(export(tmp_path, LAYOUTS[layout]), p) for p in (["train"], ["test", "validation"])
    )
    assert trained.path != scored.path
    assert trained.insects != scored.insects


@pytest.mark.parametrize(("layout", "warns"), [("Label Studio YOLO", True), ("Roboflow YOLO", False)])
def test_scoring_on_all_images_is_told(layout, warns, tmp_path, caplog):
    read_boxes(export(tmp_path, LAYOUTS[layout]), ["test", "validation"])
    assert ("is flattered" in caplog.text) == warns


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": None}, "has no boxes"),
        ({"a.jpg": None, "a.txt": LINE, "b.jpg": None, "c.txt": LINE}, "c.txt has boxes, and there is no image"),
        ({"a.txt": LINE}, "a.txt has boxes, and there is no image"),
        ({"a.jpg": None, "a.json": coco(width=None)}, "has boxes, and no width and height"),
        ({"a.jpg": None, "a.json": coco(attributes={"rotation": "left"})}, "rotation is 'left'"),
        ({"a.json": coco()}, "lacks the images of a.json"),
        ({"a.jpg": None, "a.json": coco()[:-9]}, "not in COCO format"),
        ({"a.jpg": None, "a.json": coco(id=5)}, "boxes for the image 0, which it does not list"),
        ({"a.jpg": None, "a.json": coco(bbox=[150, 20, 190, 60])}, "outside its image"),
        ({"x/a.jpg": None, "y/a.jpg": None, "a.json": coco()}, "may be"),
        ({"a.jpg": None, "a.txt": LINE + "0 50 40 60 40"}, "line 2: a box lies outside its image"),
        ({"a.jpg": None, "a.txt": "0 0,25 0,4 0,3 0,4"}, "line 1: '0 0,25 0,4 0,3 0,4' is no box"),
        ({"a.jpg": None, "a.txt": "0.25 0.4 0.3 0.4 0.2"}, "is no box"),
        ({"a.jpg": None, "a.txt": "0 nan 0.4 0.3 0.4"}, "outside its image"),
        ({"a.jpg": None, "a.txt": LINE * (MAX_BOXES_PER_IMAGE + 1)}, "the limit is 10000"),
    ],
)
def test_a_faulty_export_is_refused_by_its_cause(tmp_path, files, message):
    with pytest.raises(PstnError, match=message):
        read_boxes(export(tmp_path, files), ["train"])


def test_an_image_without_boxes_needs_no_size(tmp_path):
    listing = json.loads(coco())
    listing["images"].append({"id": 1, "file_name": "b.jpg", "width": None, "height": None})
    boxed, bare = read_boxes(export(tmp_path, {"a.jpg": None, "b.jpg": None, "a.json": json.dumps(listing)}), ["train"])
    assert (len(boxed.insects), bare.insects, bare.read().shape) == (1, (), (100, 200, 3))


@needs_real_data
@pytest.mark.parametrize(
    ("case", "insects"),
    [("cvat-rotated-boxes/export", 3), ("label-studio-coco/null-size", 3), ("label-studio-yolo-accents/export", 6)],
)
def test_the_insects_of_awkward_exports_are_where_the_detector_finds_them(case, insects):
    scores = score_boxes(SheetDetector(), read_boxes(REAL_DATA / "cases" / case, ["test"]), None)
    assert (scores["insects"], scores["found"], scores["false"]) == (insects, insects, 0)


def test_boxes_from_before_an_image_was_turned_are_not_used(tmp_path):
    [image] = read_boxes(export(tmp_path, {"a.jpg": None, "a.json": coco(width=100, height=200)}), ["train"])
    with pytest.raises(PstnError, match="another shape"):
        image.read()


def test_matching_is_one_to_one_at_half_overlap_and_leaves_out_crowds():
    insects = [Box(0, 0, 0.1, 0.1), Box(0.3, 0, 0.1, 0.1), Box(0.6, 0, 0.1, 0.1)]
    double, right = Detection(insects[0], 0.6), Detection(Box(0.03, 0, 0.1, 0.1), 0.9)
    beside, in_crowd = Detection(Box(0.34, 0, 0.1, 0.1), 0.8), Detection(Box(0.1, 0.6, 0.1, 0.1), 0.7)
    matched = match_boxes([double, right, beside, in_crowd], insects, [Box(0, 0.5, 1, 0.5)])
    assert (matched.right, matched.false, matched.missed) == ([right], [beside, double], insects[1:])
    assert [detection_rates([matched], least)["f1"] for least in (0, 0.85)] == pytest.approx([1 / 3, 1 / 2])


def test_an_image_may_have_more_insects_than_cocos_usual_hundred():
    insects = [Box(x / 20, y / 20, 0.04, 0.04) for x in range(20) for y in range(20)]
    assert detection_rates([match_boxes([Detection(box, 0.5) for box in insects], insects)])["recall"] == 1
