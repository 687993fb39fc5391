"""A database of format 1: it is reported on as it is, and a run brings it up to date and continues it."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.helpers import ROOT, call
from tests.runtime.cards import Recording, name_at, query

QUERIES = (
    "SELECT * FROM frames ORDER BY id",
    "SELECT * FROM visits ORDER BY id",
    "SELECT * FROM detections ORDER BY frame, visit",
    "SELECT night, label, count(DISTINCT visit) FROM visits JOIN detections ON visit = visits.id "
    "JOIN frames ON frames.id = frame GROUP BY 1, 2",
)
COUNTED = ("visit", "night", "first_seen", "last_seen", "frames", "candidate_1")
KILLED_AT_STATEMENTS = '''
"""For each number on stdin, run pstn-infer in a fork that is killed at that statement, and print how it ended."""
import itertools, os, sqlite3, sys
import pstn.runtime.pipeline
from pstn.runtime.commands.infer import main

def connect(*arguments, real=sqlite3.connect, count=itertools.count(), **options):
    db = real(*arguments, **options)
    db.execute("PRAGMA cache_size = 1")  # So that an open transaction reaches the disk.
    db.set_trace_callback(lambda _: next(count) == last and os.kill(os.getpid(), 9))
    return db

for line in sys.stdin:
    last = int(line)
    if os.fork() == 0:
        sqlite3.connect = connect
        main()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
'''


@pytest.fixture
def begun(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "stored"))
    return Recording("equivariant.pstn", Path("begun.sqlite"))


def counted(report):
    return [[row[name] for name in COUNTED] for row in csv.DictReader(report.read_text("utf-8-sig").splitlines())]


def migrate(recording):
    assert recording.run("card/20250701220000.webp") == []
    assert query(recording.db, "PRAGMA user_version") == [(5,)]


def test_queries_and_reports_keep_their_answers(begun):
    query(begun.db, "CREATE VIEW mine AS SELECT label FROM visits")

    def answers():
        reports = [begun.report(form).read_bytes() for form in ("csv", "html", "megadetector")]
        return reports, [query(begun.db, sql) for sql in (*QUERIES, "SELECT * FROM mine")]

    before = answers()
    assert query(begun.db, "PRAGMA user_version") == [(1,)]
    migrate(begun)
    assert answers() == before


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_run_that_format_1_began_is_continued(begun, is_moved):
    card = Path("card").rename("moved") if is_moved else "card"
    assert [record["frame"] for record in begun.run(card, status=1) if not record["error"]] == [2, 3, 4]
    assert counted(begun.report("csv")) == counted(Path("whole.csv"))
    assert query(begun.db, "SELECT count(error) FROM frames") == [(1,)]


def test_an_earlier_night_of_format_1_is_continued(begun):
    shutil.copy("card/20250701220100.webp", f"card/{name_at(150, '.webp')}")
    begun.run("card", status=1)
    assert [visit.frames for visit in begun.visits if visit.night.day == 1] == [3, 3]


def test_a_read_only_file_is_reported_on_and_left_as_it_is(begun, tmp_path):
    before, files = begun.db.read_bytes(), sorted(Path().iterdir())
    begun.db.chmod(0o444)
    Path().chmod(0o555)
    # Root may write anywhere, unless it gives that right up.
    as_a_user = ["setpriv", "--bounding-set", "-dac_override"] * (os.geteuid() == 0)
    report = [Path(sys.executable).with_name("pstn-report"), begun.db, "--out"]
    assert subprocess.run([*as_a_user, *report, "here.csv"], capture_output=True).returncode == 1
    subprocess.run([*as_a_user, *report, tmp_path / "visits.csv"], check=True)
    Path().chmod(0o755)
    assert len(counted(tmp_path / "visits.csv")) == 5
    assert (begun.db.read_bytes(), sorted(Path().iterdir())) == (before, files)


def test_ten_kills_during_a_migration_lose_nothing(begun):
    before, formats = begun.report("csv").read_bytes(), []
    line = [sys.executable, "-c", KILLED_AT_STATEMENTS, *map(str, begun.flags), "card"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as runs:
        for statement in range(10, 130, 12):
            print(statement, file=runs.stdin, flush=True)
            assert runs.stdout.readline() == f"{-signal.SIGKILL}\n"
            formats += query(begun.db, "PRAGMA user_version")
            assert begun.report("csv").read_bytes() == before
    assert formats == [(1,)] * 10
    begun.run("card", status=1)
    assert counted(begun.report("csv")) == counted(Path("whole.csv"))


def test_a_users_own_columns_and_tables_survive(begun):
    query(begun.db, "ALTER TABLE visits ADD COLUMN note DEFAULT 'worn'")
    query(begun.db, "CREATE TABLE traps AS SELECT 'heath' AS site")
    migrate(begun)
    assert query(begun.db, "SELECT DISTINCT note, site FROM old_visits, old_traps") == [("worn", "heath")]
    assert "old_visits" in begun.log
    assert "old_traps" in begun.log


def test_the_setup_keeps_its_answer(begun):
    [[before]] = query(begun.db, "SELECT * FROM setup")
    migrate(begun)
    [[after]] = query(begun.db, "SELECT * FROM setup")
    before, after = json.loads(before), json.loads(after)
    assert set(after) == set(before)
    assert all(after[key] == before[key] for key in ("model", "classes", "species", "timezone"))


def test_a_disk_too_full_to_migrate_is_named_and_the_file_stays(begun, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=begun.db.stat().st_size))
    begun.run("card", status=1)
    assert "Free some space" in begun.log
    assert query(begun.db, "PRAGMA user_version") == [(1,)]


def test_a_name_that_was_corrected_by_hand_stays_through_reidentifying(begun):
    query(begun.db, "UPDATE visits SET label = 'Aglia tau' WHERE id = 1")
    Path("list.txt").write_text("Spotted green")
    call("pstn-infer", *begun.flags, "--reidentify", "--species", "list.txt")
    assert (begun.visits[0].label, begun.visits[0].model) == ("Aglia tau", "SQL")
    assert {visit.candidate_1 for visit in begun.visits[1:]} == {"spotted_green"}
