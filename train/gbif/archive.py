"""Streams the tables of a GBIF download in Darwin Core Archive format.

python-dwca-reader would first unpack the whole archive, which may be tens of gigabytes.
"""

from __future__ import annotations

import csv
import io
import logging
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast
from xml.etree import ElementTree

from tqdm import tqdm

from pstn.runtime.errors import PstnError

logger = logging.getLogger(__name__)

_MAX_LINE_BYTES = 1 << 20
_MAX_DOCUMENT_BYTES = 16 << 20
_BUFFER_BYTES = 1 << 16
_MAX_WARNINGS = 5
_ASK_AGAIN = "On gbif.org, filter by the media type Image, and download in the format Darwin Core Archive (DWCA)."
_DOI = re.compile(r"10\.\d{4,9}/[\w./-]{1,80}")


@dataclass(frozen=True)
class ArchiveTable:
    """One data file, as meta.xml describes it."""

    file: str
    delimiter: str
    quote: str
    heading_lines: int
    index_by_term: dict[str, int]
    """The column of each term, by its short name. `id` is the occurrence that a row belongs to."""
    defaults: dict[str, str]
    """The value of each term where its cell is empty."""

    def cells(self, line: bytes | None) -> list[str]:
        """Split a line, where None stands for one that is too long. Raises ValueError or csv.Error with the cause."""
        if line is None:
            raise ValueError(f"it is over the limit of {_MAX_LINE_BYTES >> 20} MB")
        try:
            text = line.decode().removeprefix("\ufeff").rstrip("\r\n")
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8") from None
        if not self.quote:  # GBIF encloses no cell in quotes, so there a quote is plain text.
            return text.split(self.delimiter)
        return next(csv.reader([text], delimiter=self.delimiter, quotechar=self.quote, strict=True))


class Archive:
    """An open download. Its tables can be read any number of times, a row at a time."""

    def __init__(self, path: Path, zipped: zipfile.ZipFile) -> None:
        self.path = path
        self._zipped = zipped
        self._damaged_rows: Counter[str] = Counter()
        # An archive that was unpacked and packed again has its files in a folder.
        meta_files = [name for name in zipped.namelist() if name.rpartition("/")[2] == "meta.xml"]
        if not meta_files:
            raise PstnError(f"{path} has no meta.xml. A Simple download has no links to photos. {_ASK_AGAIN}")
        self._folder = min(meta_files, key=len).removesuffix("meta.xml")
        meta = self._read_xml("meta.xml")
        self._metadata_file = meta.get("metadata", "metadata.xml")
        self.occurrences = self._find_table(meta, "core", "Occurrence")
        self.multimedia = self._find_table(meta, "extension", "Multimedia")
        if "identifier" not in self.multimedia.index_by_term:
            raise PstnError(f"{path} has no column `identifier` for the links to its photos. {_ASK_AGAIN}")
        if self.occurrences.index_by_term.keys().isdisjoint({"species", "scientificName"}):
            raise PstnError(f"{path} has no column `species` or `scientificName`. {_ASK_AGAIN}")

    @property
    def damaged_rows(self) -> int:
        return self._damaged_rows.total()

    def rows(self, table: ArchiveTable, terms: Sequence[str], title: str) -> Iterator[dict[str, str]]:
        """Yield each row's `id` and terms. A term that the table lacks is empty. `title` is for the progress bar."""
        terms = ("id", *terms)
        defaults = {term: table.defaults.get(term, "") for term in terms}
        indexes = {term: table.index_by_term[term] for term in terms if term in table.index_by_term}
        for cells in self._undamaged_rows(table, title):
            row = dict(defaults)
            for term, index in indexes.items():
                if cell := cells[index].strip():
                    row[term] = cell
            yield row

    def doi(self) -> str:
        """Return the download's DOI as a link, or nothing if its metadata has none."""
        if not self._has(self._metadata_file):
            return ""
        metadata = self._read_xml(self._metadata_file)
        cited = [citation.get("identifier", "") for citation in metadata.findall(".//{*}gbif/{*}citation")]
        found = _DOI.search(" ".join([metadata.get("packageId", ""), *cited]))
        return f"https://doi.org/{found[0]}" if found else ""

    def credits(self) -> str:
        """Return the citations and licences of the data sets in the download, as GBIF wrote them."""
        files = [file for file in ("citations.txt", "rights.txt") if self._has(file)]
        return "\n\n".join(self._read_whole(file).decode(errors="replace").strip() for file in files)

    def _undamaged_rows(self, table: ArchiveTable, title: str) -> Iterator[list[str]]:
        """Yield the cells of each row below the headings. Damaged rows are counted, and the first few are named."""
        is_first_pass = table.file not in self._damaged_rows
        self._damaged_rows[table.file] = 0
        width = max(table.index_by_term.values()) + 1
        for number, line in enumerate(self._lines(table.file, title), 1):
            if line is not None and not line.strip():
                continue
            try:
                cells = table.cells(line)
                if number <= table.heading_lines:
                    width = max(width, len(cells))
                    continue
                if len(cells) != width:
                    raise ValueError(f"it has {len(cells)} cells, and should have {width}")
            except (ValueError, csv.Error) as error:
                self._damaged_rows[table.file] += 1
                if is_first_pass and self._damaged_rows[table.file] <= _MAX_WARNINGS:
                    logger.warning("%s, line %d is left out: %s.", table.file, number, error)
                continue
            yield cells

    def _has(self, file: str) -> bool:
        return self._folder + file in self._zipped.namelist()

    @contextmanager
    def _open(self, file: str) -> Iterator[IO[bytes]]:
        try:
            with self._zipped.open(self._folder + file) as opened:
                yield opened
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise PstnError(f"{file} in {self.path} cannot be unpacked ({error}). Download it again.") from None

    def _lines(self, file: str, title: str) -> Iterator[bytes | None]:
        """Yield a file's lines, and None for one that is over the limit."""
        size = self._zipped.getinfo(self._folder + file).file_size
        progress = tqdm(desc=title, total=size, unit="B", unit_scale=True, leave=False, disable=None)
        with self._open(file) as opened, progress:
            # ZipFile's own readline is slow, and may return more than it is asked for.
            buffered = io.BufferedReader(cast(io.RawIOBase, opened), _BUFFER_BYTES)
            is_too_long = False
            while line := buffered.readline(_MAX_LINE_BYTES):
                progress.update(len(line))
                if len(line) == _MAX_LINE_BYTES and not line.endswith(b"\n"):
                    is_too_long = True
                    continue
                yield None if is_too_long else line
                is_too_long = False
            if is_too_long:
                yield None

    def _read_whole(self, file: str) -> bytes:
        with self._open(file) as opened:
            content = opened.read(_MAX_DOCUMENT_BYTES + 1)
        if len(content) > _MAX_DOCUMENT_BYTES:
            raise PstnError(f"{file} in {self.path} is over the limit of {_MAX_DOCUMENT_BYTES >> 20} MB. {_ASK_AGAIN}")
        return content

    def _read_xml(self, file: str) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(self._read_whole(file))
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise PstnError(f"{file} in {self.path} is not XML ({error}). Download it again.") from None

    def _find_table(self, meta: ElementTree.Element, tag: str, row_type: str) -> ArchiveTable:
        """Find the table of one row type among the `core` or `extension` sections of meta.xml."""
        sections = [one for one in meta.findall(f"{{*}}{tag}") if one.get("rowType", "").endswith(f"/{row_type}")]
        if not sections:
            raise PstnError(f"{self.path} has no {row_type.lower()} table. {_ASK_AGAIN}")
        # A download may also hold the publishers' own tables of that type, under verbatim/.
        section = min(sections, key=lambda one: _location(one).startswith("verbatim"))
        try:
            table = _parse_section(section)
        except ValueError as error:
            raise PstnError(f"meta.xml in {self.path} cannot be used ({error}). {_ASK_AGAIN}") from None
        if not self._has(table.file):
            raise PstnError(f"{self.path} lacks its {table.file[:80]!r}. {_ASK_AGAIN}")
        return table


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Open a download's ZIP file, and check that it has the tables and columns that are needed."""
    if path.is_dir():
        raise PstnError(f"{path} is a folder. Pass the ZIP file from GBIF; if a browser unpacked it, pack it again.")
    try:
        zipped = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise PstnError(f"{path} is not a whole ZIP file. If it was cut short, fetch it again. {_ASK_AGAIN}") from None
    with zipped:
        yield Archive(path, zipped)


def _location(section: ElementTree.Element) -> str:
    return section.findtext("{*}files/{*}location", "").strip()


def _parse_section(section: ElementTree.Element) -> ArchiveTable:
    """Read one section of meta.xml. Raises ValueError with the cause."""
    index_by_term = {}
    defaults = {}
    for field in section.findall("{*}field"):
        term = field.get("term", "").rpartition("/")[2]
        if index := field.get("index"):
            index_by_term[term] = int(index)
        defaults[term] = field.get("default", "")
    for key in (*section.findall("{*}id"), *section.findall("{*}coreid")):
        index_by_term["id"] = int(key.get("index", ""))
    delimiter = section.get("fieldsTerminatedBy", ",").replace("\\t", "\t")
    quote = section.get("fieldsEnclosedBy", '"')
    if "id" not in index_by_term or min(index_by_term.values()) < 0:
        raise ValueError("it gives no column for the id, or one below 0")
    if len(delimiter) != 1 or len(quote) > 1:
        raise ValueError("its delimiter or quote is not one character")
    if section.get("encoding", "UTF-8").upper().replace("-", "") != "UTF8":
        raise ValueError("its tables are not UTF-8")
    return ArchiveTable(
        file=_location(section),
        delimiter=delimiter,
        quote=quote,
        heading_lines=int(section.get("ignoreHeaderLines", "0")),
        index_by_term=index_by_term,
        defaults=defaults,
    )
