"""The manual's Jetson install, word for word, on an emulated arm64 with JetPack 6's library versions."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pstn.runtime.bundle.parity import LIMITS
from pstn.runtime.io.images import fit_square, read_image
from pstn.train.checkpoint import Checkpoint
from tests.helpers import ROOT, STAND_IN_GPU, records
from tests.installing import SOUND_TENSORRT, copy_of_the_clone, manuals_install
from tests.node import stand_in_jetpack as jetpack
from tests.runtime.scenes import scene, write_video

pytestmark = pytest.mark.node

VERSIONS = """import json, platform, sys, cv2, numpy
print(json.dumps([platform.machine(), sys.version[:4], numpy.__version__, cv2.__version__, numpy.__file__]))"""
ANSWER = """import sys, numpy
from pstn.runtime import Classifier
with Classifier(sys.argv[1], "cpu", sys.argv[2]) as classifier:
    numpy.savez(sys.argv[4], **classifier.outputs(numpy.load(sys.argv[3])))"""
READ = """import pathlib, sys, numpy
from pstn.runtime.io.images import fit_square, read_image
numpy.save(sys.argv[3], fit_square(read_image(pathlib.Path(sys.argv[1])), int(sys.argv[2])))"""


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """Runs a shell line in a clone on the stand-in for JetPack, with these words after it."""
    for program, source in jetpack.PROGRAMS.items():
        if not shutil.which(program):
            pytest.skip(f"needs {source}")
    home = tmp_path_factory.mktemp("home")
    environment = jetpack.prepare(ROOT / "build" / "jetpack") | {"HOME": str(home)}
    environment.setdefault("XDG_CONFIG_HOME", str(Path.home() / ".config"))  # Where the user names pip's index.
    clone = copy_of_the_clone(home / "clone")

    def run(line, *words, status=0):
        command = f"{line} {shlex.join(map(str, words))}"
        done = subprocess.run(command, shell=True, cwd=clone, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
        return done

    return run


@pytest.fixture(scope="module")
def jetson(system, tmp_path_factory):
    """Like `system`, in the environment that the manual's install has made. Only the install sees a TensorRT."""
    stand_in = tmp_path_factory.mktemp("stand-in-tensorrt")
    (stand_in / "tensorrt.py").write_text(SOUND_TENSORRT)
    system(f"PYTHONPATH={shlex.quote(str(stand_in))} {manuals_install('jetson')}")
    return lambda line, *words, **options: system(f". ~/pstn/bin/activate && {line}", *words, **options)


def test_jetpacks_own_pip_installs_pstn(system):
    system("python3 -m venv --system-site-packages ~/plain")
    listed = json.loads(system("~/plain/bin/pip list --format json").stdout)
    versions = {package["name"]: package["version"] for package in listed}
    assert (versions["pip"], versions["setuptools"]) == (jetpack.PIP, jetpack.SETUPTOOLS)
    assert "Successfully installed pstn-" in system("~/plain/bin/pip install --no-deps .").stdout


def test_it_installs_from_a_kit_with_only_loopback(system, equivariant_bundle, tmp_path):
    clone = copy_of_the_clone(tmp_path / "clone")
    environment = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": ""}
    subprocess.run(["./install.sh", "gather", "jetson", tmp_path / "kit"], cwd=clone, env=environment, check=True)
    (tmp_path / "tensorrt.py").write_text(SOUND_TENSORRT)
    offline = f"PYTHONPATH={shlex.quote(str(tmp_path))} PIP_CONFIG_FILE=/dev/null unshare --map-root-user --net sh"
    system(offline, tmp_path / "kit" / "install.sh", "jetson", tmp_path / "pstn")
    report = system("", tmp_path / "pstn" / "bin" / "pstn-doctor", "--model", equivariant_bundle, status=1).stdout
    assert "cuInit failed: the stand-in has no device" in report


def test_numpy_and_opencv_stay_the_systems(system, jetson):
    before, after = (json.loads(run("python3 -c", VERSIONS).stdout) for run in (system, jetson))
    assert before[:4] == ["aarch64", "3.10", jetpack.NUMPY, jetpack.OPENCV]
    assert after == before


def test_the_doctor_misses_only_the_gpu(jetson, equivariant_bundle):
    lines = jetson("pstn-doctor --model", equivariant_bundle, status=1).stdout.splitlines()
    [fault] = [line for line in lines if line.startswith("fault")]
    assert "cuInit failed: the stand-in has no device" in fault  # So pycuda has compiled, and loads beside this numpy.
    assert ["ok", "Backends", "cpu"] in [line.split() for line in lines]


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
def test_it_names_a_photo_as_pytorch_does(
    jetson, equivariant_checkpoint, equivariant_bundle, photos, tmp_path, backend
):
    photo, loaded = tmp_path / "moth.jpg", Checkpoint.load(equivariant_checkpoint)
    Image.open(photos / "narrow_red" / "0.png").save(photo, quality=95)
    # OpenCV's resize rounds a few pixels the other way on arm64, so PyTorch is given those of the node.
    jetson("python -c", READ, photo, loaded.model.recipe.input_size, tmp_path / "pixels.npy")
    pixels = np.load(tmp_path / "pixels.npy")
    assert np.abs(pixels.astype(int) - fit_square(read_image(photo), loaded.model.recipe.input_size)).max() <= 1
    [expected] = loaded.eager()(pixels[None])["probabilities"]
    model = shutil.copytree(equivariant_bundle, tmp_path / "ours.pstn")
    stand_in = f"PYTHONPATH={shlex.quote(str(STAND_IN_GPU))}" * (backend == "tensorrt")
    done = jetson(f"{stand_in} pstn-infer --crops --format jsonl --model", model, photo)
    assert f"Backend: {backend} " in done.stderr
    [found] = records(done.stdout)[0]["detections"]
    assert found["label"] == loaded.classes[expected.argmax()] == "narrow_red"
    top = {candidate["label"]: candidate["probability"] for candidate in found["top"]}
    limit = LIMITS["fp32" if backend == "cpu" else "fp16"].probabilities
    assert top == pytest.approx(dict(zip(loaded.classes, expected, strict=True)), abs=limit)


def test_it_counts_the_moth_of_a_video_and_reports_it(jetson, equivariant_bundle, tmp_path):
    frames = [scene(seed=0), *(scene(("narrow_red", 150, 150, 90), seed=seed) for seed in (1, 2, 3))]
    video, db = write_video(tmp_path / "20250701220000.avi", frames), tmp_path / "night.sqlite"
    done = jetson("pstn-infer --format jsonl --timezone UTC --model", equivariant_bundle, "--db", db, video)
    seen = [[(found["visit"], found["label"]) for found in record["detections"]] for record in records(done.stdout)]
    assert seen == [[], *[[(1, "narrow_red")]] * 3]
    jetson("pstn-report --format html --out", tmp_path / "night.html", db)
    assert "data:image/" in (tmp_path / "night.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("model", "precision"), [("bundle", "fp32"), ("bundle", "fp16"), ("equivariant_bundle", "fp32")]
)
def test_every_output_agrees_with_pytorch_on_new_images(jetson, request, tmp_path, model, precision):
    bundle = request.getfixturevalue(model)
    loaded = Checkpoint.load(bundle.with_suffix(".pt"))
    images = np.ascontiguousarray(np.rot90(loaded.images, axes=(1, 2)))
    np.save(tmp_path / "images.npy", images)
    jetson("python -c", ANSWER, bundle, precision, tmp_path / "images.npy", tmp_path / "found.npz")
    gaps, _ = loaded.eager().gaps(images, loaded.eager()(images), dict(np.load(tmp_path / "found.npz")))
    print(gaps)
    assert gaps.fault(LIMITS[precision]) is None


def test_int8_and_a_bundle_of_format_1_pass_the_check_at_start(jetson, calibrated_bundle):
    for model, precision in ((calibrated_bundle, "int8"), (ROOT / "tests" / "format_1" / "equivariant.pstn", "fp32")):
        done = jetson("pstn-infer --build-engine --backend cpu --precision", precision, "--model", model)
        assert f"cpu in {precision} reproduces the reference answers" in done.stderr


def test_the_decoders_for_heic_and_for_streams_load(jetson):
    program = "import av, pillow_heif; print(av.Codec('h264', 'r').name, *pillow_heif.libheif_info()['decoders'])"
    assert jetson("python -c", program).stdout.split() == ["h264", "libde265"]
