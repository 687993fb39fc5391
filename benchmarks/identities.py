"""How well visits match insects: on real cards, and on nights of real cut-outs.

python -m benchmarks.identities BUNDLE --cards FRAMES_FOLDER
python -m benchmarks.identities BUNDLE --cutouts CUTOUTS --sheet EMPTY_SHEET.jpg [--seeds 0 1 2 3 4]

The cards' identities are model-labelled, in identities.json. CUTOUTS is from `benchmarks.cut_out_moths`.
The settings of joining were chosen on seeds from 100.
"""

from __future__ import annotations

import argparse
import json
import sqlite3
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import cv2

from benchmarks.counting import Found, Truth, score
from benchmarks.restless_night import RestlessNight
from pstn.runtime import Pipeline
from pstn.runtime.detection.base import Box

NIGHTS = {2: (80, 60), 10: (60, 200), 60: (50, 1000)}
"""By the seconds between frames: the number of frames, and the seconds of a usual stay."""
_START = datetime(2025, 7, 1, 21)
Recording = Callable[[], AbstractContextManager[tuple[Pipeline, Path]]]
_LINKS = """SELECT track, visit, x, y, d.width, d.height FROM frame_facts AS f JOIN links ON links.frame = f.id
JOIN detection_facts AS d ON d.frame = f.key AND d.number = links.number WHERE f.id = ?"""


@dataclass(frozen=True)
class Followed:
    """What a night's database holds in the end, frame by frame."""

    truth: Sequence[Truth]
    tracks: Sequence[Found]
    visits: Sequence[Found]

    @classmethod
    def read(cls, db: Path, truth: Sequence[Truth]) -> Followed:
        with closing(sqlite3.connect(db)) as connection:
            ids = [frame for [frame] in connection.execute("SELECT id FROM frames ORDER BY seconds")]
            frames = [connection.execute(_LINKS, [frame]).fetchall() for frame in ids]
        tracks = [[(track, Box(*box)) for track, _, *box in links] for links in frames]
        visits = [[(visit, Box(*box)) for _, visit, *box in links] for links in frames]
        return cls(truth, tracks, visits)

    def joins(self) -> tuple[int, int]:
        """Count the tracks that were joined to a visit, and those whose insect is not the one that it last showed."""
        last_shown: dict[int | None, set[int]] = {}
        begun = set()
        joins = false = 0
        for truth, tracks, visits in zip(self.truth, self.tracks, self.visits, strict=True):
            for (track, box), (visit, _) in zip(tracks, visits, strict=True):
                shown = _insects_in(box, truth)
                if track not in begun and visit in last_shown:
                    joins += 1
                    false += shown.isdisjoint(last_shown[visit])
                begun.add(track)
                last_shown[visit] = shown or last_shown.get(visit, set())
        return joins, false

    def visits_of_stayers(self, stayers: set[int]) -> int:
        """Count the visits that mostly show one of these insects."""
        shown: dict[int | None, Counter[int]] = defaultdict(Counter)
        for truth, visits in zip(self.truth, self.visits, strict=True):
            for visit, box in visits:
                shown[visit].update(_insects_in(box, truth))
        return sum(own.most_common(1)[0][0] in stayers for own in shown.values() if own)


def _insects_in(box: Box, truth: Truth) -> set[int]:
    return {one for one, (x, y) in truth.items() if 0 <= x - box.x <= box.width and 0 <= y - box.y <= box.height}


def card_truth(card: str, frames: int) -> list[Truth]:
    insects = json.loads(Path(__file__).with_suffix(".json").read_text())["cards"][card].values()
    truth: list[Truth] = [{} for _ in range(frames)]
    for number, places in enumerate(insects):
        for first, last, x, y in places:
            for frame in range(first, last + 1):
                truth[frame][number] = (x, y)
    return truth


@contextmanager
def _recording(bundle: Path, backend: str, precision: str | None) -> Iterator[tuple[Pipeline, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "night.sqlite")
        with Pipeline(bundle, timezone="UTC", db=db, backend=backend, precision=precision, threads=1) as pipeline:
            yield pipeline, db


def follow_card(recording: Recording, folder: Path, step: int = 1) -> Followed:
    paths = sorted(folder.glob("*.jpg"))
    with recording() as (pipeline, db):
        list(pipeline.run(*paths[::step]))
        return Followed.read(db, card_truth(folder.name, len(paths))[::step])


def follow_night(recording: Recording, night: RestlessNight, times: Iterable[int]) -> Followed:
    truth = []
    with recording() as (pipeline, db):
        for seconds in times:
            pixels, shown = night.frame(seconds)
            pipeline.process(pixels, _START + timedelta(seconds=seconds))
            truth.append(shown)
        return Followed.read(db, truth)


def print_scores(title: str, nights: Sequence[Followed]) -> None:
    tracks = score(zip(night.truth, night.tracks, strict=True) for night in nights)
    visits = score(zip(night.truth, night.visits, strict=True) for night in nights)
    joins, false = map(sum, zip(*(night.joins() for night in nights), strict=True))
    print(
        f"{title}: {visits.drawn} insects; {tracks.counted} tracks, IDF1 {tracks.idf1:.3f}; "
        f"{visits.counted} visits, IDF1 {visits.idf1:.3f}; {false} of {joins} joins are false",
        flush=True,
    )


def print_thinning(title: str, wholes: Sequence[Followed], thinned: Sequence[Followed]) -> None:
    """The frames of `wholes` are 2 s apart, so an insect of five or more has stayed for 10 s."""
    counts = [0, 0]
    for nights in zip(wholes, thinned, strict=True):
        frames = Counter(insect for truth in nights[0].truth for insect in truth)
        stayers = {insect for insect, count in frames.items() if count >= 5}
        for index, night in enumerate(nights):
            counts[index] += night.visits_of_stayers(stayers)
    print(f"{title}, insects that stay 10 s: {counts[0]} visits from every frame, {counts[1]} from every fifth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--cards", type=Path, help="the folder that holds denmark-2s and ami-irregular")
    parser.add_argument("--cutouts", type=Path)
    parser.add_argument("--sheet", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--precision")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    recording = partial(_recording, arguments.bundle, arguments.backend, arguments.precision)
    if arguments.cards:
        print_scores("ami-irregular", [follow_card(recording, arguments.cards / "ami-irregular")])
        whole = follow_card(recording, arguments.cards / "denmark-2s")
        print_scores("denmark-2s", [whole])
        print_thinning("denmark-2s", [whole], [follow_card(recording, arguments.cards / "denmark-2s", step=5)])
    for interval, (frames, stay) in NIGHTS.items() if arguments.cutouts else ():
        times = range(0, frames * interval, interval)
        nights = [RestlessNight(arguments.cutouts, arguments.sheet, seed, times.stop, stay) for seed in arguments.seeds]
        wholes = [follow_night(recording, night, times) for night in nights]
        print_scores(f"{interval} s", wholes)
        if interval == 2:
            print_thinning("2 s", wholes, [follow_night(recording, night, times[::5]) for night in nights])


if __name__ == "__main__":
    main()
