"""pstn-review: serves the review app, writes a copy for an expert, or imports a copy's decisions."""

from datetime import datetime
from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command


@command
@options.argument_or_flag("database", "--db")
@click.option("--host", default="127.0.0.1", help="The address to listen on. 0.0.0.0 lets a phone reach it.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, help="0 takes any that is free.")
@click.option("--person", default="", metavar="NAME", help="Who is reviewing.  [default: the page asks]")
@click.option(
    "--species",
    type=options.PATH,
    metavar="FILE",
    help="A checklist, which gives the names and flight months. The database keeps it.",
)
@click.option("--copy-to", type=options.PATH, metavar="FILE", help="Write a copy to send to an expert, and exit.")
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="DATE",
    help="With --copy-to: write a small parcel of the nights from this one on, for pstn-season --merge.",
)
@click.option("--with-positions", is_flag=True, help="With --copy-to: keep the traps' exact positions.")
@click.option(
    "--import", "import_from", type=options.PATH, metavar="FILE", help="Bring in a copy's decisions, and exit."
)
def main(
    database: Path,
    host: str,
    port: int,
    person: str,
    species: Path | None,
    copy_to: Path | None,
    since: datetime | None,
    with_positions: bool,
    import_from: Path | None,
) -> None:
    """Confirm and correct the names in the DATABASE that pstn-infer --db wrote, or is still writing."""
    if copy_to and import_from:
        raise click.UsageError("Give one of --copy-to and --import.")
    if (since or with_positions) and not copy_to:
        raise click.UsageError("--since and --with-positions are for --copy-to.")
    if copy_to:
        from pstn.runtime.store.copies import write_copy

        _store_checklist(database, species)
        write_copy(database, copy_to, since.date() if since else None, with_positions=with_positions)
        click.echo(copy_to)
    elif import_from:
        from pstn.runtime.store.exchanging import import_copy

        _store_checklist(database, species)
        outcome = import_copy(database, import_from)
        click.echo(f"Brought in {outcome.decisions} decisions. {outcome.known_decisions} were here already.")
        for disagreement in outcome.disagreements:
            click.echo(disagreement)
    else:
        from pstn.runtime.review.server import serve

        serve(database, host, port, person=person, species=species, announce=click.echo)


def _store_checklist(database: Path, species: Path | None) -> None:
    if species is None:
        return
    from pstn.runtime.review.checklists import store_checklist
    from pstn.runtime.store.review_store import open_review

    with open_review(database) as store:
        store_checklist(store, species)
