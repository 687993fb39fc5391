"""A node that is left alone: its heartbeat, systemd's watchdog, and a reader or a clock that fails it."""

import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from types import SimpleNamespace

import pytest

from pstn.runtime import Classifier, Pipeline
from pstn.runtime.doctor.recording import examine_recording
from pstn.runtime.store import heartbeat
from tests.helpers import ROOT, call, finish, start
from tests.runtime.cards import GREEN, RED, THREE, ZONE, Recording, at, query, save_resting
from tests.runtime.scenes import LoopbackCamera, as_jpeg, first, scene, with_a_hole

UNIT = (ROOT / "examples" / "pstn.service").read_text()
_HASTY_INFER = """from unittest.mock import patch
from pstn.runtime.commands.infer import main
patch("pstn.runtime.store.heartbeat.BEAT_SECONDS", 1.0).start()
patch("pstn.runtime.output.printing._QUEUE_LENGTH", 4).start()
main()
"""


def eventually(found, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)
    return result


def doctor(db, status):
    verdict = json.loads(call("pstn-doctor", "--db", db, "--json", status=status).stdout)
    assert verdict["ok"] == verdict["recording"] == (status == 0)
    return verdict


def heartbeat_count(db, field):
    beat = examine_recording(db).heartbeat
    return getattr(beat, field) if beat else 0


@contextmanager
def watching(recording, camera, *flags, **options):
    """Run pstn-infer as a process of its own, whose heart beats sooner and whose queue of lines is full sooner."""
    arguments = [*recording.flags, "--camera", camera.url, *flags]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen([sys.executable, "-c", _HASTY_INFER, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def unnamed(tmp_path):
    return Recording("none", tmp_path / "night.sqlite")


def test_the_doctor_says_whether_a_node_records_and_why_not(recording):
    assert "no database" in doctor(recording.db, status=1)["cause"]
    with LoopbackCamera(scene(RED)) as camera, watching(recording, camera, "--interval", 0.3, "--trap", "heath") as run:
        run.stdout.readline()
        eventually(lambda: heartbeat_count(recording.db, "frames") >= 2)
        beat = doctor(recording.db, status=0)["heartbeat"]
        assert beat.items() >= {"trap": "heath", "backend": "cpu", "precision": "fp32", "error": None}.items()
        assert beat["model"].startswith("ours.pstn")
        assert beat["interval"] == 0.3
        assert beat["frames_per_minute"] > 0
        assert beat["free_disk_gb"] == pytest.approx(shutil.disk_usage(recording.db).free / 1e9, rel=0.2)
        assert "on cpu in fp32" in call("pstn-doctor", "--db", recording.db).stdout
        camera.state = "dropped"
        eventually(lambda: examine_recording(recording.db).cause)
        assert "reconnecting" in doctor(recording.db, status=1)["cause"].lower()
    assert "killed, or lost power" in call("pstn-doctor", "--db", recording.db, status=1).stderr


def test_the_rate_of_frames_is_that_of_their_times(monkeypatch):
    pulse = heartbeat.HeartbeatTracker()
    for seconds in (100, 102, 110):
        monkeypatch.setattr(heartbeat, "time", SimpleNamespace(monotonic=lambda now=seconds: now))
        pulse.count_frame(None, (), None)
    assert pulse.beat.frames_per_minute == 12


def test_the_doctor_gives_the_cause_of_a_run_that_failed(unnamed, card):
    unnamed.run(save_resting(card, [0]))
    assert "The run stopped at" in doctor(unnamed.db, status=1)["cause"]
    unnamed.run("--camera", card / "video9", status=1)
    assert re.match("The run failed at .*video9", doctor(unnamed.db, status=1)["cause"])


@pytest.mark.parametrize("leaves", [False, True], ids=["stalls", "leaves"])
def test_recording_goes_on_when_the_reader_of_stdout(unnamed, leaves):
    with LoopbackCamera(scene()[:48, :64]) as camera, watching(unnamed, camera) as run:
        fcntl.fcntl(run.stdout, fcntl.F_SETPIPE_SZ, 4096)
        if leaves:
            run.stdout.close()
        eventually(lambda: heartbeat_count(unnamed.db, "lost_lines"), 120)
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 0
        printed = 0 if leaves else len(run.stdout.readlines())
        [lost] = map(int, re.findall(r"(\d+) records were not printed", run.stderr.read()))
    [[stored]] = query(unnamed.db, "SELECT count() FROM frames")
    assert stored - (printed + lost) in (0, 1)  # The signal may come between storing and printing.
    assert doctor(unnamed.db, status=1)["heartbeat"]["lost_lines"] == lost


def fill_to_the_last_byte(pipe):
    writer = os.open(f"/proc/self/fd/{pipe.fileno()}", os.O_WRONLY | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b".")
    os.close(writer)


def test_recording_goes_on_and_can_be_stopped_when_the_log_shares_the_stalled_pipe(unnamed):
    with LoopbackCamera(scene()[:48, :64]) as camera, watching(unnamed, camera, stderr=subprocess.STDOUT) as run:
        fcntl.fcntl(run.stdout, fcntl.F_SETPIPE_SZ, 4096)
        eventually(lambda: heartbeat_count(unnamed.db, "lost_lines") > 20, 120)
        fill_to_the_last_byte(run.stdout)  # Or a short line of the log may find room where a record found none.
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 0


def test_a_clock_that_steps_back_is_flagged_and_adds_no_visit(recording, equivariant_bundle, caplog):
    flags = []
    for run in ([0, 10, -3600, -3590], [-7200]):
        with Pipeline(equivariant_bundle, timezone=ZONE, db=recording.db) as pipeline:
            flags += [pipeline.process(scene(*THREE, seed=abs(seconds)), at(seconds)).health for seconds in run]
    assert flags == [(), (), ("clock",), (), ("clock",)]
    assert "The clock went back by 3610.0 s" in caplog.text
    assert len(recording.visits) == 3


def test_a_clock_that_was_never_set_is_flagged(equivariant_bundle):
    with Pipeline(equivariant_bundle, timezone=ZONE) as pipeline:
        assert pipeline.process(scene(RED), datetime(1970, 1, 1, 13)).health == ("clock",)


def test_damaged_frames_start_no_visit(recording, equivariant_bundle):
    with LoopbackCamera(scene(*THREE)) as camera, Pipeline(equivariant_bundle, db=recording.db) as pipeline:
        records = pipeline.watch(camera.url)
        for _ in range(3):
            first(records, lambda record: len(record.detections) == 3)
            camera.encode = lambda frame: with_a_hole(as_jpeg(frame))
            assert first(records, lambda record: "damaged" in record.health).detections == ()
            camera.encode = as_jpeg
        first(records, lambda record: len(record.detections) == 3)
        records.close()
    assert len(recording.visits) == 3


def test_the_watchdog_is_fed_through_an_outage_and_starves_when_the_engine_hangs(recording, tmp_path, monkeypatch):
    hanging, released, outputs = threading.Event(), threading.Event(), Classifier._run

    def hang_on_a_second_moth(classifier, crops):
        if camera.frame is two_moths:
            hanging.set()
            released.wait()
            raise KeyboardInterrupt
        return outputs(classifier, crops)

    def heard_within(seconds):
        listener.settimeout(seconds)
        try:
            return listener.recv(999).decode()
        except TimeoutError:
            return None

    def be_systemd():
        try:
            heard.append(heard_within(60))
            camera.state = "dropped"
            heard.append({heard_within(30) for _ in range(8)})
            camera.state, camera.frame = "live", two_moths
            hanging.wait(60)
            heard.append(any(heard_within(1) is None for _ in range(20)))
        finally:
            released.set()

    heard, two_moths = [], scene(RED, GREEN)
    monkeypatch.setattr(Classifier, "_run", hang_on_a_second_moth)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{tmp_path}")
    monkeypatch.setenv("WATCHDOG_USEC", "1000000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener, LoopbackCamera(scene(RED)) as camera:
        listener.bind(f"\0{tmp_path}")
        (systemd := threading.Thread(target=be_systemd)).start()
        recording.run("--camera", camera.url, "--interval", 0.1, status=1)
        systemd.join()
        assert heard_within(5) == "STOPPING=1"
    assert heard == ["READY=1\nSTATUS=Recording with cpu in fp32", {"WATCHDOG=1"}, True]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    def complaints(unit):
        (tmp_path / "pstn.service").write_text(unit.replace("/home/trap/pstn", sys.prefix))
        done = subprocess.run(["systemd-analyze", "verify", tmp_path / "pstn.service"], capture_output=True, text=True)
        return done.returncode, [line for line in done.stderr.splitlines() if "pstn" in line]

    assert complaints(UNIT) == (0, [])
    assert complaints(UNIT.replace("WatchdogSec", "WatchdogSecs"))[1]
    assert {"Type=notify", "WatchdogSec=120", "SupplementaryGroups=video render"} <= set(UNIT.splitlines())


def test_the_units_commands_wait_for_the_clock_and_then_record(equivariant_bundle, tmp_path):
    """Stand-ins for `date` and `sleep` make it 1970 until the unit has slept once."""
    for name, script in {"date": "[ -e slept ] && echo 2026 || echo 1970", "sleep": ": > slept"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    wait, record = re.findall(r"^ExecStart\w*=(.*)", UNIT.replace("\\\n", ""), re.MULTILINE)
    wait = wait.replace("$$", "$").replace("%%", "%")
    said = subprocess.check_output(wait, shell=True, cwd=tmp_path, env={"PATH": tmp_path}, text=True, timeout=60)
    assert said == "Waiting for the clock to be set.\n"
    (tmp_path / "ours.pstn").symlink_to(equivariant_bundle)
    with LoopbackCamera(scene(RED)) as camera:
        flags = record.replace("/dev/video0", camera.url).replace("%H", "node-7").split()[1:]
        finish(start("pstn-infer", *flags, "--max-frames", 1, cwd=tmp_path))
    assert query(tmp_path / "season.sqlite", "SELECT name FROM traps") == [("node-7",)]
