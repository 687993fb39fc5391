"""pstn-teach"""

from pathlib import Path

import click

from pstn.calibration.commands.calibrate import wanted_precision_option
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
@click.option("--insist", multiple=True, metavar="NAME", help="Learn this name from --db, though no checklist has it.")
@wanted_precision_option("as calibrated")
@click.option("--force", is_flag=True, help="Write the model even if it fails a check.")
def main(
    checkpoint: Path,
    out: Path,
    db: tuple[Path, ...],
    data: tuple[Path, ...],
    taxonomy: Path | None,
    insist: tuple[str, ...],
    wanted_precision: float | None,
    force: bool,
) -> None:
    """Teach a model new species, a trap's view of known ones, and what is no moth. Export afterwards."""
    if not (db or data):
        raise click.UsageError("Give --db, --data or both. Each may be repeated.")
    if insist and not db:
        raise click.UsageError("--insist is for the names in a --db. A folder's name is always learned.")

    from pstn.calibration.teaching.teaching import check_out_path, teach, write

    check_out_path(checkpoint, out)
    taught = teach(checkpoint, db, data, taxonomy, wanted_precision, insist)
    for check in taught.checks:
        click.echo(check)
    outcome = taught.support.describe("teach again with") if taught.support else None
    refusals = []
    failed = [f'"{check.what}"' for check in taught.checks if check.has_failed]
    if failed:
        refusals.append(
            f"The taught model is worse in {' and in '.join(failed)}, so {out} was not written. "
            "Look for wrong names among what you gave it, or pass --force."
        )
    if taught.loses_its_names:
        refusals.append(f"The check of the calibration failed, so {out} was not written. The taught model {outcome}")
    if refusals and not force:
        raise PstnError("\n".join(refusals))
    write(taught.checkpoint, out)
    new = f", of which these are new: {', '.join(taught.new_classes)}" if taught.new_classes else ""
    click.echo(f"{out}: {len(taught.checkpoint.classes)} classes{new}")
    if outcome:
        click.echo(f"{out} {outcome}")
    if taught.unreadable:
        raise PstnError(f"{out} is usable, but {len(taught.unreadable)} photos, named above, could not be read.")
