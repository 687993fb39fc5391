"""The flags of pstn-infer, and the combinations of them that it refuses."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import click

from pstn.runtime.io.files import real_path
from pstn.runtime.settings import TrapSettings


@dataclass(frozen=True, kw_only=True)
class InferFlags:
    """One call of pstn-infer. The flags that say how a trap's frames are read are in `settings`."""

    paths: tuple[Path, ...]
    camera: str | None
    build_engine: bool
    reidentify: bool
    dry_run: bool
    settings: TrapSettings
    model: Path | None
    crops: bool
    backend: str
    precision: str | None
    output_format: str
    db: Path | None
    trap: str | None
    correct: bool
    save_frames: Path | None
    keep_frames: Path | None
    keep_frames_gb: float
    max_frames: int | None
    resolution: tuple[int, int] | None
    interval: float
    stall_seconds: float
    max_batch: int
    workspace_mb: int
    threads: int | None

    def refuse_wrong_usage(self) -> None:
        """Raise a usage error for flags that contradict each other, or that would do nothing."""
        modes = [bool(self.paths), self.camera is not None, self.build_engine, self.reidentify]
        if modes.count(True) != 1:
            raise click.UsageError("Give exactly one of PATH..., --camera, --reidentify and --build-engine.")
        if self.reidentify and not self.db:
            raise click.UsageError("--reidentify needs --db: the database whose visits are to be named again.")
        if self.crops:
            self._refuse_flags_for_frames()
        if self.correct and not (self.paths and self.db):
            raise click.UsageError("--correct needs PATH and --db: the files, and the database that has them.")
        if self.settings.exclude and not self.paths:
            raise click.UsageError("--exclude is for PATH.")
        if self.camera is None and (self.interval or self.resolution or self.keep_frames):
            raise click.UsageError("--interval, --resolution and --keep-frames are for --camera.")
        if self.save_frames and self._is_inside_input(self.save_frames):
            raise click.UsageError(
                "--save-frames is inside the input, and its pictures would be counted. Name another."
            )
        if self.dry_run and (self.crops or not self.paths):
            raise click.UsageError("--dry-run is for a trap's frames in PATH. Give PATH, and leave out --crops.")

    def _refuse_flags_for_frames(self) -> None:
        if self.trap or self.keep_frames or self.settings.sheet_width_mm:
            raise click.UsageError(
                "--trap, --keep-frames and --sheet-width-mm are for a trap's frames. Leave them out with --crops."
            )
        if self.settings.detector != "auto":
            raise click.UsageError("With --crops nothing is detected. Leave out --detector.")
        if self.db:
            raise click.UsageError("--db keeps visits, and --crops has none. Leave one out; --format csv lists crops.")

    def _is_inside_input(self, folder: Path) -> bool:
        return any(real_path(folder).is_relative_to(real_path(path)) for path in self.paths)
