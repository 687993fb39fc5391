"""Does the localizer of `fast` still follow a turn when every training photo was first turned at random?

python -m benchmarks.unaligned EU_MOTHS_FOLDER
"""

from __future__ import annotations

import math
import sys
from pathlib import Path

import numpy as np
import torch

from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.posing import pack_pose, show_in_pose
from pstn.train.data.split import Collection, make_split
from pstn.train.evaluation.scoring import answer_test_set
from pstn.train.evaluation.statistics import share_following
from pstn.train.fitting.warm_up import warm_up_localizer
from pstn.train.model.eager import Eager
from pstn.train.model.network import Model
from pstn.train.recipe import load_recipe


def main(data: Path) -> None:
    # The angle does not depend on the backbone, so a tiny one saves the time.
    recipe = load_recipe("fast", backbone="test_vit", weights="none", backbone_options={"depth": 1})
    collection = Collection.read(data)
    split = make_split(collection, 0, recipe.validation_share, recipe.seed)
    classes = sorted({photo.label for photo in collection.photos.values()})
    training, test = (load_photos(collection.select(part), classes, 224) for part in (split.train, split.test))
    random = np.random.default_rng(0)
    turned = [show_in_pose(photo, pack_pose(random.uniform(-math.pi, math.pi))) for photo in training.pixels]

    torch.manual_seed(0)
    model = Model(recipe, len(classes))
    warm_up_localizer(model, Photos(np.stack(turned), training.labels))

    eager = Eager(model, model.frozen_noise())
    plain, roto_scaled = (answer_test_set(eager, test, name, 16) for name in ("plain", "roto_scaled"))
    print(f"The angle follows a turn in {share_following(plain, roto_scaled):.1%} of trials.")
    print(f"{(np.abs(plain.angles) < 20).mean():.1%} of the plain test photos are taken for head-up.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
