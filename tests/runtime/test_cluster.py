"""How a season's work is spread over a Ray cluster that changes."""

import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from pstn.runtime import PstnError
from pstn.runtime.season.cluster import RayWorkers
from pstn.runtime.season.running import Season
from pstn.runtime.season.slots import slots_of
from tests.helpers import ROOT
from tests.runtime.ray_cluster import ALONE, skip_unless_alone


def node(name, cpus, gpus=0, *, alive=True):
    return {"NodeID": name, "Alive": alive, "Resources": {"CPU": float(cpus), "GPU": float(gpus)}}


@pytest.mark.slow
def test_a_node_that_joins_late_gets_work_and_each_worker_holds_its_own_gpu(tmp_path):
    skip_unless_alone()
    command = [*ALONE, sys.executable, "-m", "tests.runtime.ray_latecomer", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["counts"] == [1, 4]
    assert Counter(gpu for _, gpu in set(map(tuple, found["places"]))) == {"0": 2, "1": 2}


@pytest.mark.parametrize(
    ("nodes", "backend", "expected"),
    [
        ([node("a", 32, 2)], "auto", {("a", 0.25): 8}),
        ([node("a", 4, 2)], "auto", {("a", 0.5): 4}),
        ([node("a", 2, 8)], "cuda", {("a", 1): 2}),
        ([node("a", 4, 2), node("b", 3)], "auto", {("a", 0.5): 4}),
        ([node("a", 4, 2), node("b", 3)], "cpu", {("a", 0): 4, ("b", 0): 3}),
        ([node("a", 4, 2, alive=False), node("b", 3)], "auto", {("b", 0): 3}),
        ([node("b", 3)], "tensorrt", {}),
    ],
)
def test_workers_are_spread_over_every_gpu(nodes, backend, expected):
    assert Counter((slot.node, slot.gpu_share) for slot in slots_of(nodes, backend)) == expected


def test_more_nights_are_handed_out_when_workers_join_during_a_long_one(monkeypatch):
    futures, waiting, all_out = [], threading.Event(), threading.Event()

    class StandInWorkers:
        @property
        def count(self):
            """One, until the season has seen that its four nights are enough for one."""
            count = 10 if waiting.is_set() else 1
            if len(futures) == 4:
                waiting.set()
            return count

        def submit(self, function, task):
            futures.append(Future())
            if len(futures) == 30:
                all_out.set()
            return futures[-1]

    merged_early = []
    monkeypatch.setattr(Season, "_merge", lambda *_: merged_early.append(not all_out.is_set()))
    Season(None, StandInWorkers(), None)._run_tasks(range(30))
    assert merged_early == [False] * 30


class StandInRay:
    """Runs each call at once. No actor starts on the nodes named `broken`."""

    class RayError(Exception):
        pass

    class RayTaskError(RayError):
        pass

    def __init__(self, nodes):
        self.nodes, self.exceptions, self.kill = lambda: nodes, self, lambda actor: None
        strategies = SimpleNamespace(NodeAffinitySchedulingStrategy=lambda node, soft: node)
        self.util = SimpleNamespace(scheduling_strategies=strategies)

    def remote(self, _):
        return SimpleNamespace(options=lambda scheduling_strategy, **_: self._actor_class(scheduling_strategy))

    def wait(self, calls, **_):
        return calls, []

    def get(self, call):
        return call()

    def _actor_class(self, place):
        def begin():
            if place == "broken":
                raise self.RayError("No module named 'pstn'")

        starting = SimpleNamespace(remote=lambda _: lambda: begin())
        calling = SimpleNamespace(remote=lambda function: lambda: function())
        return SimpleNamespace(remote=lambda: SimpleNamespace(begin=starting, call=calling))


def test_a_node_whose_workers_do_not_start_takes_no_task():
    workers = RayWorkers(StandInRay([node("broken", 4), node("sound", 1)]), "cpu")
    futures = [workers.submit(lambda: "done") for _ in range(20)]
    assert {future.result(60) for future in futures} == {"done"}
    workers.close()


def test_tasks_fail_with_the_remedy_where_no_worker_starts(caplog):
    workers = RayWorkers(StandInRay([node("broken", 2)]), "cpu")
    with pytest.raises(PstnError, match="Install this pstn on every machine"):
        workers.submit(print).result(60)
    workers.close()
    assert caplog.text.count("No module named 'pstn'") == 1
