import json

import numpy as np
import pytest

from pstn.runtime import Classifier, PstnError
from pstn.runtime.io import files
from pstn.runtime.io.files import replacing_file, replacing_folder


def edit_manifest(bundle, **changes):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def point_outside(bundle):
    outside = (bundle / "model.onnx").rename(bundle.parent / "model.onnx")
    edit_manifest(bundle, hashes={"../model.onnx": files.sha256_of(outside)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda bundle: edit_manifest(bundle, format=2, classes=None), "format 2.*Upgrade"),
        (lambda bundle: edit_manifest(bundle, input_size="large"), "damaged.*input_size"),
        (lambda bundle: edit_manifest(bundle, classes=["a", "b"]), "2 classes"),
        (point_outside, "holds no graph"),
        (lambda bundle: (bundle / "manifest.json").write_text('{"a":' * 100_000), "damaged"),
        (lambda bundle: (bundle / "manifest.json").write_text("{"), "damaged"),
        (lambda bundle: (bundle / "manifest.json").unlink(), "has no manifest.json"),
        (lambda bundle: (bundle / "model.onnx").write_bytes(b"half"), "model.onnx is damaged"),
        (lambda bundle: (bundle / "model.onnx").unlink(), "lacks model.onnx"),
    ],
)
def test_an_unusable_bundle_is_refused(own_bundle, spoil, message):
    spoil(own_bundle)
    with pytest.raises(PstnError, match=message), Classifier(own_bundle, "cpu") as classifier:
        classifier.classify([np.zeros((8, 8, 3), np.uint8)])


@pytest.mark.parametrize(
    "crop", [np.zeros((8, 8, 3)), np.zeros((8, 3), np.uint8), np.zeros((0, 8, 3), np.uint8), "a.jpg"]
)
def test_a_wrong_array_is_described(bundle, crop):
    with Classifier(bundle) as classifier, pytest.raises(PstnError, match=r"A crop is .* uint8 RGB"):
        classifier.classify([crop])


def test_no_crops_give_no_predictions_and_a_closed_classifier_says_so(bundle):
    with Classifier(bundle) as classifier:
        assert classifier.classify([]) == []
    with pytest.raises(PstnError, match="closed"):
        classifier.classify([np.zeros((8, 8, 3), np.uint8)])


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def write_half(path):
        with replacing_file(path) as draft:
            draft.write_text("ne")
            raise KeyboardInterrupt

    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half(tmp_path / "a")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    for name in ("old", "new"):
        with replacing_folder(tmp_path / "folder") as draft:
            (draft / name).touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "new"]
