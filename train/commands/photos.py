"""The command pstn-photos, which fetches training photos from a GBIF download."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.train.gbif.addresses import AllowedAddress


def _parse_addresses(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[AllowedAddress, ...]:
    try:
        return tuple(AllowedAddress.parse(text) for text in texts)
    except ValueError:
        raise click.BadParameter("give an address in numbers, such as 192.168.1.20 or 192.168.1.20:8080.") from None


@command
@click.argument("download", type=options.PATH, metavar="GBIF_DOWNLOAD.zip")
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="A new folder, or one to go on with.")
@click.option("--per-species", type=click.IntRange(1, 100_000), default=100, help="The most photos of a species.")
@click.option("--species", type=options.PATH, metavar="FILE", help="A checklist. Only its species are fetched.")
@click.option("--stated-adults-only", is_flag=True, help="Take no record without a life stage. Else they come last.")
@click.option("--longest-side", type=click.IntRange(64, 8192), default=800, help="Photos are reduced to these pixels.")
@click.option(
    "--pause",
    type=click.FloatRange(0, 600),
    callback=options.reject_nan,
    default=1.0,
    help="Seconds from one request to a server to the next.",
)
@click.option(
    "--allow-address",
    "allowed",
    multiple=True,
    callback=_parse_addresses,
    metavar="IP[:PORT]",
    help="A private address that links may lead to. May be repeated.",
)
def main(
    download: Path,
    out: Path,
    per_species: int,
    species: Path | None,
    stated_adults_only: bool,
    longest_side: int,
    pause: float,
    allowed: tuple[AllowedAddress, ...],
) -> None:
    """Fetch the photos of adults in a GBIF download (a Darwin Core Archive) into a folder for pstn-train.

    The same command continues after a stop.
    """
    for module in ("aiohttp", "cv2"):
        if find_spec(module) is None:
            install = shlex.join([sys.executable, "-m", "pip", "install", "pstn[photos]"])
            raise PstnError(f"{module} is not installed. Run: {install}")

    from pstn.runtime.names.checklist import Checklist
    from pstn.train.gbif.collecting import FetchSettings
    from pstn.train.gbif.importing import import_photos

    checklist = Checklist.read(species) if species else None
    settings = FetchSettings(per_species=per_species, longest_side=longest_side, pause=pause, allowed=allowed)
    result = import_photos(download, out, settings, checklist, stated_adults_only=stated_adults_only)
    if not result.photos:
        raise PstnError("No link gave a photo, for the causes above. Check the network, and run this again.")
    click.echo(f"{out}: {result.photos} photos of {result.species} species, {result.fetched} of them new")
    faults = []
    if result.unavailable:
        faults.append(f"{result.unavailable} links failed for now: run this again later to try them")
    if result.damaged_rows:
        faults.append(f"{result.damaged_rows} rows of {download} could not be read: download it again to have them")
    if faults:
        raise PstnError(f"{out} is usable, but {'; and '.join(faults)}.")
