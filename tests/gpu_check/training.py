"""The checks that need torch: training on drawn specimens, and exporting what was trained."""

from pathlib import Path

from tests.gpu_check.errors import CheckFailedError, NotRunError

CHECKPOINT = Path("trained.pt")
_PHOTOS_PER_SPECIES = 16
_LEAST_TOP1 = 0.4
"""Twice what guessing gives. Colour alone names 0.6."""


def start_torch(device: str) -> str:
    import torch

    if device == "cpu":
        return f"{torch.__version__}, on the CPU."
    if not torch.cuda.is_available():
        raise NotRunError(f"torch {torch.__version__} finds no GPU.")
    if torch.ones(2, device=device).sum().item() != 2:
        raise CheckFailedError("1 + 1 is not 2 on this GPU.")
    return f"{torch.__version__}, on {torch.cuda.get_device_name()}."


def train(device: str, recipe: str) -> str:
    """Run pstn-train, and name new drawings with its checkpoint."""
    import lightning  # noqa: F401  Where it is missing, the command would fail in place of not running.
    import numpy as np
    import torch

    from examples.drawn_moths import draw_folder, draw_photo
    from pstn.calibration.commands.train import main
    from pstn.runtime.io.images import fit_square
    from pstn.train.checkpoint import Checkpoint
    from pstn.train.fitting.precision import training_precision

    photos = draw_folder(Path("photos"), _PHOTOS_PER_SPECIES, seed=0)
    main(["--data", str(photos), "--out", "draft.pt", "--recipe", recipe], standalone_mode=False)
    if device == "cuda" and not torch.cuda.max_memory_allocated():
        raise CheckFailedError("pstn-train did not use the GPU.")

    checkpoint = Checkpoint.load(Path("draft.pt"))
    checkpoint.model.to(device)
    settings = checkpoint.model.recipe
    random = np.random.default_rng(1)
    labels = np.arange(50) % len(checkpoint.classes)
    images = np.stack([fit_square(draw_photo(checkpoint.classes[n], random), settings.input_size) for n in labels])
    right = int((checkpoint.eager()(images)["probabilities"].argmax(1) == labels).sum())
    precision = training_precision(torch.device(device))
    text = f"{settings.backbone} in {precision} names {right} of {len(labels)} new drawings rightly."
    if right < _LEAST_TOP1 * len(labels):
        raise CheckFailedError(text)
    Path("draft.pt").rename(CHECKPOINT)
    return text


def export(stored_bundle: str) -> str:
    """Export the model that was trained here, or else the tiny checkpoint beside the stored bundle."""
    try:
        from pstn.export.bundling import export_bundle
    except ModuleNotFoundError as error:
        raise NotRunError(f"{error.name} is not installed. Name a bundle: BUNDLE=ours.pstn make test-gpu") from None
    from tests.gpu_check.node import BUNDLE, describe_bundle

    source = CHECKPOINT if CHECKPOINT.exists() else Path(stored_bundle).with_suffix(".pt")
    export_bundle(source, BUNDLE, ("fp32", "fp16"))
    if source == CHECKPOINT:
        return describe_bundle()
    return f"Nothing was trained, so the rows below are for a tiny stored model: {describe_bundle()}"
