"""pstn-review"""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError


@command
@options.argument_or_flag("database", "--db")
@click.option("--host", default="127.0.0.1", help="On any other address, the printed link has a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, help="0 takes any that is free.")
@click.option("--person", default="", metavar="NAME", help="Who is reviewing.  [default: the page asks]")
@click.option("--copy-to", type=options.PATH, metavar="FILE", help="Write a copy to send to an expert, and exit.")
@click.option("--import", "copy", type=options.PATH, metavar="FILE", help="Bring in a copy's decisions, and exit.")
def main(database: Path, host: str, port: int, person: str, copy_to: Path | None, copy: Path | None) -> None:
    """Confirm and correct the names in the DATABASE that pstn-infer --db wrote, or is still writing."""
    if copy_to and copy:
        raise click.UsageError("Give one of --copy-to and --import.")
    if copy_to:
        from pstn.runtime.store.exchanging import write_copy

        write_copy(database, copy_to)
        click.echo(copy_to)
    elif copy:
        from pstn.runtime.store.exchanging import bring_in

        counts = bring_in(database, copy)
        click.echo(f"Brought in {counts['new']} decisions. {counts['known']} were here already.")
        if counts["refused"]:
            raise PstnError(
                f"{counts['refused']} decisions, named above, do not fit this database. Make them again here."
            )
    else:
        from pstn.runtime.review.server import serve

        serve(database, host, port, person, click.echo)
