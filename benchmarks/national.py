"""Time, peak memory and checkpoint size of training for a whole country, with a tiny backbone of `fast`'s width.

python -m benchmarks.national FOLDER CLASS_VIEWS PROCESSES [CLASSES PHOTOS]    # needs GNU time

FOLDER gets 2,400 classes of 300 drawn photos at the first call. To be drawn quickly, a class has six pictures, and its
other photos differ from those by a comment in the file.
"""

from __future__ import annotations

import io
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from examples.drawn_moths import SPECIES, draw_photo

RECIPE = """
base = "fast"
backbone = "vit_tiny_patch16_224"
backbone_options = {embed_dim = 384, depth = 5, num_heads = 6, mlp_ratio = 0.1}
weights = "none"
input_size = 32
head_layers = [1, 2, 3, 4, 5]
localizer_width = 8
localizer_steps = 20
framing = "photo"
straighten = false
trap_views = 0
field_views = 0
"""
_PICTURES = 6
_STAGES = {
    "Training equivariant": "start",
    "The head learns from": "views",
    "Views: 100%": "head",
    "Calibrating.": "end",
}


def draw(folder: Path, classes: int, photos: int) -> None:
    random = np.random.default_rng(0)
    names = list(SPECIES)
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True)
        tint = random.uniform(0.6, 1, 3)
        pictures = []
        for _ in range(_PICTURES):
            pixels = draw_photo(names[label % len(names)], random, size=48) * tint
            Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", comment=b"????????")
            pictures.append(file.getvalue())
        for number in range(photos):
            content = pictures[number % _PICTURES].replace(b"????????", b"%08d" % number, 1)
            (folder / str(label) / f"{number}.jpg").write_bytes(content)


def main(folder: Path, class_views: int, processes: int, classes: int = 2400, photos: int = 300) -> None:
    if not (folder / "photos").exists():
        draw(folder / "photos", classes, photos)
    (folder / "recipe.toml").write_text(f"{RECIPE}class_views = {class_views}\n")
    shutil.rmtree(folder / "ours.run", ignore_errors=True)
    (folder / "ours.pt").unlink(missing_ok=True)
    programs = Path(sys.executable).parent
    line = ["time", "--format", "\nPeak %M kB", f"{programs}/pstn-train", "--data", "photos", "--out", "ours.pt"]
    line += ["--recipe", "recipe.toml"]
    if processes > 1:
        line = [f"{programs}/torchrun", "--nproc-per-node", str(processes), "--no-python", *line]
    began = time.monotonic()
    stages = dict(_STAGES)
    with subprocess.Popen(line, cwd=folder, stderr=subprocess.PIPE, text=True) as training:
        for told in training.stderr or ():
            for sign in [sign for sign in stages if sign in told]:
                print(f"{time.monotonic() - began:.0f} s until {stages.pop(sign)}: {told.strip()}", flush=True)
            if told.startswith(("Peak", "Error")):
                print(told.strip(), flush=True)
    if training.returncode:
        sys.exit("Training failed.")
    kept = sum(path.stat().st_size for path in (folder / "ours.run").rglob("*"))
    size = (folder / "ours.pt").stat().st_size
    print(f"{time.monotonic() - began:.0f} s in all. Checkpoint: {size / 1e6:.0f} MB. Run: {kept / 1e6:.0f} MB.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
