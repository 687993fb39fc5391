"""pstn-season, with real processes and a real Ray cluster."""

import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from pstn.runtime import read_visits
from pstn.runtime.season.workers import visible_gpus
from tests.helpers import ROOT, call, finish, start
from tests.runtime.cards import GREEN, OTHERS, RED, ZONE, name_at, query, save_resting
from tests.runtime.ray_cluster import ALONE, skip_unless_alone
from tests.runtime.scenes import scene, write_video
from tests.runtime.seasons import describe, draw_season, every_report, table

DAY = 86400
STAND_IN_CRASH = '''
"""A stand-in for a decoder that crashes its process on one file."""
import os, sys
def watch(event, arguments):
    if event == "open" and str(arguments[0]).endswith({name!r}) and "onnxruntime" in sys.modules:
        with open({log!r}, "a") as log:
            log.write(".")
        if os.path.getsize({log!r}) <= {times}:
            os._exit(9)
sys.addaudithook(watch)
'''


@pytest.fixture
def run(equivariant_bundle, tmp_path):
    def ran(*flags, status=0, env=None):
        command = (tmp_path / "season.toml", "--db", tmp_path / "season.sqlite", "--model", equivariant_bundle, *flags)
        return finish(start("pstn-season", *command, env=env), status)

    return ran


@pytest.fixture(scope="module")
def six_traps(equivariant_bundle, tmp_path_factory):
    """A season's file, and the reports that pstn-infer gives for it trap by trap."""
    season, names = draw_season(folder := tmp_path_factory.mktemp("season"), traps=6, nights=2, frames=8)
    for name in names:
        flags = ("--model", equivariant_bundle, "--timezone", ZONE, "--trap", name, folder / "cards" / name)
        flags += ("--threads", 1)  # As a worker has. ONNX Runtime rounds otherwise on two.
        call("pstn-infer", *flags, "--db", folder / "one.sqlite")
        call("pstn-infer", *flags, "--db", folder / f"{name}.sqlite")
    assert len(Counter(visit.trap for visit in read_visits(folder / "one.sqlite"))) == 6
    return season, every_report(season, folder / "one.sqlite")


def test_a_database_for_each_trap_gives_the_same_reports(six_traps):
    season, expected = six_traps
    assert every_report(season, *sorted(season.parent.glob("trap-*.sqlite"))) == expected


def test_local_workers_give_the_same_reports(six_traps, equivariant_bundle):
    season, expected = six_traps
    command = (season, "--db", db := season.with_name("local.sqlite"), "--model", equivariant_bundle, "--workers", 2)
    out, err = finish(start("pstn-season", *command))
    assert "ran 12 nights, and added 96 frames" in out
    assert "96/96" in err
    assert every_report(season, db) == expected
    assert "ran 0 nights, and added 0 frames" in finish(start("pstn-season", *command))[0]


@pytest.mark.slow
def test_a_ray_cluster_that_loses_a_node_gives_the_same_reports(six_traps, equivariant_bundle):
    skip_unless_alone()
    season, expected = six_traps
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


@pytest.mark.parametrize(("crashes", "status", "nights"), [(2, 0, 3), (99, 1, 2)])
def test_a_lost_task_runs_again_and_a_night_that_keeps_failing_is_named(run, tmp_path, crashes, status, nights):
    save_resting(tmp_path / "cards" / "heath", [0, DAY, 2 * DAY])
    describe(tmp_path, "heath")
    crash = STAND_IN_CRASH.format(name=name_at(DAY), log=str(tmp_path / "log"), times=crashes)
    (tmp_path / "sitecustomize.py").write_text(crash)
    _, err = run("--workers", 2, status=status, env={"PYTHONPATH": str(tmp_path)})
    assert ("Trap heath, night of 2025-07-02: its worker died" in err) == bool(status)
    assert len(read_visits(tmp_path / "season.sqlite")) == 3 * nights
    assert f"ran {3 - nights} nights" in run()[0]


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
    assert (len(visits), visits[0].candidate_1) == (5, "narrow_red")


def test_one_card_under_two_traps_is_warned_of(run, tmp_path):
    shutil.copytree(save_resting(tmp_path / "cards" / "heath", [0]), tmp_path / "cards" / "wood")
    describe(tmp_path, "heath", "wood")
    assert "heath and wood have the very same frames" in run()[1]


def test_a_model_that_no_worker_can_open_is_one_message(run, tmp_path):
    save_resting(tmp_path / "cards" / "heath", [0, DAY])
    describe(tmp_path, "heath")
    assert run("--precision", "int8", status=1)[1].count("but not int8") == 1


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_is_continued(six_traps, equivariant_bundle, tmp_path, stop):
    season, expected = six_traps
    command = (season, "--db", db := tmp_path / "season.sqlite", "--model", equivariant_bundle, "--workers", 2)
    process = start("pstn-season", *command)
    assert "Running 6 traps" in process.stderr.readline()
    while not query(db, "SELECT 1 FROM frames"):
        time.sleep(0.01)
    process.send_signal(stop)
    finish(process, 128 + stop if stop == signal.SIGTERM else -stop)  # The workers hold its pipes until they end.
    finish(start("pstn-season", *command))
    assert every_report(season, db) == expected


def test_gpus_are_those_that_cuda_may_see(monkeypatch, tmp_path):
    (stand_in := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A40'; echo 'GPU 1: A40'")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert visible_gpus() == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert visible_gpus() == ["3"]
