"""pstn-report: declares its flags, and refuses those that do not suit the format."""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command

_FORMAT_BY_SUFFIX = {".csv": "csv", ".json": "megadetector", ".zip": "darwin-core"}
_PUBLISHED_FORMATS = ("camtrap-dp", "darwin-core")
_MIN_PROBABILITY_OF_PUBLISHED_SPECIES = 0.5


@command
@options.argument_or_flag("databases", "--db", several=True)
@click.option(
    "--format",
    "report_format",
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
    callback=options.reject_nan,
    metavar="P",
    help="State a model's name at the finest rank that is so likely right, and leave out the visits that have none.",
)
def main(
    databases: tuple[Path, ...],
    report_format: str | None,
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
    report_format = report_format or _FORMAT_BY_SUFFIX.get(out.suffix.lower(), "html")
    if report_format in _PUBLISHED_FORMATS and deployment is None:
        raise click.UsageError(
            f"{report_format} needs --deployment: a TOML file with id, latitude, longitude, project and contact, "
            "as in examples/deployment.toml."
        )
    if count and report_format != "matrix":
        raise click.UsageError("--count is for --format matrix. The other reports give both figures.")
    if with_unverified and report_format != "crops":
        raise click.UsageError("--with-unverified is for --format crops. The other reports have those visits already.")
    if with_unverified and verified_only:
        raise click.UsageError("--with-unverified and --verified-only contradict each other. Leave one out.")
    if report_format == "crops" and min_confidence is not None and not (with_unverified or verified_only):
        raise click.UsageError("--min-confidence chooses among a model's names. For crops, add --with-unverified.")

    from pstn.runtime.reports.writing import write_report
    from pstn.runtime.store.selection import Selection

    min_for_species = 0.0
    if report_format in _PUBLISHED_FORMATS and min_confidence is None:
        min_for_species = _MIN_PROBABILITY_OF_PUBLISHED_SPECIES
    selection = Selection(
        verified_only=verified_only, min_confidence=min_confidence or 0.0, least_for_species=min_for_species
    )
    write_report(
        databases,
        report_format,
        out,
        deployment_file=deployment,
        selection=selection,
        matrix_count=count or "visits",
        skip_damaged=skip_damaged,
        checklist_file=species,
        with_unverified=with_unverified,
    )
