"""Measures what the store costs: deriving a long night, a merge that adds nothing, and the size of a parcel.

python -m benchmarks.store BUNDLE [CARD...]
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from datetime import date, datetime, timedelta
from pathlib import Path

from benchmarks.copied_nights import multiply
from examples.crowded_night import CrowdedNight
from pstn.runtime import Pipeline, Review, read_visits
from pstn.runtime.store import rows
from pstn.runtime.store.copies import write_copy
from pstn.runtime.store.database import open_for_run
from pstn.runtime.store.deriving.nights import catch_up
from pstn.runtime.store.season_store import open_season

FRAMES = 10_000
INTERVAL = 3
NIGHTS = 300
ROUNDS = 5
_EVENING = datetime(2025, 7, 1, 21)


def record(bundle: str, db: Path, frames: int) -> None:
    night = CrowdedNight(0, frames * INTERVAL, stay=min(1800, frames))
    with Pipeline(bundle, db=db, timezone="UTC", trap="0", detector="sheet") as pipeline:
        for seconds in range(0, frames * INTERVAL, INTERVAL):
            pixels = night.frame(seconds)[0]
            pipeline.process(pixels, _EVENING + timedelta(seconds=seconds))


def print_deriving(path: Path) -> None:
    with open_for_run(path) as db:
        detections = rows.value_of(db, "SELECT count(*) FROM links")
        readings = rows.value_of(db, "SELECT count(*) FROM readings")
        visits = rows.value_of(db, "SELECT count(*) FROM night_visits")
        seconds = []
        for _ in range(ROUNDS):
            db.execute("DELETE FROM night_frames")
            began = time.process_time()
            catch_up(db)
            seconds.append(time.process_time() - began)
    print(
        f"{detections:,} detections, {readings:,} readings and {visits:,} visits "
        f"in {FRAMES:,} frames are derived in {statistics.median(seconds):.2f} s"
    )


def print_parcel(db: Path, what: object) -> None:
    parcel = db.with_suffix(".parcel")
    write_copy(db, parcel, since=date(1970, 2, 1))
    bytes_per_visit = parcel.stat().st_size / len(read_visits(db))
    print(f"A parcel of {what}: {bytes_per_visit / 1000:.1f} kB a visit")


def print_merges(db: Path) -> None:
    multiply(db, traps=1, repeats=NIGHTS)
    first_of_night = {visit.night: visit.visit for visit in reversed(read_visits(db))}
    with Review(db, person="benchmark") as review:
        for visit in first_of_night.values():
            review.join([visit, visit + 1])
    with open_season(db.with_name("season.sqlite")) as store:
        for which in ("first", "second"):
            began = time.perf_counter()
            store.merge_file(db, None)
            print(f"The {which} merge of {NIGHTS} nights with joins takes {time.perf_counter() - began:.2f} s")


def main(bundle: str, *cards: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        long = Path(folder, "long.sqlite")
        record(bundle, long, FRAMES)
        print_deriving(long)
        print_parcel(long, "that night")
        short = Path(folder, "short.sqlite")
        record(bundle, short, frames=200)
        print_merges(short)
        for number, card in enumerate(cards):
            db = Path(folder, f"{number}.sqlite")
            with Pipeline(bundle, db=db, timezone="UTC") as pipeline:
                list(pipeline.run(card))
            print_parcel(db, card)


if __name__ == "__main__":
    main(*sys.argv[1:])
