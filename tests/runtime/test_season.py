"""pstn-season. Tests of what a worker process or a Ray cluster does have real ones, and the others inline workers."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from pstn.runtime import read_visits
from pstn.runtime.season.workers import LocalWorkers, visible_gpus
from tests.helpers import ROOT, call, finish, start
from tests.runtime.cards import GREEN, OTHERS, RED, ZONE, name_at, query, save_resting
from tests.runtime.ray_cluster import ALONE, skip_unless_alone
from tests.runtime.scenes import scene, write_video
from tests.runtime.seasons import describe, draw_season, every_report, table, use_inline_workers

DAY = 86400
STAND_IN_CRASH = '''
"""A stand-in for a decoder that crashes its process on some files, each a number of times."""
import os, sys
def watch(event, arguments):
    if event != "open" or "onnxruntime" not in sys.modules:
        return
    for name, times in {crashes!r}.items():
        if str(arguments[0]).endswith(name):
            log = os.path.join({folder!r}, name + ".crashes")
            with open(log, "a") as file:
                file.write(".")
            if os.path.getsize(log) <= times:
                os._exit(9)
sys.addaudithook(watch)
'''
STAND_IN_HANG = '''
"""A stand-in for a decoder that never returns from the files of one folder. Their headers can be read."""
import sys, threading, traceback
def watch(event, arguments):
    if event == "open" and {folder!r} in str(arguments[0]):
        if any(frame.f_code.co_name == "run_night" for frame, _ in traceback.walk_stack(sys._getframe())):
            threading.Event().wait()
sys.addaudithook(watch)
'''


@pytest.fixture(autouse=True)
def _inline_workers(monkeypatch):
    use_inline_workers(monkeypatch)


@pytest.fixture
def command(equivariant_bundle, tmp_path):
    return tmp_path / "season.toml", "--db", tmp_path / "season.sqlite", "--model", equivariant_bundle


@pytest.fixture
def run(command):
    def ran(*flags, status=0):
        result = call("pstn-season", *command, *flags, status=status)
        return result.stdout, result.stderr

    return ran


def season_and_reports(bundle, folder, traps):
    """Draw a season. Return its file, and the reports that pstn-infer gives for it trap by trap."""
    season, names = draw_season(folder, traps=traps, nights=2, frames=8)
    for name in names:
        infer_trap(bundle, folder, name, folder / "one.sqlite")
    assert {visit.trap for visit in read_visits(folder / "one.sqlite")} == set(names)
    return season, every_report(season, folder / "one.sqlite")


def infer_trap(bundle, folder, name, db):
    flags = ("--model", bundle, "--timezone", ZONE, "--trap", name, "--db", db)
    flags += ("--threads", 1)  # As a worker has. ONNX Runtime rounds otherwise on two.
    call("pstn-infer", *flags, folder / "cards" / name)


def with_sitecustomize(folder):
    """Return the environment in which each new process runs the folder's sitecustomize.py."""
    paths = [str(folder), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


@pytest.fixture(scope="module")
def two_traps(equivariant_bundle, tmp_path_factory):
    return season_and_reports(equivariant_bundle, tmp_path_factory.mktemp("season"), traps=2)


def test_a_database_for_each_trap_gives_the_same_reports(two_traps, equivariant_bundle, tmp_path):
    season, expected = two_traps
    for name in ("trap-0", "trap-1"):
        infer_trap(equivariant_bundle, season.parent, name, tmp_path / f"{name}.sqlite")
    assert every_report(season, tmp_path / "trap-0.sqlite", tmp_path / "trap-1.sqlite") == expected


def test_local_workers_give_the_same_reports(two_traps, equivariant_bundle, tmp_path):
    season, expected = two_traps
    db = tmp_path / "season.sqlite"
    command = (season, "--db", db, "--model", equivariant_bundle, "--workers", 2)
    out, err = finish(start("pstn-season", *command))
    assert "ran 4 nights, and added 32 frames" in out
    assert "32/32" in err
    assert every_report(season, db) == expected
    assert "ran 0 nights, and added 0 frames" in call("pstn-season", *command).stdout


@pytest.mark.slow
def test_a_ray_cluster_that_loses_a_node_gives_the_same_reports(equivariant_bundle, tmp_path):
    skip_unless_alone()
    season, expected = season_and_reports(equivariant_bundle, tmp_path, traps=6)
    command = [Path(sys.executable).with_name("pstn-season"), season, "--model", equivariant_bundle]
    command += ["--db", db := season.with_name("ray.sqlite")]
    in_a_cluster = [*ALONE, sys.executable, "-m", "tests.runtime.ray_cluster", *command]
    done = subprocess.run(in_a_cluster, cwd=ROOT, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert "Killed the second node." in done.stdout
    assert every_report(season, db) == expected


def test_ray_is_not_started_for_an_address_that_names_no_cluster(run, tmp_path):
    save_resting(tmp_path / "cards" / "heath", [0])
    describe(tmp_path, "heath")
    assert "HOST:PORT" in run("--ray", "local", status=1)[1]


@pytest.mark.parametrize(("first", "then"), [([0, 10], [20, 30]), ([20, 30], [0, 10]), ([0, 30], [10, 20])])
def test_a_night_that_comes_on_two_cards_is_one_night(run, recording, tmp_path, first, then):
    describe(tmp_path, "heath")
    save_resting(tmp_path / "cards" / "heath" / "0", [DAY], OTHERS)
    for number, times in enumerate((first, then), 1):
        save_resting(tmp_path / "cards" / "heath" / str(number), times)
        out, _ = run()
        recording.run("--trap", "heath", tmp_path / "cards" / "heath")
    assert "ran 1 nights, and added 2 frames and 0 visits" in out
    assert [visit["frames"] for visit in table(tmp_path / "season.sqlite")] == ["4"] * 3 + ["1"] * 2
    assert table(tmp_path / "season.sqlite") == table(recording.db)


def test_a_video_that_goes_on_past_noon_is_linked_to_the_next_nights_frames(run, recording, tmp_path):
    card = save_resting(tmp_path / "cards" / "heath", [14 * 3600 + 4], [RED])
    write_video(card / name_at(14 * 3600 - 2, ".avi"), [scene(RED, seed=seed) for seed in range(4)], fps=1)
    describe(tmp_path, "heath")
    run()
    assert [(visit.night.day, visit.frames) for visit in read_visits(tmp_path / "season.sqlite")] == [(1, 2), (2, 3)]
    assert "ran 0 nights" in run()[0]


def test_a_lost_task_runs_again_and_a_night_that_keeps_failing_is_named(run, command, tmp_path):
    save_resting(tmp_path / "cards" / "heath", [0, DAY, 2 * DAY])
    describe(tmp_path, "heath")
    crashes = {name_at(0): 99, name_at(DAY): 2}
    (tmp_path / "sitecustomize.py").write_text(STAND_IN_CRASH.format(crashes=crashes, folder=str(tmp_path)))
    _, err = finish(start("pstn-season", *command, "--workers", 2, env=with_sitecustomize(tmp_path)), status=1)
    assert "Trap heath, night of 2025-07-01: its worker died" in err
    assert Counter(visit.night.day for visit in read_visits(tmp_path / "season.sqlite")) == {2: 3, 3: 3}
    assert "ran 1 nights" in run()[0]


def test_bad_files_and_a_missing_folder_end_nothing_and_equal_empty_files_stay_apart(run, tmp_path):
    for name, moths in (("heath", [RED]), ("wood", [RED, GREEN])):
        (save_resting(tmp_path / "cards" / name, [0, 20], moths) / name_at(10)).touch()
    describe(tmp_path, "heath", "typo", "wood")
    _, err = run(status=1)
    assert "season.toml, line 14, trap typo: there is no folder" in err
    assert err.count(f"{name_at(10)}: not a JPEG") == 2
    assert query(tmp_path / "season.sqlite", "SELECT count(*), count(error) FROM frames") == [(6, 2)]
    describe(tmp_path, "heath", "wood")
    assert "ran 0 nights" in run()[0]
    save_resting(tmp_path / "cards" / "wood", [10], [RED, GREEN])
    assert "ran 1 nights, and added 1 frames and 0 visits" in run()[0]


def test_each_trap_has_its_own_species_and_region(run, tmp_path):
    for name, times in (("heath", [0]), ("wood", [5])):
        save_resting(tmp_path / "cards" / name, times)
    (tmp_path / "green.txt").write_text("streaked_green\n")
    season = describe(tmp_path, "heath", "wood")
    season.write_text(season.read_text() + 'species = "green.txt"\nregion = [0, 0, 1, 0.5]\n')
    run("--workers", 1)
    visits = read_visits(tmp_path / "season.sqlite")
    assert [visit.candidate_1 for visit in visits if visit.trap == "wood"] == ["streaked_green"] * 2
    assert [bool(visit.candidate_2) for visit in visits if visit.trap == "heath"] == [True] * 3


def test_one_card_under_two_traps_is_warned_of(run, tmp_path):
    shutil.copytree(save_resting(tmp_path / "cards" / "heath", [0]), tmp_path / "cards" / "wood")
    describe(tmp_path, "heath", "wood")
    assert "heath and wood have the very same frames" in run()[1]


def test_a_model_that_no_worker_can_open_is_one_message(run, tmp_path):
    save_resting(tmp_path / "cards" / "heath", [0, DAY])
    describe(tmp_path, "heath")
    assert run("--precision", "int8", status=1)[1].count("but not int8") == 1


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGTERM, 128 + signal.SIGTERM), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_stopped_run_leaves_no_worker_and_is_continued(two_traps, equivariant_bundle, tmp_path, stop, status):
    season, expected = two_traps
    db = tmp_path / "season.sqlite"
    command = (season, "--db", db, "--model", equivariant_bundle, "--workers", 1)
    # The last night never ends, so the signal finds a worker in it however fast the machine is.
    (tmp_path / "sitecustomize.py").write_text(STAND_IN_HANG.format(folder="trap-1/card-1"))
    process = start("pstn-season", *command, env=with_sitecustomize(tmp_path))
    assert "Running 2 traps" in process.stderr.readline()
    deadline = time.monotonic() + 240
    while query(db, "SELECT count(*) FROM frames") != [(24,)] and time.monotonic() < deadline:
        time.sleep(0.05)
    process.send_signal(stop)
    finish(process, status)  # The workers hold its pipes until they end.
    assert "ran 1 nights" in call("pstn-season", *command).stdout
    assert every_report(season, db) == expected


def test_workers_take_turns_at_the_gpus(tmp_path):
    with closing(LocalWorkers(2, ["3", "5"])) as workers:
        # Opening a pipe waits for its other end, so the first worker is busy until the second has answered.
        os.mkfifo(tmp_path / "pipe")
        busy = workers.submit(Path.read_text, tmp_path / "pipe")
        with (tmp_path / "pipe").open("w"):
            second = workers.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result(60)
        busy.result(60)
        first = workers.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result(60)
    assert (first, second) == ("3", "5")


def test_gpus_are_those_that_cuda_may_see(monkeypatch, tmp_path):
    (stand_in := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A40'; echo 'GPU 1: A40'")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert visible_gpus() == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert visible_gpus() == ["3"]
