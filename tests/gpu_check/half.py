"""Running an FP16 graph's backbone in real half precision with PyTorch's kernels, which needs no TensorRT.

ONNX's reference evaluator walks the graph. Products and sums, whose rounding depends on the hardware, go to
PyTorch. numpy does the other ops, in the types that the graph states.
"""

from functools import partial

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.utils import Extractor

from pstn.export.graph import backbone_nodes
from pstn.export.rounding import RoundingSession
from pstn.runtime.arrays import Outputs, Pixels, join_outputs
from pstn.runtime.backends.onnx_runtime import load_onnx_runtime
from pstn.runtime.bundle.bundle import INPUT
from pstn.runtime.bundle.graph import BACKBONE_OUTPUT
from pstn.runtime.bundle.parity import measure_gaps
from pstn.train.model.eager import without_tf32
from tests.gpu_check.errors import NotRunError
from tests.gpu_check.estimate import against_estimate
from tests.gpu_check.node import bundle_with

_VIEWS = 6
"""Passes of the backbone. Few, since numpy is slow in FP16."""


def answer_reference(device: str) -> str:
    """Answer the reference images on which the model is most in doubt. On a GPU, do it with FP16 sums as well."""
    bundle = bundle_with("fp16")
    reference = bundle.reference()
    count = max(1, _VIEWS // bundle.manifest.samples)
    reference = reference.select(np.argsort(reference.outputs["probabilities"].max(1))[:count].tolist())
    model = onnx.load(bundle.graph("fp16"))
    gaps = measure_gaps(reference.outputs, answer_in_half(model, reference.images, device))
    text = against_estimate(gaps, bundle.manifest.parity["fp16"])
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    summed = measure_gaps(reference.outputs, answer_in_half(model, reference.images, device))
    return f"{text} With FP16 sums allowed, the gaps are {summed.probabilities:.1e} and {summed.features:.1e}."


def answer_in_half(model: onnx.ModelProto, images: Pixels, device: str) -> Outputs:
    """Answer N×H×W×3 images. What comes before and after the backbone is FP32, and runs in ONNX Runtime."""
    inside = [model.graph.node[position] for position in backbone_nodes(model.graph)]
    known = {name for node in inside for name in node.output} | {weight.name for weight in model.graph.initializer}
    taken = sorted({name for node in inside for name in node.input if name} - known)
    names = [output.name for output in model.graph.output]
    extractor = Extractor(model)
    before = RoundingSession(extractor.extract_model([INPUT], taken))
    try:
        backbone = ReferenceEvaluator(extractor.extract_model(taken, [BACKBONE_OUTPUT]), new_ops=_torch_ops(device))
    except NotImplementedError as error:
        raise NotRunError(f"ONNX's reference evaluator lacks an op of this backbone: {error}") from None
    after = load_onnx_runtime("cpu").InferenceSession(
        extractor.extract_model([INPUT, BACKBONE_OUTPUT], names).SerializeToString(), providers=["CPUExecutionProvider"]
    )
    answers = []
    for image in images:
        with without_tf32():
            [features] = backbone.run(None, before.run_batch(image[None]))
        outputs = after.run(names, {INPUT: image[None], BACKBONE_OUTPUT: features})
        answers.append(dict(zip(names, outputs, strict=True)))
    return join_outputs(answers)


def _torch_ops(device: str) -> list[type[OpRun]]:
    """The ops that sum, and Erf, for which the evaluator's own code loops over every value."""

    def on_device(function, *arrays):
        tensors = [None if array is None else torch.tensor(array, device=device) for array in arrays]
        return (function(*tensors).cpu().numpy(),)

    class MatMul(OpRun):
        def _run(self, left, right):
            return on_device(torch.matmul, left, right)

    class Conv(OpRun):
        def _run(self, maps, weight, bias=None, *, dilations, group, pads, strides, **_):
            top, left, bottom, right = pads or [0] * 4
            padded = np.pad(maps, [(0, 0), (0, 0), (top, bottom), (left, right)])
            convolve = partial(F.conv2d, stride=strides or 1, dilation=dilations or 1, groups=group)
            return on_device(convolve, padded, weight, bias)

    def reduce(function, values, axes, keepdims):
        over = range(values.ndim) if axes is None else axes.tolist()
        return on_device(partial(function, dim=tuple(over), keepdim=bool(keepdims)), values)

    class ReduceMean(OpRun):
        def _run(self, values, axes=None, *, keepdims, **_):
            return reduce(torch.mean, values, axes, keepdims)

    class ReduceSum(OpRun):
        def _run(self, values, axes=None, *, keepdims, **_):
            return reduce(torch.sum, values, axes, keepdims)

    class Erf(OpRun):
        def _run(self, values):
            return on_device(torch.erf, values)

    return [MatMul, Conv, ReduceMean, ReduceSum, Erf]
