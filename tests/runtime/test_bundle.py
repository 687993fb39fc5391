import json

import msgspec
import numpy as np
import pytest

from pstn.runtime import Classifier, PstnError
from pstn.runtime.bundle.bundle import Bundle
from pstn.runtime.bundle.comparison import first_fault
from pstn.runtime.bundle.graph import Reference
from pstn.runtime.bundle.manifest import read_manifest, write_manifest
from pstn.runtime.bundle.parity import int8_limits, measure_gaps
from pstn.runtime.io import files, replacing
from pstn.runtime.io.replacing import replacing_file, replacing_folder


def edit_manifest(bundle, **changes):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def point_outside(bundle):
    outside = (bundle / "model.onnx").rename(bundle.parent / "model.onnx")
    edit_manifest(bundle, checksum=None, hashes={"../model.onnx": files.sha256_of(outside)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda bundle: edit_manifest(bundle, format=99, classes=None), "format 99.*Upgrade"),
        (lambda bundle: edit_manifest(bundle, input_size="large"), "damaged.*input_size"),
        (lambda bundle: edit_manifest(bundle, classes=read_manifest(bundle).classes[::-1]), "fails its checksum"),
        (lambda bundle: edit_manifest(bundle, calibration={"temperature": 2}), "fails its checksum"),
        (lambda bundle: edit_manifest(bundle, checksum=None, classes=["a", "b"]), "2 classes"),
        (lambda bundle: edit_manifest(bundle, checksum=None, input_size=64), "at 64 px, and the graph has 5 at 32"),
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


def test_no_flipped_bit_changes_what_a_manifest_says(calibrated_bundle, tmp_path):
    def without_checksum(folder):
        return msgspec.structs.replace(read_manifest(folder), checksum=None)

    sound, content, refused = without_checksum(calibrated_bundle), (calibrated_bundle / "manifest.json").read_bytes(), 0
    for place in range(len(content)):
        flipped = bytearray(content)
        flipped[place] ^= 1
        (tmp_path / "manifest.json").write_bytes(flipped)
        try:
            assert without_checksum(tmp_path) == sound, bytes(flipped)
        except PstnError:
            refused += 1
    assert refused > 0.9 * len(content)


def test_a_manifest_may_be_reformatted(own_bundle):
    path, before = own_bundle / "manifest.json", read_manifest(own_bundle)
    text = json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").replace('"keep": 1.0', '"keep": 1').encode())
    assert read_manifest(own_bundle) == before


@pytest.mark.parametrize("backend", ["cpu", "openvino"])
def test_a_backend_on_a_cpu_is_refused_where_it_differs_from_the_reference(own_bundle, backend):
    bundle = Bundle.open(own_bundle)
    reference, path = bundle.reference(), own_bundle / "reference.npz"
    Reference(reference.images[..., ::-1], reference.outputs).save(path)
    hashes = bundle.manifest.hashes | {path.name: files.sha256_of(path)}
    write_manifest(own_bundle, msgspec.structs.replace(bundle.manifest, hashes=hashes))
    with pytest.raises(PstnError, match=f"Refusing {backend} .* Try another --backend"):
        Classifier(own_bundle, backend)


def test_parity_does_not_pass_over_an_output_that_it_does_not_know(bundle):
    outputs = Bundle.open(bundle).reference().outputs | {"length": np.ones(3, np.float32)}
    with pytest.raises(PstnError, match="`length` has no limit"):
        measure_gaps(outputs, outputs)


def test_a_confident_wrong_name_fails_int8_however_large_its_gap_at_export():
    assert first_fault({"probabilities": 0.9}, int8_limits({"probabilities": 0.6}).as_limits())
    assert not first_fault({"probabilities": 0.7}, int8_limits({"probabilities": 0.6}).as_limits())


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
        monkeypatch.setattr(replacing, "_exchange", lambda *_: False)
    for name in ("old", "new"):
        with replacing_folder(tmp_path / "folder") as draft:
            (draft / name).touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "new"]
