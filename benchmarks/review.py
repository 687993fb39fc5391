"""Measures how many actions a scripted reviewer needs for a drawn season, and how quickly a large one answers.

Usage: python -m benchmarks.review BUNDLE, with a bundle for the drawn species, such as the demo's.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np

from benchmarks.copied_nights import multiply
from examples.drawn_moths import NEWCOMERS, SPECIES, draw_sheet, draw_specimen, place
from pstn.runtime import Pipeline, read_visits
from pstn.runtime.bundle.taxonomy import species_name

_COLUMNS = 10
_ROWS = 5
_CELL = 96
"""A frame is a grid with one moth in each cell, whose side has this many pixels."""
_VISITS = 5000
_SHARE_OF_NEWCOMERS = 0.2
_COPIES = 20
"""The large season has this many copies of the small one."""
_TIMED_ROUNDS = 15

Tile = dict[str, Any]


class Client:
    """Calls the JSON API of a running pstn-review."""

    def __init__(self, link: str) -> None:
        self._link = link
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path: str, **query: object) -> Any:
        return json.load(self._opener.open(f"{self._link}api/{path}?{urlencode(query)}"))

    def load_view(self, **view: object) -> list[list[Tile]]:
        """Ask for what the page asks for when it shows a view, and return the groups of tiles."""
        self.get("overview")
        groups: list[list[Tile]] = self.get("visits", **view)["groups"]
        return groups

    def name_tiles(self, tiles: list[Tile], name: str) -> None:
        decision = {
            "do": "name",
            "uid": uuid.uuid4().hex,
            "person": "script",
            "name": name,
            "insist": True,
            "visits": [tile["shown"] for tile in tiles],
        }
        body = json.dumps(decision).encode()
        request = urllib.request.Request(f"{self._link}api/decide", body, {"Content-Type": "application/json"})
        self._opener.open(request).read()


def draw_season(bundle: Path, db: Path) -> dict[int, str]:
    """Record nights of one frame each, and return each visit's true name. Some are of species that the model lacks."""
    random = np.random.default_rng(0)
    species = SPECIES | NEWCOMERS
    shares = [(1 - _SHARE_OF_NEWCOMERS) / len(SPECIES)] * len(SPECIES)
    shares += [_SHARE_OF_NEWCOMERS / len(NEWCOMERS)] * len(NEWCOMERS)
    truths = {}
    with Pipeline(bundle, db=db, timezone="UTC", trap="0") as pipeline:
        for night in range(_VISITS // (_COLUMNS * _ROWS)):
            frame = draw_sheet(_ROWS * _CELL, _COLUMNS * _CELL, random)
            labels = random.choice(list(species), (_ROWS, _COLUMNS), p=shares)
            for (row, column), label in np.ndenumerate(labels):
                specimen = draw_specimen(species[label], random)
                centre = ((column + 0.5) * _CELL, (row + 0.5) * _CELL)
                place(frame, specimen, centre, random.uniform(60, 85), random.uniform(0, 360))
            record = pipeline.process(frame, datetime(2025, 5, 1, 23) + timedelta(days=night))
            for detection in record.detections:
                box = detection.box
                row = int((box.y + box.height / 2) * _ROWS)
                column = int((box.x + box.width / 2) * _COLUMNS)
                truths[detection.visit or 0] = species_name(labels[row, column])
    return truths


@contextmanager
def serving(db: Path) -> Iterator[Client]:
    command = [str(Path(sys.executable).with_name("pstn-review")), str(db), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        try:
            yield Client(link=server.stdout.readline().strip())
        finally:
            server.terminate()


def review(client: Client, truths: dict[int, str]) -> int:
    """Name every visit as it truly is, a page at a time, and count the selections and commands."""
    actions = 0
    while True:
        headings = [row["name"] for row in client.get("overview")["names"] if row["todo"]]
        if not headings:
            return actions
        groups = client.get("visits", name=headings[0])["groups"]
        tiles = list(chain.from_iterable(groups))
        commonest = statistics.mode(truths[tile["id"]] for tile in tiles)
        client.name_tiles([tile for tile in tiles if truths[tile["id"]] == commonest], commonest)
        is_wanted = [[truths[tile["id"]] == commonest for tile in group] for group in groups]
        actions += count_clicks(is_wanted) + 1


def count_clicks(is_wanted: list[list[bool]]) -> int:
    """Count the fewest clicks that select the wanted tiles of a page's groups.

    The reviewer starts from nothing or from the whole page, and then toggles whole groups and single tiles.
    """
    from_nothing = 0
    from_whole_page = 1
    for group in is_wanted:
        wanted = sum(group)
        unwanted = len(group) - wanted
        from_nothing += min(wanted, 1 + unwanted)
        clear_and_pick = 2 + wanted if wanted else 1
        from_whole_page += min(unwanted, clear_and_pick)
    return min(from_nothing, from_whole_page)


def print_speed(client: Client) -> None:
    seconds = defaultdict(list)

    @contextmanager
    def timed(step: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds[step].append(time.perf_counter() - began)

    names = client.get("overview")["names"]
    for _ in range(_TIMED_ROUNDS):
        with timed("a page of the commonest name"):
            groups = client.load_view(name=names[0]["name"])
        with timed("a page of the least sure of all"):
            client.load_view(order="doubtful")
        with timed("naming a page"):
            client.name_tiles(list(chain.from_iterable(groups)), "Aglia tau")
    print(sum(row["todo"] for row in names), "visits")
    for step, times in seconds.items():
        print(f"{step}: median {1e3 * statistics.median(times):.0f} ms, longest {1e3 * max(times):.0f}")


def share_right(db: Path, truths: dict[int, str]) -> float:
    return statistics.fmean(visit.taxon == truths[visit.visit] for visit in read_visits(db))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    bundle = parser.parse_args().bundle
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "season.sqlite")
        large = Path(folder, "large.sqlite")
        truths = draw_season(bundle, db)
        shutil.copy(db, large)

        before = share_right(db, truths)
        with serving(db) as client:
            actions = review(client, truths)
        after = share_right(db, truths)
        print(f"{len(truths)} visits, {before:.1%} right; after {actions} actions, {after:.1%}", flush=True)

        multiply(large, 1, _COPIES, days_apart=100)
        began = time.perf_counter()
        with serving(large) as client:
            print(f"The server starts in {time.perf_counter() - began:.1f} s")
            print_speed(client)


if __name__ == "__main__":
    main()
