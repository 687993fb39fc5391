"""Draws the 4K cards of a quiet and of a busy night, from real cut-outs on a real sheet.

python -m benchmarks.night_cards CUTOUTS EMPTY_SHEET.jpg CARDS [--hours 8] [--seed 0] [--unseen-by BUNDLE]

CUTOUTS is from `benchmarks.cut_out_moths`. CARDS gets quiet/ and busy/, and beside each a JSON file of what it shows.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import msgspec

from benchmarks.restless_night import RestlessNight, Trap

NIGHT_HOURS = 8
INTERVAL_SECONDS = 10
MOTHS_A_NIGHT = {"quiet": 100, "busy": 1000}
_STAY_SECONDS = 600
_START = datetime(2025, 7, 1, 21)
_JPEG_QUALITY = 85


class CardTruth(msgspec.Struct):
    species: dict[int, str]
    """By moth."""
    places: list[dict[int, tuple[float, float]]]
    """For each frame, where each moth is, in fractions."""

    @classmethod
    def of(cls, card: Path) -> CardTruth:
        return msgspec.json.decode(card.with_suffix(".json").read_bytes(), type=cls)


def draw_card(night: RestlessNight, seconds: int, card: Path) -> None:
    card.mkdir(parents=True)
    truth = CardTruth(species={moth.number: moth.species for moth in night.moths}, places=[])
    for second in range(0, seconds, INTERVAL_SECONDS):
        pixels, shown = night.frame(second)
        path = card / f"{_START + timedelta(seconds=second):%Y%m%d%H%M%S}.jpg"
        cv2.imwrite(str(path), cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        truth.places.append(shown)
    card.with_suffix(".json").write_bytes(msgspec.json.encode(truth))


def link_test_photos(cutouts: Path, bundle: Path, folder: Path) -> Path:
    """Fill a folder with the cut-outs of the photos that a bundle's training kept for testing."""
    tested = tuple(digest[:12] for digest in json.loads((bundle / "split.json").read_text())["test"])
    for cutout in cutouts.glob("*/*.png"):
        if cutout.stem in tested:
            link = folder / cutout.relative_to(cutouts)
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(cutout.absolute())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cutouts", "sheet", "cards"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--hours", type=float, default=NIGHT_HOURS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unseen-by", type=Path)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    seconds = round(3600 * arguments.hours)
    with tempfile.TemporaryDirectory() as temporary:
        cutouts = arguments.cutouts
        if arguments.unseen_by:
            cutouts = link_test_photos(cutouts, arguments.unseen_by, Path(temporary))
        for name, moths in MOTHS_A_NIGHT.items():
            on_the_sheet = moths * _STAY_SECONDS / (3600 * NIGHT_HOURS)
            trap = Trap(width=3840, height=2160, on_the_sheet=on_the_sheet, species=200)
            night = RestlessNight(cutouts, arguments.sheet, arguments.seed, seconds, _STAY_SECONDS, trap)
            draw_card(night, seconds, arguments.cards / name)


if __name__ == "__main__":
    main()
