"""Writes the training folder. Its tables are also the record from which a stopped run resumes."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import is_clutter
from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.io.text import read_text
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.output.tables import csv_text
from pstn.train.data.photo_table import PHOTO_TABLE, TAXONOMY_TABLE, read_rows
from pstn.train.gbif.candidates import Candidate, tidy_text
from pstn.train.gbif.taxa import Species

SKIPPED_TABLE = "skipped.csv"
CITATION = "citation.txt"
_PHOTO_COLUMNS = (
    "file",
    "species",
    "observer",
    "date",
    "life_stage",
    "licence",
    "creator",
    "rights_holder",
    "publisher",
    "page",
    "url",
    "occurrence",
    "download",
    "sha256",
)
_SKIPPED_COLUMNS = ("species", "url", "cause")
_TAXONOMY_COLUMNS = ("species", "genus", "family", "order", "gbif_key", "synonyms")


class PhotoFolder:
    """A folder per species, and the tables beside them. The caller holds its lock."""

    def __init__(self, root: Path, doi: str) -> None:
        self.root = root
        self._doi = doi
        self._settled_urls: set[str] = set()
        self._digests: set[str] = set()
        self.counts: Counter[str] = Counter()
        """The photos of each species. One that the user deleted does not count, and is not fetched again."""
        self.without_licence = 0
        self.without_stage = 0
        for row in _resumed_rows(root / PHOTO_TABLE, _PHOTO_COLUMNS):
            self._count(row)
        self._settled_urls.update(row["url"] for row in _resumed_rows(root / SKIPPED_TABLE, _SKIPPED_COLUMNS))

    def is_settled(self, candidate: Candidate) -> bool:
        """Say whether a link has been fetched, or found dead."""
        return candidate.url in self._settled_urls

    def recover(self, candidate: Candidate) -> bool:
        """List a photo that a killed run saved and did not list. Return whether there was one."""
        path = self.root / _relative_path(candidate)
        if not path.is_file():
            return False
        self._add_row(candidate, path.read_bytes())
        return True

    def has_copy(self, jpeg: bytes) -> bool:
        """Say whether the very same photo was fetched from another link."""
        return hashlib.sha256(jpeg).hexdigest() in self._digests

    def add(self, candidate: Candidate, jpeg: bytes) -> None:
        with replacing_file(self.root / _relative_path(candidate)) as draft:
            draft.write_bytes(jpeg)
        self._add_row(candidate, jpeg)

    def skip(self, candidate: Candidate, cause: str) -> None:
        """Record a dead link, so that no later run asks for it."""
        _append(self.root / SKIPPED_TABLE, [candidate.occurrence.species, candidate.url, cause])
        self._settled_urls.add(candidate.url)

    def add_citation(self, text: str) -> None:
        """Add a download's citation to those of the earlier ones."""
        path = self.root / CITATION
        earlier = read_text(path) if path.exists() else ""
        text = "".join(f"{line}\n" for line in text.splitlines())
        if text not in earlier:
            with replacing_file(path) as draft:
                draft.write_text(f"{earlier}{text}\n", encoding="utf-8")

    def add_taxonomy(self, species: Iterable[Species]) -> None:
        """Add the species that the table lacks. Its own rows stay, since the user may have corrected them."""
        path = self.root / TAXONOMY_TABLE
        entries = Checklist.read(path).entries if path.exists() else []
        known = {entry.name: Species(entry.lineage, set(entry.synonyms)) for entry in entries}
        joined = {one.name: one for one in species} | known
        if len(joined) > len(known):
            _write_table(path, _TAXONOMY_COLUMNS, (_taxonomy_row(joined[name]) for name in sorted(joined)))

    def _add_row(self, candidate: Candidate, jpeg: bytes) -> None:
        occurrence = candidate.occurrence
        row = {
            "file": _relative_path(candidate),
            "species": occurrence.species,
            "observer": occurrence.observer or candidate.creator,
            "date": occurrence.date,
            "life_stage": "adult" if occurrence.is_stated_adult else "",
            "licence": candidate.licence,
            "creator": candidate.creator,
            "rights_holder": candidate.rights_holder,
            "publisher": candidate.publisher,
            "page": candidate.page,
            "url": candidate.url,
            "occurrence": f"https://www.gbif.org/occurrence/{tidy_text(occurrence.id)}",
            "download": self._doi,
            "sha256": hashlib.sha256(jpeg).hexdigest(),
        }
        _append(self.root / PHOTO_TABLE, [row[column] for column in _PHOTO_COLUMNS])
        self._count(row)

    def _count(self, row: dict[str, str]) -> None:
        self._settled_urls.add(row["url"])
        self._digests.add(row["sha256"])
        if (self.root / row["file"]).is_file():
            self.counts[row["species"]] += 1
            if not row["licence"]:
                self.without_licence += 1
            if not row["life_stage"]:
                self.without_stage += 1


def refuse_other_folder(root: Path) -> None:
    """Refuse to add to a folder that pstn-photos did not make."""
    if not (root / PHOTO_TABLE).exists() and any(not is_clutter(path.name) for path in root.glob("*")):
        raise PstnError(f"{root} holds other files. Choose a new --out; pstn-train takes --data several times.")


@contextmanager
def open_folder(root: Path, doi: str) -> Iterator[PhotoFolder]:
    """Make or resume a training folder, and lock it against other runs. `doi` is that of the download."""
    root.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(root / ".lock").acquire(timeout=0)
    except Timeout:
        raise PstnError(f"Another pstn-photos is writing to {root}. Wait for it, or choose another --out.") from None
    with lock:
        yield PhotoFolder(root, doi)


def _relative_path(candidate: Candidate) -> str:
    """Name a photo by its occurrence's digits and a digest of its link, so that no stranger's text is in a path."""
    number = re.sub("[^0-9]", "", candidate.occurrence.id)[:20]
    digest = hashlib.sha256(candidate.url.encode()).hexdigest()[:12]
    return f"{candidate.occurrence.species}/{number or 0}-{digest}.jpg"


def _taxonomy_row(species: Species) -> list[object]:
    lineage = species.lineage
    synonyms = "; ".join(sorted(species.synonyms))
    return [species.name, lineage.genus, lineage.family, lineage.order, lineage.gbif_key, synonyms]


def _resumed_rows(path: Path, columns: Sequence[str]) -> Iterator[dict[str, str]]:
    """Read a table, and make it ready for more rows: begin it, or mend what a kill or a spreadsheet did to it."""
    if not path.exists():
        _write_table(path, columns, [])
    rows = read_rows(path, set(columns))
    if rows is None:
        raise PstnError(f"{path} lacks one of the columns {', '.join(columns)}. Restore it, or choose a new --out.")
    with replacing_file(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        first_row = next(rows, None)
        if first_row is None:
            file.write(csv_text([columns]))
            return
        added_by_user = [heading for heading in first_row if heading and heading not in columns]
        headings = [*columns, *added_by_user]
        file.write(csv_text([headings]))
        for row in chain([first_row], rows):
            was_cut_short = not row[columns[-1]]
            if not was_cut_short:
                file.write(csv_text([[row[heading] for heading in headings]]))
                yield row


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with replacing_file(path) as draft:
        draft.write_bytes(csv_text([columns, *rows]).encode("utf-8-sig"))


def _append(path: Path, cells: list[str]) -> None:
    with path.open("ab") as file:
        file.write(csv_text([cells]).encode())
