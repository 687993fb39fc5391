"""pstn-infer --dry-run: prints the import plan of a card. It stores nothing, and opens no model."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import printable
from pstn.runtime.output.plan import describe_plan, unreadable_inputs
from pstn.runtime.output.printing import print_and_flush
from pstn.runtime.settings import TrapSettings
from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.duplicates import warn_of_other_times
from pstn.runtime.sources.history import History
from pstn.runtime.sources.plan import ImportPlan
from pstn.runtime.sources.timestamps import named_zone
from pstn.runtime.store.database import open_for_reading
from pstn.runtime.store.history import StoredHistory

logger = logging.getLogger(__name__)


def print_plan(paths: Sequence[Path], settings: TrapSettings, db: Path | None, trap: str | None) -> None:
    """Print the plan that a run with these flags would follow. Unreadable inputs fail it, as they would the run."""
    if trap is not None:
        trap = printable(trap.strip())
        if not trap:
            raise PstnError("--trap is empty. Give the trap's name, or leave the flag out.")
    with _open_history(db) as history:
        zone = named_zone(settings.timezone or history.timezone(trap))
        timekeeper = TimeResolver(zone, settings.time_from, settings.video_clock)
        plan = ImportPlan.plan(paths, timekeeper, history, trap=trap, exclude=settings.exclude)
        print_and_flush(f"Time zone: {zone.key}\n{describe_plan(plan)}")
        warn_of_other_times(plan.files)
        if isinstance(history, StoredHistory):
            try:
                history.refuse_other_zone(plan.files, zone.key)
            except PstnError as error:
                logger.warning("%s", error)
    if unreadable := unreadable_inputs(plan):
        raise PstnError(f"{len(unreadable)} of the inputs cannot be read; each is listed with its remedy.")


@contextmanager
def _open_history(db: Path | None) -> Iterator[History]:
    """Open what the database knows of earlier runs, for reading only."""
    if db is None or not db.exists() or db.stat().st_size == 0:
        yield History()
        return
    with open_for_reading(db) as (connection, _):
        yield StoredHistory(connection)
