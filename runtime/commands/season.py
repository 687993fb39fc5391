"""pstn-season: declares its flags, merges what nodes recorded, and runs the cards on a pool of workers."""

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
    season_file, merge = _sort_paths(paths, merge)
    if workers and ray:
        raise click.UsageError("--workers is for this machine, and --ray for a cluster. Leave one out.")

    from tqdm.contrib.logging import logging_redirect_tqdm

    from pstn.runtime.assembly import open_bundle, warn_if_it_states_no_name
    from pstn.runtime.bundle.model_flag import optional_bundle_path
    from pstn.runtime.season.cluster import ray_workers
    from pstn.runtime.season.gathering import merge_databases
    from pstn.runtime.season.running import Season, check_trap_settings
    from pstn.runtime.season.tasks import ModelSpec
    from pstn.runtime.season.traps import read_season
    from pstn.runtime.season.workers import local_workers
    from pstn.runtime.store.season_store import open_season

    traps = read_season(season_file) if season_file else []
    has_cards = any(trap.frames for trap in traps)
    bundle = None
    if has_cards:
        bundle = open_bundle(optional_bundle_path(model))
        check_trap_settings(bundle, traps)
    runs_without_model = has_cards and bundle is None
    nights = 0
    unreadable = 0
    with open_season(db, runs_without_model=runs_without_model) as store:
        merge_databases(store, db, traps, merge)
        if has_cards:
            warn_if_it_states_no_name(bundle)
            capacity = Capacity(max_batch=max_batch, workspace_mb=workspace_mb, threads=1)
            engine = ModelSpec.of(bundle, backend, precision, capacity)
            # Without a model, workers are counted by cores, and hold no GPU.
            pool_backend = "cpu" if runs_without_model else backend
            pool = ray_workers(ray, pool_backend) if ray else local_workers(workers, pool_backend)
            with pool as opened_pool, logging_redirect_tqdm([logging.getLogger("pstn")]):
                season = Season(store, opened_pool, engine)
                season.run(traps)
            nights = season.nights
            unreadable = season.unreadable
        outcome = store.outcome
        for disagreement in store.disagreements():
            click.echo(disagreement)
    click.echo(f"{db}: ran {nights} nights, and added {outcome.frames} frames and {outcome.visits} visits.")
    if outcome.failures:
        failures = "\n".join(outcome.failures)
        raise PstnError(f"These were left out, and the rest is done. Run again to retry.\n{failures}")
    if unreadable:
        raise PstnError(f"{unreadable} of the inputs could not be read; each is named above. The rest are done.")


def _sort_paths(arguments: tuple[Path, ...], merge: tuple[Path, ...]) -> tuple[Path | None, tuple[Path, ...]]:
    """Return the season's file, if any, and all that is to be merged.

    A shell gives `--merge parcels/*` as one value of the flag and many arguments.
    """
    if merge:
        merge += tuple(path for path in arguments if path.suffix.lower() != ".toml")
    season_files = [path for path in arguments if path not in merge]
    if len(season_files) > 1:
        raise click.UsageError("Give one SEASON.toml. Databases and parcels follow --merge.")
    if season_files:
        return season_files[0], merge
    if not merge:
        raise click.UsageError("Give SEASON.toml, as in examples/season.toml, or --merge.")
    return None, merge
