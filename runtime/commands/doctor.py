"""pstn-doctor: examines a node, a recording or a season's traps, and prints the findings."""

from pathlib import Path

import click
import msgspec

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.doctor.finding import Finding, faults_among
from pstn.runtime.errors import PstnError


@command
@options.model
@click.option(
    "--db",
    type=options.PATH,
    help="Only say whether a run is recording into this database, or for a season's, which trap needs a visit.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for monitoring.")
def main(model: Path | None, db: Path | None, as_json: bool) -> None:
    """Examine this node, and give the remedy for each fault."""
    if db is None:
        _report_on_node(model, as_json=as_json)
        return
    if model:
        raise click.UsageError("--db asks only whether the node is recording. Leave out --model.")

    from pstn.runtime.store.season_store import is_season

    if is_season(db):
        _report_on_season(db, as_json=as_json)
    else:
        _report_on_recording(db, as_json=as_json)


def _report_on_node(model: Path | None, *, as_json: bool) -> None:
    from pstn.runtime.doctor.node import examine_node

    findings = []
    for finding in examine_node(model):  # Each is printed as it comes, since loading a library takes a while.
        findings.append(finding)
        if not as_json:
            click.echo(finding.as_line())
    if as_json:
        _print_json(findings)
    if faults := faults_among(findings):
        raise PstnError(f"Faults found: {len(faults)}. Each finding marked `fault` gives its remedy.")


def _report_on_recording(db: Path, *, as_json: bool) -> None:
    from pstn.runtime.doctor.recording import examine_recording

    status = examine_recording(db)
    if as_json:
        _print_json(status.findings, recording=status.cause is None, cause=status.cause, heartbeat=status.heartbeat)
    else:
        for finding in status.findings:
            click.echo(finding.as_line())
    if faults := faults_among(status.findings):
        raise PstnError(faults[0].text)


def _report_on_season(db: Path, *, as_json: bool) -> None:
    """Print the table of traps. Their troubles go to stderr, so that cron mails them if stdout is discarded."""
    from pstn.runtime.doctor.fleet import examine_fleet, fleet_faults, fleet_table

    states = examine_fleet(db)
    faults = fleet_faults(states)
    if as_json:
        _print_json(faults, traps=states)
    else:
        click.echo(fleet_table(states))
    if faults:
        traps_in_trouble = {fault.subject for fault in faults}
        lines = [f"Traps that need a visit: {len(traps_in_trouble)} of {len(states)}."]
        lines += [f"{fault.subject}: {fault.text}" for fault in faults]
        raise PstnError("\n".join(lines))


def _print_json(findings: list[Finding], **details: object) -> None:
    click.echo(msgspec.json.encode({"ok": not faults_among(findings), "findings": findings, **details}))
