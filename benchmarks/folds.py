"""Score a recipe with a closed-form head on every fold of EU-Moths, from features that are computed once.

python -m benchmarks.folds EU_MOTHS ours.pt    # with ours.run/ beside it, whose features it uses and adds to

Each fold gets a head of its own. All share the checkpoint's localizer, which reads no names, but has seen the photos
of the folds that it was trained on.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pstn.runtime.io.batching import batched
from pstn.train.checkpoint import Checkpoint
from pstn.train.data.photos import Photos, load_photos
from pstn.train.data.split import Collection, make_split
from pstn.train.data.test_views import trials
from pstn.train.fitting.distributed import Processes
from pstn.train.fitting.feature_cache import FeatureCache
from pstn.train.fitting.precision import mixed_precision
from pstn.train.fitting.probe import fit_heads, run_probe
from pstn.train.fitting.run_folder import kept_folders
from pstn.train.specimens.reader import SpecimenReader

TEST_SETS = ("plain", "roto_scaled")


def test_features(checkpoint: Checkpoint, photos: Photos, test_set: str) -> Tensor:
    """Return N×S×D, of the views that `pstn-eval --turns 1` scores."""
    eager = checkpoint.eager()
    parts = []
    for views in batched(trials(photos.pixels, test_set, 1), 8):
        with mixed_precision(torch.device("cpu")):
            parts.append(eager.sample_features(np.stack([view.pixels for view in views]))[0])
    return torch.cat(parts)


@torch.no_grad()
def main(data: Path, path: Path) -> None:
    checkpoint = Checkpoint.load(path)
    collection = Collection.read(data)
    model = checkpoint.model
    recipe = checkpoint.model.recipe
    findings, features = kept_folders(path)
    reader = SpecimenReader(model, checkpoint.classes, checkpoint.lines, findings)
    cache = FeatureCache.for_model(features, model)
    alone = Processes(torch.device("cpu"))
    scores = []
    for fold in sorted({photo.fold for photo in collection.photos.values() if photo.fold is not None}):
        split = make_split(collection, fold, recipe.validation_share, recipe.seed)
        training = collection.select(split.train)
        validation = collection.select(split.validation)
        fit_heads(model, run_probe(reader, cache, training, validation, alone, recipe.probe_views))
        test = load_photos(collection.select(split.test), checkpoint.classes, recipe.input_size)
        named = [model.head(test_features(checkpoint, test, name)).softmax(2).mean(1).argmax(1) for name in TEST_SETS]
        scores.append([100 * float(np.mean(labels.numpy() == test.labels)) for labels in named])
        print(f"Fold {fold}:", dict(zip(TEST_SETS, np.round(scores[-1], 1).tolist(), strict=True)), flush=True)
    print("Mean:", dict(zip(TEST_SETS, np.mean(scores, 0).round(1).tolist(), strict=True)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
