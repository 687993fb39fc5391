"""ours.run/, beside ours.pt: the metrics, and what --resume and --start-from need."""

from __future__ import annotations

import itertools
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.io.text import read_text
from pstn.runtime.output.records import csv_text
from pstn.train.data.split import Collection, Split
from pstn.train.recipe import Recipe, as_in_format_1, stored_recipe

logger = logging.getLogger(__name__)


class Score(msgspec.Struct, frozen=True):
    epoch: int
    """0 is the model before its first epoch."""
    training_loss: float | None
    validation_top1: float
    validation_loss: float
    seconds: float
    angle_follows: float | None = None
    """The share of turns that the localizer follows, if there is a localizer."""


class _Record(msgspec.Struct):
    recipe: Recipe
    split: Split
    scores: list[Score] = []
    finished: bool = False


def last_epoch_path(out: Path) -> Path:
    return out.with_suffix(".run") / "last.ckpt"


def started_path(out: Path) -> Path:
    """Return where a run keeps its model as it is after the warm-up."""
    return last_epoch_path(out).with_name("started.pt")


def kept_folders(out: Path) -> tuple[Path, Path]:
    """Return where the run of a checkpoint keeps what it found in photos, and its views' features."""
    folder = last_epoch_path(out).parent
    return folder / "specimens", folder / "features"


def refuse_changed_run(changed: list[str]) -> None:
    """Raise if anything has changed. Each entry says what the run had before."""
    if changed:
        raise PstnError(
            f"The run to resume had {', '.join(changed)}. "
            "Give it the same, by flags or in a --recipe file, or choose another --out."
        )


def refuse_as_checkpoint(out: Path) -> None:
    if out.is_dir() or out.suffix == ".run":
        raise PstnError(f"{out} cannot be a checkpoint. Give --out a file name such as ours.pt.")


@contextmanager
def locked_run(out: Path) -> Iterator[None]:
    """Hold the run folder of `out` for this process. The system lets go of it if the process dies."""
    folder = last_epoch_path(out).parent
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise PstnError(f"Another run is training in {folder}. Wait for it to end, or choose another --out.") from None
    with held:
        # An earlier release kept the last model here, where deleting the folder would lose it.
        if (folder / "previous.pt").exists():
            keep_beside(folder / "previous.pt", out)
        yield


def as_begun(out: Path, collection: Collection, recipe: Recipe, split: Split) -> tuple[Recipe, Split]:
    """Return the recipe and split to resume with. A run that format 1 began keeps that format's defaults and split."""
    earlier = _read(last_epoch_path(out).with_name("run.json"))
    if earlier and (moved := collection.describe_moved(earlier.split)):
        raise PstnError(f"Since the run to resume began, {moved}. Move them back, or choose another --out.")
    if earlier is None or earlier.split.labels:
        return recipe, split
    drawn = earlier.split
    same = {*drawn.train, *drawn.validation, *drawn.test} == collection.photos.keys() and drawn.fold == split.fold
    return as_in_format_1(recipe), drawn if same else split


class RunFolder:
    """The record of one run. The caller holds `locked_run`."""

    def __init__(self, out: Path, recipe: Recipe, split: Split, *, resume: bool, start_from: Path | None) -> None:
        self._out = out
        self.last_epoch = last_epoch_path(out)
        self.path = self.last_epoch.parent
        self.started = started_path(out)
        self.specimens, self.features = kept_folders(out)
        self.sheet, self.doubted = self.path / "photos.jpg", self.path / "doubted.csv"
        self._file = self.path / "run.json"
        earlier = _read(self._file)
        self._record = _Record(recipe, split)
        if resume and earlier:
            _refuse_changes(earlier, recipe, split)
            self._record.scores = earlier.scores
        else:
            if resume:
                logger.info("There is no run in %s to resume, so this one starts afresh.", self.path)
            self._make_way(earlier)
        self._write()
        if not self.started.exists():
            self._take_kept(start_from)

    @property
    def scores(self) -> list[Score]:
        return self._record.scores

    def best(self) -> Score:
        return _best(self.scores)

    def would_be_best(self, score: Score) -> bool:
        return _best(self._with(score)) is score

    def add(self, score: Score) -> None:
        self._record.scores = self._with(score)
        self._write()

    def finish(self) -> None:
        self._record.finished = True
        self._write()

    def _with(self, score: Score) -> list[Score]:
        """An epoch is run again if a kill came before its state was saved."""
        return [*(earlier for earlier in self.scores if earlier.epoch < score.epoch), score]

    def _make_way(self, earlier: _Record | None) -> None:
        if earlier and not earlier.finished and (earlier.scores or self.started.exists()):
            raise PstnError(f"{self.path} holds an unfinished run. Pass --resume, or delete it to start again.")
        self.path.mkdir(parents=True, exist_ok=True)
        self.started.unlink(missing_ok=True)
        self.last_epoch.unlink(missing_ok=True)

    def set_earlier_model_aside(self) -> None:
        """Rename a checkpoint that this run would overwrite. It may be needed until the run has started from it."""
        if not self.scores and self._out.exists():
            keep_beside(self._out, self._out)

    def drop_features_but(self, fingerprint: str) -> None:
        """Delete the features that other weights or other views gave."""
        for folder in self.features.glob("*"):
            if folder.name != fingerprint:
                shutil.rmtree(folder)

    def _take_kept(self, start_from: Path | None) -> None:
        """Add what the run of that model kept. Without one, specimens are found afresh."""
        if start_from is None:
            shutil.rmtree(self.specimens, ignore_errors=True)
            return
        for source, own in zip(kept_folders(start_from), (self.specimens, self.features), strict=True):
            if source.exists() and real_path(source) != real_path(own):
                shutil.copytree(source, own, dirs_exist_ok=True)
        if not self.features.exists():
            logger.info("No features are kept in %s, so all are computed.", last_epoch_path(start_from).parent)

    def _write(self) -> None:
        table = csv_text([Score.__struct_fields__, *map(msgspec.structs.astuple, self.scores)])
        contents = {
            self._file: msgspec.json.encode(self._record),
            self.path / "metrics.csv": table.encode(),
        }
        for path, content in contents.items():
            with replacing_file(path) as draft:
                draft.write_bytes(content)


def keep_beside(model: Path, out: Path) -> None:
    """Move an earlier model to a new name beside `out`: ours.previous.pt, ours.previous-2.pt and so on."""
    names = (f"{out.stem}.previous{f'-{number}' * (number > 1)}{out.suffix}" for number in itertools.count(1))
    kept = next(path for path in map(out.with_name, names) if not path.exists())
    logger.warning("%s exists. It is kept as %s.", model, model.rename(kept))


def _read(path: Path) -> _Record | None:
    if not path.exists():
        return None
    try:
        stored = msgspec.json.decode(read_text(path), type=dict[str, Any])
        recipe = msgspec.to_builtins(stored_recipe(stored["recipe"]))
        return msgspec.convert(stored | {"recipe": recipe}, _Record)
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise PstnError(f"{path} is damaged ({error}). Delete {path.parent} to start again.") from None


def _best(scores: list[Score]) -> Score:
    return max(scores, key=lambda score: (score.validation_top1, -score.validation_loss))


def _refuse_changes(earlier: _Record, recipe: Recipe, split: Split) -> None:
    before, now = msgspec.structs.asdict(earlier.recipe), msgspec.structs.asdict(recipe)
    fixed = (name for name in now if name not in ("epochs", "workers"))
    changed = [f"{name} = {before[name]!r}" for name in fixed if now[name] != before[name]]
    if earlier.scores and recipe.epochs < earlier.scores[-1].epoch:
        changed.append(f"{earlier.scores[-1].epoch} epochs done")
    if recipe.refits != earlier.recipe.refits:
        changed.append(f"epochs = {earlier.recipe.epochs} with `refit`")
    if split != earlier.split:
        changed.append("other photos or another fold")
    refuse_changed_run(changed)
