"""ours.run/, beside ours.pt: the metrics, and what --resume needs."""

from __future__ import annotations

import csv
import io
import logging
from pathlib import Path

import msgspec

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import read_text, replacing_file
from pstn.train.data.split import Split
from pstn.train.recipe import Recipe

logger = logging.getLogger(__name__)


class Score(msgspec.Struct, frozen=True):
    epoch: int
    """0 is the model before its first epoch."""
    training_loss: float | None
    validation_top1: float
    validation_loss: float
    seconds: float


class _Record(msgspec.Struct):
    recipe: Recipe
    split: Split
    scores: list[Score] = []
    finished: bool = False


def last_epoch_path(out: Path) -> Path:
    return out.with_suffix(".run") / "last.ckpt"


class RunFolder:
    def __init__(self, out: Path, recipe: Recipe, split: Split, *, resume: bool) -> None:
        self.last_epoch = last_epoch_path(out)
        self.path = self.last_epoch.parent
        self.started = self.path / "started.pt"
        """The warm-up and the probe, as far as they got."""
        self._file = self.path / "run.json"
        earlier = self._read()
        self._record = _Record(recipe, split)
        if resume and earlier:
            _refuse_changes(earlier, recipe, split)
            self._record.scores = earlier.scores
        else:
            if resume:
                logger.info("There is no run in %s to resume, so this one starts afresh.", self.path)
            self._make_way(out, earlier)
        self._write()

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

    def _make_way(self, out: Path, earlier: _Record | None) -> None:
        if earlier and not earlier.finished and earlier.scores:
            raise PstnError(f"{self.path} holds an unfinished run. Pass --resume, or delete it to start again.")
        self.path.mkdir(parents=True, exist_ok=True)
        self.started.unlink(missing_ok=True)
        self.last_epoch.unlink(missing_ok=True)
        if out.exists():
            logger.warning("%s exists. It is kept as %s.", out, out.replace(self.path / "previous.pt"))

    def _read(self) -> _Record | None:
        if not self._file.exists():
            return None
        try:
            return msgspec.json.decode(read_text(self._file), type=_Record)
        except msgspec.DecodeError as error:
            raise PstnError(f"{self._file} is damaged ({error}). Delete {self.path} to start again.") from None

    def _write(self) -> None:
        table = io.StringIO()
        csv.writer(table).writerows([Score.__struct_fields__, *map(msgspec.structs.astuple, self.scores)])
        contents = {
            self._file: msgspec.json.encode(self._record),
            self.path / "metrics.csv": table.getvalue().encode(),
        }
        for path, content in contents.items():
            with replacing_file(path) as draft:
                draft.write_bytes(content)


def _best(scores: list[Score]) -> Score:
    return max(scores, key=lambda score: (score.validation_top1, -score.validation_loss))


def _refuse_changes(earlier: _Record, recipe: Recipe, split: Split) -> None:
    before, now = msgspec.structs.asdict(earlier.recipe), msgspec.structs.asdict(recipe)
    changed = [f"{name} = {before[name]!r}" for name in now if now[name] != before[name] and name != "epochs"]
    if earlier.scores and recipe.epochs < earlier.scores[-1].epoch:
        changed.append(f"{earlier.scores[-1].epoch} epochs done")
    if recipe.refits != earlier.recipe.refits:
        changed.append(f"epochs = {earlier.recipe.epochs} with `refit`")
    if split != earlier.split:
        changed.append("other photos or another fold")
    if changed:
        raise PstnError(f"The run to resume had {', '.join(changed)}. Repeat its command, or choose another --out.")
