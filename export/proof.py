"""Proving on validation photos that bf16 or INT8 keeps a model's accuracy, so that a CPU may take it unasked."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from numpy.typing import NDArray
from tqdm import tqdm

from pstn.calibration.top1_loss import margins, top1_loss
from pstn.export.held_out import held_out_graph, in_onnx_runtime
from pstn.export.rounding import RoundingSession, rounded_backbone
from pstn.runtime.bundle.parity import PROOF_CONFIDENCE, PROVEN_TOP1_LOSS, is_proven
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import trials
from pstn.train.evaluation.scoring import Answer
from pstn.train.model.eager import Eager

logger = logging.getLogger(__name__)

FEWEST_PHOTOS = 100
"""With fewer, too few views lie near a change of name for the bound to hold."""
_PASSES = 768
"""The budget of passes through the backbone, for each graph. A model of many samples gets fewer views."""
_SMALLEST_BUDGET = 200
"""The fewest views that the budget allows, however many samples the model has."""
_TEST_SETS = ("roto_scaled", "plain", "sheared")


@dataclass(frozen=True)
class ProofViews:
    """Some validation photos, each in one view of each of some test sets."""

    photos: Photos
    test_sets: tuple[str, ...]

    @classmethod
    def within_budget(cls, validation: Photos, passes_per_view: int) -> ProofViews:
        """Take as many photos as the budget allows, evenly spread, and then as many views of each."""
        views = max(_PASSES // passes_per_view, _SMALLEST_BUDGET)
        rows = np.linspace(0, len(validation) - 1, min(views, len(validation))).round().astype(int)
        photos = Photos(validation.pixels[rows], validation.labels[rows])
        return cls(photos, _TEST_SETS[: views // len(photos)])

    def __len__(self) -> int:
        return len(self.photos) * len(self.test_sets)

    def margins(self, answer: Answer, title: str) -> NDArray[np.float64]:
        """Return the margin by which each view is named rightly, one test set after another."""
        views = (view for test_set in self.test_sets for view in trials(self.photos.pixels, test_set, 1))
        shown = tqdm(views, title, len(self), leave=False, disable=None)
        probabilities = np.concatenate([answer(view.pixels[None])["probabilities"] for view in shown])
        labels = np.tile(self.photos.labels, len(self.test_sets))
        return margins(probabilities, labels)

    def photo_numbers(self) -> NDArray[np.int64]:
        """Return which photo each view shows."""
        return np.tile(np.arange(len(self.photos)), len(self.test_sets))


class PrecisionProver:
    """Compares reduced precisions with a model's FP32 graph, each with the early stop that a node would make."""

    def __init__(self, graph: onnx.ModelProto, eager: Eager, validation: Photos) -> None:
        self._graph = graph
        self._eager = eager
        self._views = ProofViews.within_budget(validation, len(eager.noise) * eager.model.recipe.glimpses)
        logger.info("Measuring top-1 on %d views of %d validation photos.", len(self._views), len(self._views.photos))
        self._exact = self._margins(graph, partial(in_onnx_runtime, precision="fp32"), "fp32")

    def bf16(self) -> dict[str, float]:
        """Return bf16's figures for the manifest. The backbone is rounded by casts, which any processor can do."""
        rounded = rounded_backbone(self._graph, onnx.TensorProto.BFLOAT16)
        return self._figures(self._margins(rounded, lambda graph: RoundingSession(graph).run, "bf16"), "bf16")

    def int8(self, quantized: onnx.ModelProto) -> dict[str, float]:
        """Return an INT8 graph's figures for the manifest."""
        return self._figures(self._margins(quantized, partial(in_onnx_runtime, precision="int8"), "int8"), "int8")

    def _margins(
        self, graph: onnx.ModelProto, load: Callable[[onnx.ModelProto], Answer], precision: str
    ) -> NDArray[np.float64]:
        return self._views.margins(held_out_graph(graph, load, self._eager), precision)

    def _figures(self, reduced: NDArray[np.float64], precision: str) -> dict[str, float]:
        loss = top1_loss(self._exact, reduced, self._views.photo_numbers())
        figures = {
            "top1_loss": loss.estimate,
            "top1_loss_bound": loss.bound,
            "proof_photos": len(self._views.photos),
            "proof_views": len(self._views),
        }
        logger.info(
            "%s is %s: it loses %.2f points of top-1, and at most %.2f with %.0f%% confidence. The limit is %g.",
            precision,
            "proven" if is_proven(figures) else "not proven",
            100 * loss.estimate,
            100 * loss.bound,
            100 * PROOF_CONFIDENCE,
            100 * PROVEN_TOP1_LOSS,
        )
        return figures
