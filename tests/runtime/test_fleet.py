"""Which trap needs a visit: nodes send parcels, and the season's table names those in trouble."""

import json
import shutil
from datetime import datetime, time, timedelta, timezone
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import cv2
import numpy as np
import pytest

from pstn.runtime import Pipeline, PstnError
from pstn.runtime.store import heartbeat
from tests.helpers import call
from tests.runtime.bare_sheets import save_bare
from tests.runtime.cards import RED, ZONE, query
from tests.runtime.scenes import scene
from tests.runtime.seasons import describe

NIGHTS = 4
NOW = datetime.now(ZoneInfo(ZONE))
LAST_MORNING = datetime.combine((NOW - timedelta(hours=7)).date(), time(7), NOW.tzinfo)
SHEET = scene(RED)[70:230, 50:250]


def play_night(folder, trap, night, *, lamp=1.0, blur=0.0, free_gb=20.0, frames=5, sent_after_hours=9, error=None):
    """Let a node watch from 22:00, with a frame each half hour, and send its parcel. The last night ended today."""
    evening = LAST_MORNING - timedelta(days=NIGHTS - 1 - night, hours=9)
    db = folder / f"{trap}.sqlite"
    sheet = cv2.GaussianBlur(SHEET, (0, 0), blur) if blur else SHEET
    with pytest.MonkeyPatch.context() as node:
        node.setattr(heartbeat, "_now", lambda: (evening + timedelta(hours=sent_after_hours)).astimezone(timezone.utc))
        node.setattr(heartbeat.shutil, "disk_usage", lambda _: SimpleNamespace(free=free_gb * 1e9))
        with Pipeline(None, timezone=ZONE, db=db, trap=trap) as pipeline:
            for frame in range(frames):
                noise = np.random.default_rng(frame).integers(0, 3, sheet.shape)
                pixels = (lamp * sheet + noise).clip(0, 255).astype(np.uint8)
                pipeline.process(pixels, evening + timedelta(minutes=30 * frame))
            if error:
                with pytest.raises(PstnError):
                    next(pipeline.watch(error))
    (folder / "inbox").mkdir(exist_ok=True)
    call("pstn-review", db, "--copy-to", folder / "inbox" / f"{trap}-{night}.parcel", "--since", evening.date())


def merged(folder):
    call("pstn-season", "--db", folder / "season.sqlite", "--merge", folder / "inbox")
    return folder / "season.sqlite"


def examined(db, status):
    return json.loads(call("pstn-doctor", "--db", db, "--json", status=status).stdout)["traps"]


def kinds(traps):
    return [(trap["trap"], [trouble["kind"] for trouble in trap["troubles"]]) for trap in traps]


@pytest.fixture(scope="module")
def five_nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    for night in range(NIGHTS):
        play_night(folder, "bog", night, free_gb=20 - 0.1 * night)
        play_night(folder, "dune", night, free_gb=20 - 4 * night)
        play_night(folder, "heath", night, lamp=[1, 1, 0.9, 0.6][night])
        play_night(folder, "marsh", night, lamp=0.5, free_gb=[4, 2, 30, 29.9][night])  # Dim as ever, and emptied.
        if night < 2:
            play_night(folder, "wood", night)
    return merged(folder)


def test_the_table_names_the_silent_node_the_dying_lamp_and_the_filling_disk(five_nodes):
    traps = examined(five_nodes, status=1)
    assert kinds(traps) == [("wood", ["silent"]), ("heath", ["lamp"]), ("dune", ["disk"]), ("bog", []), ("marsh", [])]
    wood, heath, dune, *_ = traps
    assert datetime.fromisoformat(wood["last_heard"]) == LAST_MORNING - timedelta(days=2)
    assert heath["lamp"] == "60% of usual"
    assert (dune["free_disk_gb"], dune["disk_full"]) == (8, str(LAST_MORNING.date() + timedelta(days=2)))
    result = call("pstn-doctor", "--db", five_nodes, status=1)
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["Trap", "wood", "heath", "dune", "bog", "marsh"]
    assert "Traps that need a visit: 3 of 5.\nwood: Nothing has come from it" in result.stderr


def test_parcels_may_come_again_and_in_any_order(five_nodes, tmp_path):
    parcels = sorted(five_nodes.with_name("inbox").iterdir(), reverse=True)
    call("pstn-season", "--db", tmp_path / "other.sqlite", "--merge", *parcels, parcels[-1])
    assert examined(tmp_path / "other.sqlite", status=1) == examined(five_nodes, status=1)


def test_the_page_begins_with_the_same_table(five_nodes, browser, tmp_path):
    call("pstn-report", five_nodes, "--out", tmp_path / "season.html")
    with browser.new_context(offline=True, viewport={"width": 390, "height": 800}) as context:
        (page := context.new_page()).goto((tmp_path / "season.html").as_uri())
        assert page.locator("section").first.get_attribute("id") == "fleet"
        rows = [" ".join(text.split()) for text in page.locator("#fleet tbody th").all_inner_texts()]
        assert [row.split()[0] for row in rows] == ["wood", "heath", "dune", "bog", "marsh"]
        assert (rows[0], rows[-1]) == ("wood Nothing has come from it for 2 days.", "marsh")
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_heartbeats_outlast_naming_again_and_stay_out_of_a_copy(five_nodes, equivariant_bundle, tmp_path):
    db = shutil.copy(five_nodes, tmp_path)
    call("pstn-infer", "--db", db, "--reidentify", "--model", equivariant_bundle)
    assert examined(db, status=1) == examined(five_nodes, status=1)
    call("pstn-review", db, "--copy-to", tmp_path / "expert.sqlite")
    assert query(tmp_path / "expert.sqlite", "SELECT * FROM progress WHERE part = 'vitals'") == []


@pytest.mark.parametrize(
    ("last_night", "troubles"),
    [
        ({}, []),
        ({"frames": 2, "sent_after_hours": 0.51}, []),
        ({"frames": 2}, ["effort"]),
        ({"blur": 1.2}, ["focus"]),
        ({"lamp": 0.1}, ["lamp", "effort"]),
        ({"free_gb": 0.3}, ["disk"]),
        ({"sent_after_hours": 60}, ["not recording", "clock"]),
        ({"error": "missing/video9"}, ["not recording"]),
    ],
)
def test_each_trouble_shows_against_the_traps_own_usual(tmp_path, last_night, troubles):
    play_night(tmp_path, "heath", NIGHTS - 2)
    play_night(tmp_path, "heath", NIGHTS - 1, **last_night)
    assert kinds(examined(merged(tmp_path), status=int(bool(troubles)))) == [("heath", troubles)]


def test_traps_that_come_as_cards_are_judged_by_their_frames(tmp_path):
    save_bare(tmp_path / "cards" / "heath", [0, 60, 86400, 86460])
    call(
        "pstn-season",
        describe(tmp_path, "heath"),
        "--db",
        db := tmp_path / "s.sqlite",
        "--model",
        "none",
        "--workers",
        1,
    )
    [heath] = examined(db, status=1)
    assert kinds([heath]) == [("heath", ["silent"])]
    assert (heath["lamp"], heath["free_disk_gb"], heath["model"]) == ("not dark", None, "no model")
