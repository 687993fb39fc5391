"""A taught model as a small update: what stays the same, bundles of one precision, and sending them."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from examples.drawn_moths import draw_photo
from pstn.export import bundling, detector
from pstn.export.graph import backbone_nodes
from pstn.runtime import Classifier
from pstn.runtime.bundle.bundle import GRAPHS, Bundle
from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.detector import DETECTOR_GRAPHS, DetectorGraphs
from pstn.runtime.bundle.manifest import MANIFEST, read_manifest, write_manifest
from pstn.runtime.io.files import sha256_of
from pstn.train.checkpoint import Checkpoint
from pstn.train.detector.checkpoint import DetectorCheckpoint
from tests.helpers import ROOT, call

needs_rsync = pytest.mark.skipif(not shutil.which("rsync"), reason="needs rsync")
EVERY_PRECISION = [word for precision in GRAPHS for word in ("--precision", precision)]
STAND_INS = {
    # A node is a folder. Its link breaks after $BYTES.
    "ssh": """while :; do case $1 in -n) shift ;; -o) shift 2 ;; *) break ;; esac; done
        cd "$NODES/$1" || exit 255
        shift
        case $1 in
            rsync) exec sh -c "$*" < <(stdbuf -o0 head -c "$BYTES") ;;
            *) sh -c "$*" ;;
        esac""",
    "sudo": 'exec "$@"',
    "sync": "",
    "systemctl": "case $1 in cat) cat pstn.service ;; restart) readlink current.pstn >>restarts ;; esac",
}


@pytest.fixture(scope="module")
def before_and_after(equivariant_checkpoint, photos, tmp_path_factory):
    """Bundles in every precision, from before and after pstn-teach has added a species."""
    folder, random = tmp_path_factory.mktemp("taught"), np.random.default_rng(0)
    ours, better = shutil.copy(equivariant_checkpoint, folder / "ours.pt"), folder / "better.pt"
    (examples := folder / "examples" / "Caerulea nova").mkdir(parents=True)
    for number in range(5):
        Image.fromarray(draw_photo("narrow_red", random)[..., ::-1]).save(examples / f"{number}.png")
    call("pstn-calibrate", "--checkpoint", ours, "--data", photos, "--wanted-precision", 0.6)
    call("pstn-teach", "--checkpoint", ours, "--data", examples.parent, "--out", better)
    with pytest.MonkeyPatch.context() as patch:
        # Whether a toy model keeps its accuracy in INT8 is luck, and changes no byte of the graph.
        patch.setattr(bundling, "pass_accuracy_gate", lambda *_: {})
        for checkpoint in (ours, better):
            # So is its margin in FP16, unless its answers are too soft for rounding to move them.
            replace(Checkpoint.load(checkpoint), calibration=Calibration(100.0)).save(checkpoint)
            call("pstn-export", "--checkpoint", checkpoint, "--data", photos, *EVERY_PRECISION)
    return folder / "ours.pstn", folder / "better.pstn"


def backbone_weights(path):
    graph = onnx.load(path).graph
    read = {name for position in backbone_nodes(graph) for name in graph.node[position].input}
    weights = [numpy_helper.to_array(weight) for weight in graph.initializer if weight.name in read]
    return [values for values in weights if values.size > 8]


@pytest.mark.parametrize("precision", GRAPHS)
def test_teaching_leaves_the_backbones_bytes_as_they_were(before_and_after, precision):
    ours, better = map(Bundle.open, before_and_after)
    assert len(better.manifest.classes) == len(ours.manifest.classes) + 1
    stored = ours.graph(precision).read_bytes()
    weights = backbone_weights(better.graph(precision))
    assert len(weights) > 10
    assert all(values.tobytes() in stored for values in weights)


@pytest.mark.parametrize("precision", GRAPHS)
def test_a_copy_in_one_precision_has_the_same_files_and_answers(before_and_after, tmp_path, precision):
    whole = Bundle.open(before_and_after[1])
    call("pstn-export", "--bundle", whole.path, "--precision", precision, "--out", tmp_path / "one.pstn")
    one = Bundle.open(tmp_path / "one.pstn")
    assert [path.name for path in one.path.glob("*.onnx")] == [GRAPHS[precision]]
    assert one.manifest.hashes.items() < whole.manifest.hashes.items()
    assert one.manifest.parity == {precision: whole.manifest.parity[precision]}
    assert one.manifest.provenance == whole.manifest.provenance
    images = whole.reference().images[:2]
    with Classifier(one.path, "cpu") as unasked, Classifier(whole.path, "cpu", precision) as asked:
        assert unasked.precision == precision
        np.testing.assert_array_equal(unasked.outputs(images)["features"], asked.outputs(images)["features"])


@pytest.mark.parametrize(("precision", "detectors"), [("fp32", "fp32"), ("fp16", "fp16"), ("int8", "fp32")])
def test_a_copy_keeps_one_graph_of_a_detector(before_and_after, tmp_path, monkeypatch, precision, detectors):
    stored, path = ROOT / "tests" / "format_3", shutil.copytree(before_and_after[1], tmp_path / "whole.pstn")
    monkeypatch.setattr(detector, "trace_module", lambda *_: onnx.load(stored / "ours.pstn" / "detector.onnx"))
    entry = detector.write_detector(DetectorCheckpoint.load(stored / "finder.pt"), path, ["fp32", "fp16"])
    hashes = {file.name: sha256_of(file) for file in path.iterdir() if file.name != MANIFEST}
    write_manifest(path, msgspec.structs.replace(read_manifest(path), detector=entry, hashes=hashes))
    call("pstn-export", "--bundle", path, "--precision", precision, "--out", tmp_path / "one.pstn")
    graphs = DetectorGraphs(Bundle.open(tmp_path / "one.pstn"))
    assert graphs.precisions == list(graphs.bundle.manifest.detector.parity) == [detectors]
    assert graphs.describe(detectors).sha256 == hashes[DETECTOR_GRAPHS[detectors]]


def test_a_copy_is_refused_with_the_remedy(own_bundle, tmp_path):
    def refusal(*flags, status):
        return call("pstn-export", "--bundle", own_bundle, *flags, status=status).stderr

    out = ("--out", tmp_path / "one.pstn")
    assert "takes --precision and --out" in refusal(*out, status=2)
    assert "no other option" in refusal(*out, "--precision", "fp32", "--samples", 2, status=2)
    assert "but not int8" in refusal(*out, "--precision", "int8", status=1)
    assert "would lose its other precisions" in refusal("--out", own_bundle, "--precision", "fp32", status=1)
    (own_bundle / "reference.npz").write_bytes(b"damaged")
    assert "is damaged" in refusal(*out, "--precision", "fp32", status=1)
    assert list(tmp_path.glob("*one*")) == []


class Fleet:
    """Folders that stand in for nodes which run a bundle. rsync and pstn-infer are the real ones."""

    def __init__(self, folder, running, *nodes):
        self.folder = folder
        (folder / "bin").mkdir()
        for name, text in STAND_INS.items():
            (folder / "bin" / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
            (folder / "bin" / name).chmod(0o755)
        for node in nodes:
            shutil.copytree(running, folder / node / running.name)
            (folder / node / "current.pstn").symlink_to(running.name)
            (folder / node / "pstn" / "bin").mkdir(parents=True)
            (folder / node / "pstn" / "bin" / "pstn-infer").symlink_to(Path(sys.executable).with_name("pstn-infer"))
            (folder / node / "pstn" / "bin" / "python").symlink_to(shutil.which("false"))  # It has no TensorRT.
            (folder / node / "restarts").touch()
            unit = (ROOT / "examples" / "pstn.service").read_text()
            (folder / node / "pstn.service").write_text(unit.replace("ours.pstn", "current.pstn"))

    def roll_out(self, bundle, *nodes, breaks_after=10**12, status=0):
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "NODES": str(self.folder), "BYTES": str(breaks_after)}
        command = [ROOT / "examples" / "roll-out.sh", bundle, *nodes]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    def running(self, node):
        """Return the manifest of the bundle that the node would start with, once each file has been checked."""
        bundle = Bundle.open(self.folder / node / "current.pstn")
        for name in bundle.manifest.hashes:
            bundle.verified(name)
        return bundle.manifest

    def restarts(self, node):
        return len((self.folder / node / "restarts").read_text().split())


def counted(what, done):
    return int(re.sub(r"\D", "", re.search(rf"{what}: (\S+)", done.stdout)[1]))


@needs_rsync
def test_a_transfer_that_breaks_off_leaves_the_old_model_and_the_next_sends_no_backbone(before_and_after, tmp_path):
    # The node's model has the name of the new one, as after the second round of teaching.
    old, new = shutil.copytree(before_and_after[0], tmp_path / "old" / "better.pstn"), before_and_after[1]
    fleet = Fleet(tmp_path, old, "heath")
    fleet.roll_out(new, "heath", breaks_after=(new / "centres.npz").stat().st_size + 4000, status=1)
    assert list(tmp_path.glob("heath/better-*.pstn/centres.npz"))
    assert (fleet.running("heath"), fleet.restarts("heath")) == (Bundle.open(old).manifest, 0)

    done = fleet.roll_out(new, "heath")
    assert (fleet.running("heath"), fleet.restarts("heath")) == (Bundle.open(new).manifest, 1)
    backbones = sum(values.nbytes for name in GRAPHS.values() for values in backbone_weights(new / name))
    assert counted("Matched data", done) > 0.9 * backbones


@needs_rsync
def test_a_node_keeps_its_model_if_the_new_one_fails_there_and_the_others_are_still_tried(before_and_after, tmp_path):
    old, new = before_and_after[0], shutil.copytree(before_and_after[1], tmp_path / "better.pstn")
    (new / "reference.npz").write_bytes(b"damaged")
    fleet = Fleet(tmp_path, old, "wood", "heath")
    shutil.copy(ROOT / "examples" / "pstn.service", tmp_path / "wood")
    said = fleet.roll_out(new, "absent", "wood", "heath", status=1).stderr
    assert "does not have --model current.pstn" in said
    assert "reference.npz is damaged" in said
    assert "did not start the new model: absent wood heath." in said
    for node in ("wood", "heath"):
        assert (fleet.running(node), fleet.restarts(node)) == (Bundle.open(old).manifest, 0)
