"""Drawn seasons, and their reports."""

import csv
import json
import pickle
from concurrent.futures import Future
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

from examples.drawn_night import Night
from pstn.runtime.season import tasks, workers
from tests.helpers import call
from tests.runtime.cards import EVENING, ZONE

PROJECT = (
    f'timezone = "{ZONE}"\nproject = "Drawn"\ncontact = "Ada"\ndata_license = "CC0-1.0"\nmedia_license = "CC0-1.0"\n'
)
DRAWN_NAMES = ("--species", Path(__file__).with_name("drawn_checklist.csv"))
"""The tiny models have no taxonomy, so their names are published only with a checklist."""
FILES = {
    "html": "html",
    "csv": "csv",
    "matrix": "csv",
    "species": "csv",
    "megadetector": "json",
    "darwin-core": "zip",
    "camtrap-dp": "dp",
}


class InlineWorkers:
    """Runs each task at once, in this process. Tasks and results are pickled, as they are for a real worker."""

    count = 1

    def submit(self, function, *arguments):
        future = Future()
        try:
            result = function(*pickle.loads(pickle.dumps(arguments)))
        except Exception as error:
            future.set_exception(pickle.loads(pickle.dumps(error)))
        else:
            future.set_result(pickle.loads(pickle.dumps(result)))
        return future


def use_inline_workers(monkeypatch):
    """Spare `call("pstn-season", ...)` the start of a process for each worker."""
    monkeypatch.setattr(workers, "local_workers", lambda *_: nullcontext(InlineWorkers()))
    monkeypatch.setattr(tasks, "_loaded_models", {})
    monkeypatch.setattr(tasks, "single_threaded_libraries", lambda: None)


def describe(folder, *names, more=""):
    """Write a season.toml that also serves as a deployment file."""
    tables = (
        f'[[trap]]\nname = "{name}"\nframes = "cards/{name}"\nlatitude = {56.123 + place}\nlongitude = 10.456\n{more}\n'
        for place, name in enumerate(names)
    )
    (folder / "season.toml").write_text(PROJECT + "".join(tables))
    return folder / "season.toml"


def draw_season(folder, traps, nights, frames):
    names = [f"trap-{number}" for number in range(traps)]
    for number, name in enumerate(names):
        for day in range(nights):
            night = Night(seed=100 * number + day, arrivals_per_frame=0.6, longest_stay=frames)
            night.save(folder / "cards" / name / f"card-{day}", frames, EVENING + timedelta(days=day), 10)
    return describe(folder, *names), names


def table(*databases, form="csv", flags=()):
    out = databases[0].with_name(f"{form}.csv")
    call("pstn-report", *databases, "--format", form, "--out", out, *flags)
    return list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))


def every_report(season, *databases):
    """Return the bytes of each file that any format writes."""
    found = {}
    for form, suffix in FILES.items():
        out = databases[0].with_name(f"{databases[0].stem}-{len(databases)}-{form}.{suffix}")
        call("pstn-report", *databases, "--format", form, "--out", out, "--deployment", season, *DRAWN_NAMES)
        found |= {path.name: path.read_bytes() for path in out.iterdir()} if out.is_dir() else {form: out.read_bytes()}
    assert json.loads(found["megadetector"])["images"]
    return found
