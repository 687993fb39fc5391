"""pstn-season"""

import logging
from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import MAX_THREADS, Capacity


@command
@click.argument("season", type=options.PATH, metavar="[SEASON.toml]", required=False)
@click.option("--db", type=options.PATH, required=True, help="The season's SQLite file. The same command continues it.")
@options.model
@click.option("--workers", type=click.IntRange(1, MAX_THREADS), help="Local processes.  [default: one for each core]")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto.")
@click.option(
    "--merge", type=options.PATH, multiple=True, metavar="DATABASE", help="Add what a node recorded. May be repeated."
)
@options.backend
@options.precision
@options.max_batch
@options.workspace
def main(
    season: Path | None,
    db: Path,
    model: Path | None,
    workers: int | None,
    ray: str | None,
    merge: tuple[Path, ...],
    backend: str,
    precision: str | None,
    max_batch: int,
    workspace_mb: int,
) -> None:
    """Run the cards of many traps into one database, and merge in what nodes recorded."""
    if season is None and not merge:
        raise click.UsageError("Give SEASON.toml, as in examples/season.toml, or --merge.")
    if workers and ray:
        raise click.UsageError("--workers is for this machine, and --ray for a cluster. Leave one out.")

    from tqdm.contrib.logging import logging_redirect_tqdm

    from pstn.runtime.bundle.bundle import Bundle, default_bundle_path
    from pstn.runtime.season.cluster import ray_workers
    from pstn.runtime.season.running import Season, checked_against, merge_databases
    from pstn.runtime.season.tasks import Engine
    from pstn.runtime.season.traps import read_traps
    from pstn.runtime.season.workers import local_workers
    from pstn.runtime.setups import warn_if_it_states_no_name
    from pstn.runtime.store.writer import open_writer

    traps = read_traps(season) if season else []
    bundle = Bundle.open(model or default_bundle_path()) if any(trap.frames for trap in traps) else None
    if bundle:
        checked_against(bundle, traps)
    nights = unreadable = 0
    with open_writer(db) as writer:
        merge_databases(writer, db, traps, merge)
        if bundle or writer.late_nights():
            try:
                bundle = bundle or Bundle.open(model or default_bundle_path())
            except PstnError as error:
                cause = f"The databases are merged, but a night came in parts, and linking those needs --model. {error}"
                raise PstnError("\n".join([cause, *writer.outcome.failures])) from None
            warn_if_it_states_no_name(bundle)
            engine = Engine.of(bundle, backend, precision, Capacity(max_batch, workspace_mb, threads=1))
            pool = ray_workers(ray, backend) if ray else local_workers(workers, backend)
            with pool as opened, logging_redirect_tqdm([logging.getLogger("pstn")]):
                (run := Season(writer, opened, engine)).run(traps)
            nights, unreadable = run.nights, run.unreadable
        outcome = writer.outcome
    click.echo(f"{db}: ran {nights} nights, and added {outcome.frames} frames and {outcome.visits} visits.")
    if outcome.failures:
        raise PstnError(
            "\n".join(["These were left out, and the rest is done. Run again to retry.", *outcome.failures])
        )
    if unreadable:
        raise PstnError(f"{unreadable} of the inputs could not be read; each is named above. The rest are done.")
