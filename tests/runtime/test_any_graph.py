"""The backends, the engine cache and the check at start, on a graph that is no classifier."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest

from pstn.runtime import PstnError
from pstn.runtime.backends.selection import open_backend
from pstn.runtime.bundle.comparison import Limit
from pstn.runtime.bundle.graph import Graph, Reference
from pstn.runtime.io.files import sha256_of
from pstn.runtime.settings import Capacity

pytestmark = [
    pytest.mark.usefixtures("stand_in_gpu"),
    pytest.mark.parametrize("backend", ["tensorrt", "cpu", "openvino"]),
]

FINDER = """
<ir_version: 10, opset_import: ["" : 18]>
finder (uint8[N, 6, 10, 3] tile) => (float[N, 6, 10] heat, int32[N, 6] column) {
    values = Cast<to = 1>(tile)
    channels = Constant<value_ints = [3]>()
    heat = ReduceSum<keepdims = 0>(values, channels)
    hottest = ArgMax<axis = 2, keepdims = 0>(heat)
    column = Cast<to = 6>(hottest)
}
"""


def draw_tiles(count, seed):
    tiles = np.random.default_rng(seed).integers(0, 256, (count, 6, 10, 3), np.uint8)
    heat = tiles.sum(3, np.float32)
    return Reference(tiles, {"heat": heat, "column": heat.argmax(2).astype(np.int32)})


@dataclass
class OneGraph:
    graph: Graph
    precisions = ("fp32",)
    proven_precisions = ()
    early_stop = None

    def describe(self, precision):
        return self.graph


@pytest.fixture
def finder(tmp_path):
    path = tmp_path / "finder.onnx"
    onnx.save(onnx.parser.parse_model(FINDER), path)
    limits = {"heat": Limit(1e-6, "the heat map", relative=True), "column": Limit(0)}
    return Graph(path, sha256_of(path), "fp32", "tile", draw_tiles(7, seed=0), limits, tmp_path / "engines")


def test_it_runs_with_its_own_names_shapes_and_types_and_is_built_once(finder, backend, stand_in_gpu):
    new = draw_tiles(5, seed=1)
    for _ in range(2):
        opened = open_backend(OneGraph(finder), backend, None, Capacity(max_batch=2))
        found = opened.run(new.images)
        opened.close()
        np.testing.assert_equal(found, new.outputs)
        assert found["column"].dtype == np.int32
    assert len(stand_in_gpu.builds) == len(list(finder.engines.glob("*.engine"))) == (backend == "tensorrt")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda outputs, _: outputs["heat"].__iadd__(1), "the heat map differs from PyTorch"),
        (lambda outputs, _: outputs["column"][-1].__iadd__(1), "by 1.0e[+]00 in column"),
        (lambda outputs, _: outputs.pop("column"), "`column` has no reference answer"),
        (lambda _, limits: limits.pop("column"), "`column` has no limit"),
        (lambda outputs, _: outputs.update(heat=outputs["heat"][:, :3]), r"`heat` is \(\d, 6, 10\)"),
    ],
    ids=["first output", "second output", "no reference", "no limit", "other shape"],
)
def test_every_output_is_checked_at_start(finder, backend, spoil, message):
    spoil(finder.reference.outputs, finder.limits)
    with pytest.raises(PstnError, match=f"Refusing {backend} in fp32.*{message}"):
        open_backend(OneGraph(finder), backend, None, Capacity())


def test_a_second_graph_shares_the_cache_but_not_the_engine(finder, backend, stand_in_gpu):
    path = finder.path.with_name("mean.onnx")
    onnx.save(onnx.parser.parse_model(FINDER.replace("ReduceSum", "ReduceMean")), path)
    tiles = finder.reference
    reference = Reference(tiles.images, tiles.outputs | {"heat": tiles.outputs["heat"] / 3})
    second = replace(finder, path=path, sha256=sha256_of(path), reference=reference)
    for graph in (finder, second, finder, second):
        open_backend(OneGraph(graph), backend, None, Capacity()).close()
    assert len(stand_in_gpu.builds) == 2 * (backend == "tensorrt")
