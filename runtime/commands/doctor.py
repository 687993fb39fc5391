"""pstn-doctor"""

from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError


@command
@options.model
def main(model: Path | None) -> None:
    """Examine this node, and give the remedy for each fault."""
    from pstn.runtime.doctor.node import examine

    faults = 0
    for finding in examine(model):
        click.echo(f"{finding.status:<6}{finding.subject:<19}{finding.text}")
        faults += finding.status == "fault"
    if faults:
        raise PstnError(f"Faults found: {faults}. Each line above that starts with `fault` gives its remedy.")
