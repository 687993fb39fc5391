"""pstn-report"""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command

_BY_SUFFIX = {".csv": "csv", ".json": "megadetector", ".zip": "darwin-core"}
_PUBLISHED = ("camtrap-dp", "darwin-core")
_LEAST_FOR_A_PUBLISHED_SPECIES = 0.5


@command
@options.argument_or_flag("databases", "--db", several=True)
@click.option(
    "--format",
    "form",
    type=click.Choice(["html", "csv", "matrix", "species", "crops", "camtrap-dp", "darwin-core", "megadetector"]),
    help="csv has a row per visit, matrix one per trap and night, and species one per trap and species.  "
    "[default: by --out's suffix]",
)
@click.option(
    "--out", type=options.PATH, required=True, help="The file to write; for crops and camtrap-dp, the folder."
)
@click.option(
    "--deployment",
    type=options.PATH,
    metavar="FILE.toml",
    help="Where the traps stood, how coarsely to say so, and who ran them, as in examples/deployment.toml.",
)
@click.option(
    "--species",
    type=options.PATH,
    metavar="FILE",
    help="A checklist for names, families and flight months. It goes before any that the database has.",
)
@click.option(
    "--count", type=click.Choice(["visits", "most-at-once"]), help="What the matrix's cells hold.  [default: visits]"
)
@click.option("--skip-damaged", is_flag=True, help="Report what is sound of a damaged database, and say what is not.")
@click.option("--verified-only", is_flag=True, help="Only the visits that a person has named.")
@click.option("--with-unverified", is_flag=True, help="For crops: also those that only the model has named.")
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    callback=options.number,
    metavar="P",
    help="State a model's name at the finest rank that is so likely right, and leave out the visits that have none.",
)
def main(
    databases: tuple[Path, ...],
    form: str | None,
    out: Path,
    deployment: Path | None,
    species: Path | None,
    count: str | None,
    skip_damaged: bool,
    verified_only: bool,
    with_unverified: bool,
    min_confidence: float | None,
) -> None:
    """Report on the databases that pstn-infer or pstn-season wrote, or is still writing."""
    form = form or _BY_SUFFIX.get(out.suffix.lower(), "html")
    if form in _PUBLISHED and deployment is None:
        raise click.UsageError(
            f"{form} needs --deployment: a TOML file with id, latitude, longitude, project and contact, "
            "as in examples/deployment.toml."
        )
    if count and form != "matrix":
        raise click.UsageError("--count is for --format matrix. The other reports give both figures.")
    if with_unverified and form != "crops":
        raise click.UsageError("--with-unverified is for --format crops. The other reports have those visits already.")
    if with_unverified and verified_only:
        raise click.UsageError("--with-unverified and --verified-only contradict each other. Leave one out.")
    if form == "crops" and min_confidence is not None and not (with_unverified or verified_only):
        raise click.UsageError("--min-confidence chooses among a model's names. For crops, add --with-unverified.")

    from pstn.runtime.reports.writing import write_report
    from pstn.runtime.store.selection import Selection

    least = _LEAST_FOR_A_PUBLISHED_SPECIES if form in _PUBLISHED and min_confidence is None else 0.0
    write_report(
        databases,
        form,
        out,
        deployment,
        Selection(verified_only, min_confidence or 0.0, least),
        (count or "visits").replace("-", "_"),
        skip_damaged=skip_damaged,
        checklist_file=species,
        with_unverified=with_unverified,
    )
