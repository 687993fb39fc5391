"""pstn-season"""

import logging
from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import MAX_THREADS, Capacity


@command
@click.argument("paths", nargs=-1, type=options.PATH, metavar="[SEASON.toml]")
@click.option("--db", type=options.PATH, required=True, help="The season's SQLite file. The same command continues it.")
@options.model
@click.option("--workers", type=click.IntRange(1, MAX_THREADS), help="Local processes.  [default: one for each core]")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto.")
@click.option(
    "--merge",
    type=options.PATH,
    multiple=True,
    metavar="FILE_OR_FOLDER",
    help="Add what nodes recorded: a database, a parcel, or a folder of them. May be repeated.",
)
@options.backend
@options.precision
@options.max_batch
@options.workspace
def main(
    paths: tuple[Path, ...],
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
    # A shell gives `--merge parcels/*` as one value and many arguments.
    merge += tuple(path for path in paths if merge and path.suffix.lower() != ".toml")
    seasons = [path for path in paths if path not in merge]
    season = seasons[0] if seasons else None
    if len(seasons) > 1:
        raise click.UsageError("Give one SEASON.toml. Databases and parcels follow --merge.")
    if season is None and not merge:
        raise click.UsageError("Give SEASON.toml, as in examples/season.toml, or --merge.")
    if workers and ray:
        raise click.UsageError("--workers is for this machine, and --ray for a cluster. Leave one out.")

    from tqdm.contrib.logging import logging_redirect_tqdm

    from pstn.runtime.assembly import open_bundle, warn_if_it_states_no_name
    from pstn.runtime.bundle.bundle import default_bundle_path
    from pstn.runtime.season.cluster import ray_workers
    from pstn.runtime.season.gathering import merge_databases
    from pstn.runtime.season.running import Season, checked_against
    from pstn.runtime.season.tasks import Engine
    from pstn.runtime.season.traps import read_season
    from pstn.runtime.season.workers import local_workers
    from pstn.runtime.store.season_store import open_season

    traps = read_season(season) if season else []
    has_cards = any(trap.frames for trap in traps)
    bundle = None
    if has_cards:
        bundle = open_bundle(model or default_bundle_path())
        checked_against(bundle, traps)
    nights = unreadable = 0
    with open_season(db, runs_without_model=has_cards and bundle is None) as store:
        merge_databases(store, db, traps, merge)
        if has_cards:
            warn_if_it_states_no_name(bundle)
            engine = Engine.of(bundle, backend, precision, Capacity(max_batch, workspace_mb, threads=1))
            if bundle is None:
                backend = "cpu"  # So that workers are counted by cores, and hold no GPU.
            pool = ray_workers(ray, backend) if ray else local_workers(workers, backend)
            with pool as opened, logging_redirect_tqdm([logging.getLogger("pstn")]):
                run = Season(store, opened, engine)
                run.run(traps)
            nights, unreadable = run.nights, run.unreadable
        outcome = store.outcome
        for disagreement in store.disagreements():
            click.echo(disagreement)
    click.echo(f"{db}: ran {nights} nights, and added {outcome.frames} frames and {outcome.visits} visits.")
    if outcome.failures:
        raise PstnError(
            "\n".join(["These were left out, and the rest is done. Run again to retry.", *outcome.failures])
        )
    if unreadable:
        raise PstnError(f"{unreadable} of the inputs could not be read; each is named above. The rest are done.")
