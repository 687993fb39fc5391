"""ours.run/, beside ours.pt: the metrics, and what --resume and --start-from need."""

from __future__ import annotations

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
from pstn.runtime.output.tables import csv_text
from pstn.train.data.split import Collection, Split
from pstn.train.recipe import Recipe, stored_recipe

logger = logging.getLogger(__name__)

_RECORD = "run.json"
_MAY_CHANGE_ON_RESUMING = ("epochs", "workers")


class EpochScore(msgspec.Struct, frozen=True):
    """One row of metrics.csv."""

    epoch: int
    """0 is the model before its first epoch."""
    training_loss: float | None
    validation_top1: float
    validation_loss: float
    seconds: float
    angle_follows: float | None = None
    """The share of turns that the localizer follows, if there is a localizer."""


class _RunRecord(msgspec.Struct):
    """What run.json holds."""

    recipe: Recipe
    split: Split
    scores: list[EpochScore] = []
    finished: bool = False


def run_path(out: Path) -> Path:
    """Return the run folder of a checkpoint."""
    return out.with_suffix(".run")


def last_epoch_path(out: Path) -> Path:
    """Return where a run keeps its state after each epoch."""
    return run_path(out) / "last.ckpt"


def started_path(out: Path) -> Path:
    """Return where a run keeps its model as it is after the warm-up."""
    return run_path(out) / "started.pt"


def kept_folders(out: Path) -> tuple[Path, Path]:
    """Return where the run of a checkpoint keeps what it found in photos, and its views' features."""
    return run_path(out) / "specimens", run_path(out) / "features"


def refuse_changed_run(changed: list[str]) -> None:
    """Raise if anything has changed. Each entry says what the run had before."""
    if changed:
        raise PstnError(
            f"The run to resume had {', '.join(changed)}. "
            "Give it the same, by flags or in a --recipe file, or choose another --out."
        )


def refuse_as_checkpoint(out: Path) -> None:
    """Raise if `out` cannot be the path of a checkpoint."""
    if out.is_dir() or out.suffix == ".run":
        raise PstnError(f"{out} cannot be a checkpoint. Give --out a file name such as ours.pt.")


@contextmanager
def locked_run(out: Path) -> Iterator[None]:
    """Hold the run folder of `out` for this process. The system lets go of it if the process dies."""
    folder = run_path(out)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise PstnError(f"Another run is training in {folder}. Wait for it to end, or choose another --out.") from None
    with held:
        yield


def refuse_relabelled_photos(out: Path, collection: Collection) -> None:
    """Raise if a photo is in another class than when the run to resume began."""
    earlier = _read(run_path(out) / _RECORD)
    moved = collection.describe_moved(earlier.split) if earlier else None
    if moved:
        raise PstnError(f"Since the run to resume began, {moved}. Move them back, or choose another --out.")


class RunFolder:
    """The record of one run. The caller holds `locked_run`."""

    def __init__(self, out: Path, recipe: Recipe, split: Split, *, resume: bool, start_from: Path | None) -> None:
        self._out = out
        self.last_epoch = last_epoch_path(out)
        self.path = run_path(out)
        self.started = started_path(out)
        self.specimens, self.features = kept_folders(out)
        self.sheet = self.path / "photos.jpg"
        self.doubted = self.path / "doubted.csv"
        self._file = self.path / _RECORD
        earlier = _read(self._file)
        self._record = _RunRecord(recipe, split)
        if resume and earlier:
            _refuse_changes(earlier, recipe, split)
            self._record.scores = earlier.scores
        else:
            if resume:
                logger.info("There is no run in %s to resume, so this one starts afresh.", self.path)
            self._clear_for_new_run(earlier)
        self._write()
        if not self.started.exists():
            self._copy_kept_folders(start_from)

    @property
    def scores(self) -> list[EpochScore]:
        return self._record.scores

    def best(self) -> EpochScore:
        return _best(self.scores)

    def would_be_best(self, score: EpochScore) -> bool:
        return _best(self._scores_with(score)) is score

    def add(self, score: EpochScore) -> None:
        self._record.scores = self._scores_with(score)
        self._write()

    def finish(self) -> None:
        self._record.finished = True
        self._write()

    def _scores_with(self, score: EpochScore) -> list[EpochScore]:
        """Return the scores up to this one. It replaces that of an epoch which a kill has made run again."""
        earlier = [other for other in self.scores if other.epoch < score.epoch]
        return [*earlier, score]

    def _clear_for_new_run(self, earlier: _RunRecord | None) -> None:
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

    def _copy_kept_folders(self, start_from: Path | None) -> None:
        """Copy the specimens and features that the run of `start_from` kept. Without it, specimens are found afresh."""
        if start_from is None:
            shutil.rmtree(self.specimens, ignore_errors=True)
            return
        for source, own in zip(kept_folders(start_from), (self.specimens, self.features), strict=True):
            if source.exists() and real_path(source) != real_path(own):
                shutil.copytree(source, own, dirs_exist_ok=True)
        if not self.features.exists():
            logger.info("No features are kept in %s, so all are computed.", run_path(start_from))

    def _write(self) -> None:
        with replacing_file(self._file) as draft:
            draft.write_bytes(msgspec.json.encode(self._record))
        headings = tuple(field.name for field in msgspec.structs.fields(EpochScore))
        rows = [msgspec.structs.astuple(score) for score in self.scores]
        with replacing_file(self.path / "metrics.csv") as draft:
            draft.write_bytes(csv_text([headings, *rows]).encode())


def keep_beside(model: Path, out: Path) -> None:
    """Move an earlier model to a new name beside `out`: ours.previous.pt, ours.previous-2.pt and so on."""
    kept = out.with_name(f"{out.stem}.previous{out.suffix}")
    number = 1
    while kept.exists():
        number += 1
        kept = out.with_name(f"{out.stem}.previous-{number}{out.suffix}")
    model.rename(kept)
    logger.warning("%s exists. It is kept as %s.", model, kept)


def _read(path: Path) -> _RunRecord | None:
    if not path.exists():
        return None
    try:
        stored = msgspec.json.decode(read_text(path), type=dict[str, Any])
        recipe = msgspec.to_builtins(stored_recipe(stored["recipe"]))
        return msgspec.convert(stored | {"recipe": recipe}, _RunRecord)
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise PstnError(f"{path} is damaged ({error}). Delete {path.parent} to start again.") from None


def _best(scores: list[EpochScore]) -> EpochScore:
    return max(scores, key=lambda score: (score.validation_top1, -score.validation_loss))


def _refuse_changes(earlier: _RunRecord, recipe: Recipe, split: Split) -> None:
    before = msgspec.structs.asdict(earlier.recipe)
    now = msgspec.structs.asdict(recipe)
    fixed = [name for name in now if name not in _MAY_CHANGE_ON_RESUMING]
    changed = [f"{name} = {before[name]!r}" for name in fixed if now[name] != before[name]]
    if earlier.scores and recipe.epochs < earlier.scores[-1].epoch:
        changed.append(f"{earlier.scores[-1].epoch} epochs done")
    if recipe.refits != earlier.recipe.refits:
        changed.append(f"epochs = {earlier.recipe.epochs} with `refit`")
    if split != earlier.split:
        changed.append("other photos or another fold")
    refuse_changed_run(changed)
