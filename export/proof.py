"""Proving on validation photos that bf16 or INT8 keeps a model's accuracy, so that a CPU may take it unasked."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray
from tqdm import tqdm

from pstn.export.accuracy import with_held_out_head
from pstn.export.rounding import RoundingSession, rounded_backbone
from pstn.export.top1_loss import margins, top1_loss
from pstn.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from pstn.runtime.bundle.parity import PROOF_CONFIDENCE, PROVEN_TOP1_LOSS, is_proven
from pstn.train.data.photos import Photos
from pstn.train.data.test_views import trials
from pstn.train.evaluation.scoring import Answer
from pstn.train.model.eager import Eager
from pstn.train.model.network import Model

logger = logging.getLogger(__name__)

FEWEST_PHOTOS = 100
"""With fewer, too few views lie near a change of name for the bound to hold."""
_PASSES = 768
"""The budget of passes through the backbone, for each graph. A model of many samples gets fewer views."""
_SMALLEST_BUDGET = 200
"""In views, however many samples the model has."""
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
        """Return the margin by which each view is named rightly: photos×test sets."""
        views = (view for test_set in self.test_sets for view in trials(self.photos.pixels, test_set, 1))
        shown = tqdm(views, title, len(self), leave=False, disable=None)
        probabilities = np.concatenate([answer(view.pixels[None])["probabilities"] for view in shown])
        labels = np.tile(self.photos.labels, len(self.test_sets))
        return margins(probabilities, labels).reshape(len(self.test_sets), -1).T


class Prover:
    """Compares reduced precisions with a model's FP32 graph. Each method returns figures for the manifest."""

    def __init__(self, graph: onnx.ModelProto, eager: Eager, validation: Photos) -> None:
        self._graph = graph
        self._model: Model = eager.model
        self._views = ProofViews.within_budget(validation, len(eager.noise) * eager.model.recipe.glimpses)
        logger.info("Measuring top-1 on %d views of %d validation photos.", len(self._views), len(self._views.photos))
        self._exact = self._margins(OnnxRuntimeBackend(graph.SerializeToString(), "fp32").run, "fp32")

    def bf16(self) -> dict[str, float]:
        """Round each of the backbone's values and weights, which any processor can do."""
        rounded = rounded_backbone(self._graph, onnx.TensorProto.BFLOAT16)
        return self._figures(RoundingSession(rounded).run, "bf16")

    def int8(self, quantized: onnx.ModelProto) -> dict[str, float]:
        return self._figures(OnnxRuntimeBackend(quantized.SerializeToString(), "int8").run, "int8")

    def _margins(self, answer: Answer, precision: str) -> NDArray[np.float64]:
        return self._views.margins(with_held_out_head(answer, self._model), precision)

    def _figures(self, answer: Answer, precision: str) -> dict[str, float]:
        loss = top1_loss(self._exact, self._margins(answer, precision))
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
