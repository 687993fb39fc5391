"""Times a drawn season on one worker, on two and on a Ray cluster of two cores, interleaved; and the writer alone.

python -m benchmarks.season BUNDLE [RAY_ADDRESS]
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from examples.drawn_night import Night
from pstn.runtime.store.season_store import open_season

TRAPS = 8
FRAMES = 500
ROUNDS = 2
MERGE_ROUNDS = 5
EVENING = datetime(2025, 7, 1, 22)


def draw_season(folder: Path) -> Path:
    """Give every trap the same night, in files of its own. Return the path of season.toml."""
    drawn = Night(seed=0).save(folder / "drawn", FRAMES, EVENING, 10)
    tables = []
    for trap in map(str, range(TRAPS)):
        (folder / trap).mkdir()
        for frame in drawn.iterdir():
            (folder / trap / frame.name).write_bytes(frame.read_bytes() + trap.encode())
        tables.append(f'[[trap]]\nname = "{trap}"\nframes = "{trap}"\ntimezone = "UTC"\n')
    (folder / "season.toml").write_text("".join(tables))
    return folder / "season.toml"


def seconds_for(season: Path, bundle: str, db: Path, *flags: str) -> float:
    command = [Path(sys.executable).with_name("pstn-season"), season, "--model", bundle, "--db", db, *flags]
    began = time.perf_counter()
    printed = subprocess.check_output(list(map(str, command)), stderr=subprocess.DEVNULL, text=True)
    assert f"added {TRAPS * FRAMES} frames" in printed, printed
    return time.perf_counter() - began


def frames_merged_per_second(source: Path, target: Path) -> float:
    with open_season(source) as store:
        tasks = [store.night_for_task(str(trap), f"{EVENING:%F}") or b"" for trap in range(TRAPS)]
    with open_season(target) as store:
        began = time.perf_counter()
        for database in tasks:
            store.merge_task(database)
        return store.outcome.frames / (time.perf_counter() - began)


def main(bundle: str, *ray_addresses: str) -> None:
    ways = [("--workers", "1"), ("--workers", "2")]
    ways += [("--ray", address) for address in ray_addresses]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        season = draw_season(folder)
        seconds: dict[tuple[str, str], list[float]] = {flags: [] for flags in ways}
        for round_number in range(ROUNDS):
            for index, flags in enumerate(ways):
                db = folder / f"{round_number}-{index}.sqlite"
                seconds[flags].append(seconds_for(season, bundle, db, *flags))
        for flags in ways:
            print(*flags, *(f"{taken:.1f} s" for taken in seconds[flags]))
        source = folder / "0-0.sqlite"
        rates = [frames_merged_per_second(source, folder / f"{number}.sqlite") for number in range(MERGE_ROUNDS)]
        print(f"The writer merges {statistics.median(rates):.0f} frames a second.")


if __name__ == "__main__":
    main(*sys.argv[1:])
