"""pstn-doctor"""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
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
    import msgspec

    if db and model:
        raise click.UsageError("--db asks only whether the node is recording. Leave out --model.")
    if db:
        from pstn.runtime.doctor.recording import examine_recording
        from pstn.runtime.store.season_store import is_season

        if is_season(db):
            _examine_season(db, as_json=as_json)
            return
        findings, more = examine_recording(db)
    else:
        from pstn.runtime.doctor.node import examine

        findings, more = examine(model), {}
    seen = []
    for finding in findings:
        seen.append(finding)
        if not as_json:
            click.echo(f"{finding.status:<6}{finding.subject:<19}{finding.text}")
    faults = [finding for finding in seen if finding.status == "fault"]
    if as_json:
        click.echo(msgspec.json.encode({"ok": not faults, "findings": seen, **more}))
    if faults and db:
        raise PstnError(faults[0].text)
    if faults:
        raise PstnError(f"Faults found: {len(faults)}. Each finding marked `fault` gives its remedy.")


def _examine_season(db: Path, *, as_json: bool) -> None:
    """The troubles go to stderr, so that cron mails them when the table is thrown away."""
    import msgspec

    from pstn.runtime.doctor.fleet import as_table, examine_fleet, findings_of

    states = examine_fleet(db)
    faults = list(findings_of(states))
    if as_json:
        click.echo(msgspec.json.encode({"ok": not faults, "findings": faults, "traps": states}))
    else:
        click.echo(as_table(states))
    if faults:
        heading = f"Traps that need a visit: {len({fault.subject for fault in faults})} of {len(states)}."
        raise PstnError("\n".join([heading, *(f"{fault.subject}: {fault.text}" for fault in faults)]))
