"""pstn-teach"""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError


@command
@click.option("--checkpoint", type=options.PATH, required=True, help="A file from pstn-train or pstn-teach.")
@click.option("--out", type=options.PATH, required=True, help="The new checkpoint.")
@click.option("--db", type=options.PATH, multiple=True, help="Learn from the visits that people named in it.")
@click.option(
    "--data", type=options.PATH, multiple=True, metavar="DIR", help="Learn from a folder of photos per class."
)
@options.taxonomy
@click.option(
    "--wanted-precision",
    type=click.FloatRange(0.5, 1, max_open=True),
    callback=options.number,
    help="The share of names that should be right.  [default: as calibrated]",
)
@click.option("--force", is_flag=True, help="Write the model even if it is worse than before.")
def main(
    checkpoint: Path,
    out: Path,
    db: tuple[Path, ...],
    data: tuple[Path, ...],
    taxonomy: Path | None,
    wanted_precision: float | None,
    force: bool,
) -> None:
    """Teach a model new species, a trap's view of known ones, and what is no moth. Export afterwards."""
    if not (db or data):
        raise click.UsageError("Give --db, --data or both. Each may be repeated.")

    from pstn.calibration.teaching.teaching import check_out, teach, write

    check_out(checkpoint, out)
    taught = teach(checkpoint, db, data, taxonomy, wanted_precision)
    click.echo("\n".join(map(str, taught.comparisons)))
    if any(one.is_worse for one in taught.comparisons) and not force:
        raise PstnError(
            f"The taught model is worse, so {out} was not written. Look for wrong names among what you gave it, "
            "or pass --force."
        )
    write(taught.checkpoint, out)
    new = f", of which these are new: {', '.join(taught.new_classes)}" if taught.new_classes else ""
    click.echo(f"{out}: {len(taught.checkpoint.classes)} classes{new}")
    if taught.unreadable:
        raise PstnError(f"{out} is usable, but {len(taught.unreadable)} photos, named above, could not be read.")
