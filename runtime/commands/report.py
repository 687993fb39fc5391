"""pstn-report"""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command


@command
@click.argument("database", type=options.PATH)
@click.option(
    "--format",
    "form",
    type=click.Choice(["html", "csv", "crops", "camtrap-dp", "megadetector"]),
    help="One page to send, a row per visit, a training folder, a data package, or JSON.  [default: by --out's suffix]",
)
@click.option(
    "--out", type=options.PATH, required=True, help="The file to write; for crops and camtrap-dp, the folder."
)
@click.option(
    "--deployment",
    type=options.PATH,
    metavar="FILE.toml",
    help="Where the traps stood and who ran them, as in examples/deployment.toml. camtrap-dp needs it.",
)
@click.option("--skip-damaged", is_flag=True, help="Report what is sound of a damaged database, and say what is not.")
@click.option("--verified-only", is_flag=True, help="Only the visits that a person has named.")
def main(
    database: Path, form: str | None, out: Path, deployment: Path | None, skip_damaged: bool, verified_only: bool
) -> None:
    """Report on the DATABASE that pstn-infer --db wrote, or is still writing."""
    form = form or {".csv": "csv", ".json": "megadetector"}.get(out.suffix.lower(), "html")
    if form == "camtrap-dp" and deployment is None:
        raise click.UsageError(
            "camtrap-dp needs --deployment: a TOML file with id, latitude, longitude, project and contact, "
            "as in examples/deployment.toml."
        )

    from pstn.runtime.reports.writing import write_report

    write_report(database, form, out, deployment, skip_damaged=skip_damaged, verified_only=verified_only)
