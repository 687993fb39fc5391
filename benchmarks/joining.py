"""What joining costs for each track, in short and long nights and on bare and crowded sheets.

python -m benchmarks.joining

Embeddings are drawn, with `fast`'s 200 numbers. In each frame one insect leaves for good, one arrives and one hops.
"""

from __future__ import annotations

import time
from itertools import count

import numpy as np

from pstn.runtime.tracking.joining import Joiner
from pstn.runtime.tracking.likeness import Glimpse

WIDTH = 200
INTERVAL = 2


def seconds_a_track(tracks: int, on_the_sheet: int) -> float:
    random = np.random.default_rng(0)
    numbers = count(1)
    joiner = Joiner()
    insects = {next(numbers): random.normal(size=WIDTH) for _ in range(on_the_sheet)}
    new = list(insects)
    spent = 0.0
    for frame in range(tracks // 2):
        views = {track: insects[track] + random.normal(0, 0.5, WIDTH) for track in new}
        glimpses = {track: Glimpse("", view.astype(np.float32), 0.05, is_cut=False) for track, view in views.items()}
        began = time.process_time()
        joiner.advance(INTERVAL * frame, list(insects), glimpses)
        spent += time.process_time() - began
        leaving, hopping = random.choice(list(insects), 2, replace=False).tolist()
        new = [next(numbers), next(numbers)]
        del insects[leaving]
        insects[new[0]] = random.normal(size=WIDTH)
        insects[new[1]] = insects.pop(hopping)
    return spent / tracks


if __name__ == "__main__":
    for tracks, crowd in ((2_000, 10), (20_000, 10), (2_000, 200)):
        print(f"{tracks:,} tracks, {crowd} on the sheet: {1e3 * seconds_a_track(tracks, crowd):.2f} ms a track")
