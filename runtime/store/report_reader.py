"""Reads a database's traps, frames, visits and detections, as every report sees them."""

from __future__ import annotations

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cache, cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path, PurePath

import msgspec

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.classification.naming import Candidate
from pstn.runtime.detection.base import Box
from pstn.runtime.names.authority import Authority
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.known_taxa import Listing
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import RANKS, SPECIES_LEVEL, Rank, Taxon
from pstn.runtime.names.traits import Traits
from pstn.runtime.sources.health import is_unset_clock
from pstn.runtime.store import rows
from pstn.runtime.store.audits import Precision, audited_precision
from pstn.runtime.store.database import open_for_report
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.deriving.visits import decode_model_name, read_crops
from pstn.runtime.store.exchanging import open_merged
from pstn.runtime.store.models import Model, read_checklists, read_models, read_settings
from pstn.runtime.store.outlook import Outlook, read_outlook
from pstn.runtime.store.report_rows import SettingsChange, StoredDetection, StoredFrame, StoredVisit
from pstn.runtime.store.selection import Selection, Stated, options_of
from pstn.runtime.store.tallies import Counted, Tallies, count_night
from pstn.runtime.store.traps import OF_NIGHT, Night, Site, Trap, nights_of, read_sites, read_traps
from pstn.runtime.store.vitals import Vitals, read_vitals

logger = logging.getLogger(__name__)

_BOX_DIGITS = 6

# A file that was met half copied, and read by a later run, is no longer unreadable.
_FRAMES = """
WITH mended AS (
    SELECT failed.id FROM placed_frames AS later CROSS JOIN placed_frames AS failed USING (source, position, trap)
    WHERE later.error IS NULL AND failed.error NOT NULL AND later.kind != 'camera' AND later.id > failed.id
    AND (failed.seconds IS NULL OR failed.night = later.night)
)
SELECT {group}, f.id, traps.name AS trap, kind, source, position, frame_rate, time, turn, time_source, night,
       health, error, kept, coalesce(file_key, fingerprint, '') AS identity, content
FROM placed_frames AS f JOIN traps ON traps.id = f.trap WHERE NOT is_twin AND f.id NOT IN mended AND {condition}
ORDER BY {order}
"""
_FIRST_OF_ITS_FILE = "min(f.id) OVER (PARTITION BY f.trap, iif(kind = 'video', content, f.id), copy)"
_SHARED_PATHS = """SELECT source, count(DISTINCT trap) < count(*) FROM placed_frames
WHERE kind != 'camera' AND error IS NULL AND NOT is_twin GROUP BY source, position HAVING count(*) > 1"""
_NAME = "visit, top, label, taxon, rank, confidence, is_moth, is_insect, v.model, person, by_model"
_NAMES_OF_NIGHT = f"SELECT {_NAME} FROM night_visits AS v WHERE {OF_NIGHT} AND is_insect"
_SHORT_NAMES_OF_NIGHT = f"""SELECT visit, confidence, person, label, taxon, rank, is_moth FROM night_visits
WHERE {OF_NIGHT} AND is_insect"""
_CROP_AT = "SELECT key, crop_number FROM night_visits JOIN frame_facts ON id = crop_frame WHERE visit = ?"
_END = """(
    SELECT frame FROM links CROSS JOIN night_frames USING (frame) WHERE visit = v.visit AND NOT links.is_twin
    ORDER BY seconds {0}, turn {0} LIMIT 1
)"""
_VISITS = f"""
SELECT {_NAME}, v.night, uid, traps.name AS trap, named_at, crop_angle, round(length_mm, 1) AS length_mm,
       arrival.time AS arrival, departure.time AS departure, arrival.time_source, kind, source, position,
       (SELECT count(DISTINCT frame) FROM links WHERE visit = v.visit AND NOT is_twin) AS frames,
       coalesce((SELECT worth FROM crops WHERE frame = best.key AND number = crop_number), 0) AS crop_worth
FROM night_visits AS v CROSS JOIN traps ON traps.id = v.trap
CROSS JOIN night_frames AS arrival ON arrival.frame = {_END.format("ASC")}
CROSS JOIN night_frames AS departure ON departure.frame = {_END.format("DESC")}
CROSS JOIN frame_facts AS best ON best.id = coalesce(crop_frame, arrival.frame)
WHERE {{condition}} ORDER BY visit
"""
_DETECTIONS = """SELECT visit, score, x, y, d.width, d.height FROM frame_facts JOIN links ON links.frame = id
JOIN detection_facts AS d ON d.frame = key AND d.number = links.number WHERE id = ? ORDER BY visit"""
_MODELS_OF_NIGHTS = """SELECT DISTINCT name, night, model FROM night_visits JOIN traps ON id = trap
WHERE person IS NULL"""
_MODELS_OF_FRAMES = """SELECT DISTINCT name, night, model FROM placed_frames AS f JOIN traps ON traps.id = trap
JOIN settings ON settings.key = f.settings"""
_MODELS_OF_TRAPS = "SELECT DISTINCT name, model FROM night_visits JOIN traps ON id = trap"
_LATEST_MODEL = """SELECT model FROM placed_frames AS f JOIN settings ON settings.key = f.settings
WHERE trap = ? ORDER BY night DESC, seconds DESC LIMIT 1"""
_IS_OF_NIGHTS = "(f.trap, night) IN (SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?))"
_TOP = msgspec.json.Decoder(tuple[Candidate, ...])
_OPEN_VISITS = 4096
_EVERYTHING = Selection()


@dataclass(frozen=True)
class ReportReader:
    """All that a report is made from. Frames, visits and crops are streamed, since a season has millions."""

    _db: sqlite3.Connection
    warnings: list[str]
    """Why the report may be incomplete."""
    selection: Selection = _EVERYTHING
    uses_checklists: bool = False
    """False gives names as they are stored, for comparing them with a model's classes."""
    checklist: Checklist | None = None
    """One that the database may lack. It goes before those that are stored."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The stored names met so far that the checklist has another for."""
    _headings: dict[tuple[str | None, Rank | None, int | None], str] = field(default_factory=dict)

    @cached_property
    def traps(self) -> dict[str, Trap]:
        return read_traps(self._db)

    @cached_property
    def sites(self) -> dict[str, dict[date | None, Site]]:
        """By trap and night."""
        return {name: read_sites(self._db, trap.id) for name, trap in self.traps.items()}

    @cached_property
    def models(self) -> list[Model]:
        """Those that have seen a frame or read a crop, the latest last."""
        query = """SELECT model FROM readings UNION
                   SELECT model FROM settings WHERE key IN (SELECT settings FROM frame_facts)"""
        used = {key for [key] in self._db.execute(query)}
        distinct = {(model.digest, model.species): model for key, model in self._models.items() if key in used}
        return list(distinct.values())

    @cached_property
    def checklists(self) -> list[str]:
        return read_checklists(self._db)

    @cached_property
    def names(self) -> Authority:
        stored = self.checklists if self.uses_checklists else []
        return Authority(stored, list(self._lineages.values()), self.checklist)

    @cached_property
    def renamed_classes(self) -> dict[str, str]:
        """The checklist's name for each class that has another, by label."""
        renamed = {}
        for lineages in self._lineages.values():
            for label, lineage in lineages.items():
                if (name := self.names.accepted(self.names.stated(lineage.finest, label)).name) != lineage.finest.name:
                    renamed[label] = name
        return renamed

    @cached_property
    def precision(self) -> dict[tuple[str, str], Precision]:
        """By trap and species, from the audits."""
        found: dict[tuple[str, str], Precision] = {}
        for (trap, species), own in self._audited.items():
            key = trap, self.names.accepted(Taxon(species, "species")).name
            other = found.get(key, Precision(0, 0, 0))
            found[key] = Precision(own.dealt + other.dealt, own.checked + other.checked, own.right + other.right)
        return found

    @cached_property
    def outlook(self) -> Outlook:
        """Its species are named as those of `precision` are."""
        outlook = read_outlook(self._db, {species for _, species in self._audited})
        return outlook.renamed(lambda species: self.names.accepted(Taxon(species, "species")).name)

    @cached_property
    def _audited(self) -> dict[tuple[str, str], Precision]:
        return audited_precision(self._db)

    @cached_property
    def tallies(self) -> Tallies:
        tallies = {}
        for name, trap in sorted(self.traps.items(), key=lambda named: named[1].id):
            for night in sorted(nights_of(self._db, trap.id)):
                counted, left_out = self._counted(night)
                if counted or left_out:
                    tallies[name, _date(night.date)] = count_night(self._db, night, counted, left_out)
        return tallies

    @cached_property
    def ranks(self) -> dict[str, Rank | None]:
        """Of each heading in the tallies."""
        used = {heading for tally in self.tallies.values() for heading in tally.by_heading}
        return {heading: rank for (_, rank, _), heading in self._headings.items() if heading in used}

    @cached_property
    def taxa(self) -> dict[str, Taxon]:
        """Of each heading in the tallies that names one."""
        used = self.ranks
        named = {heading: Taxon(name, rank) for (name, rank, _), heading in self._headings.items() if name and rank}
        return {heading: taxon for heading, taxon in named.items() if heading in used}

    @cached_property
    def dismissed(self) -> int:
        """The visits in which a person saw no insect."""
        return int(rows.value_of(self._db, "SELECT count(*) FROM night_visits WHERE NOT is_insect"))

    def visits(self, *, with_dismissed: bool = False) -> Iterator[StoredVisit]:
        """Yield those that count, in the order of their numbers."""
        return self._visits("1" if with_dismissed else "is_insect")

    def visit(self, number: int) -> StoredVisit:
        """Read one that the tallies have."""
        return next(self._visits("visit = ?", number))

    def is_out_of_season(self, taxon: Taxon | None, trap: str, night: date | None) -> bool:
        if not (taxon and night) or is_unset_clock(night):
            return False
        return not self._traits(trap, taxon).flies_in(night.month)

    def most_at_once(self, visit: StoredVisit) -> int:
        """How many of its name one frame of its night showed at most."""
        return self.tallies[visit.trap, visit.night].by_heading[visit.heading].most_at_once

    def listing(self, trap: str, taxon: Taxon) -> Listing:
        """Say what the checklists have for a reported name at a trap."""
        return self.names.listing(taxon, self._foreign_lists.get(trap, frozenset()))

    def unnameable_taxa(self) -> dict[tuple[str, date | None], frozenset[str]]:
        """By trap and night, the reported species, aggregates and orders that a model which named a visit lacked."""
        reported = {heading: taxon for heading, taxon in self.taxa.items() if taxon.rank in (*SPECIES_LEVEL, "order")}
        lacking = {}
        for key, model in self._models.items():
            lineages = (self._corrected_lineages[key][label] for label in model.species or model.classes)
            own = {Taxon(name, rank) for lineage in lineages for rank in RANKS if (name := lineage.at(rank))}
            nameable = set(map(self.names.accepted, own))
            lacking[key] = frozenset(heading for heading, taxon in reported.items() if taxon not in nameable)
        found: dict[tuple[str, date | None], frozenset[str]] = {}
        for trap, night, key in self._db.execute(_MODELS_OF_NIGHTS) if any(lacking.values()) else ():
            place = trap, _date(night)
            found[place] = found[place] | lacking[key] if place in found else lacking[key]
        return found

    def target_taxa(self) -> dict[tuple[str, date | None], frozenset[Taxon]]:
        """By trap and night, the classes that were looked for, under their accepted names.

        They are those of every model that named a visit then, or else of every model that saw a frame.
        """
        targets = {key: self._targets_of(key) for key in self._models}
        found: dict[tuple[str, date | None], frozenset[Taxon]] = {}
        for query in (_MODELS_OF_FRAMES, _MODELS_OF_NIGHTS):
            shared: dict[tuple[str, date | None], frozenset[Taxon]] = {}
            for trap, night, key in self._db.execute(query):
                place = trap, _date(night)
                shared[place] = shared[place] & targets[key] if place in shared else targets[key]
            found |= shared
        return found

    def settings_changes(self) -> Iterator[SettingsChange]:
        settings = read_settings(self._db)
        query = """SELECT * FROM (
            SELECT name, time, lag(settings) OVER (PARTITION BY trap ORDER BY night, turn) AS before, settings
            FROM placed_frames JOIN traps ON traps.id = trap WHERE NOT is_twin
        ) WHERE before != settings"""
        for trap, time, before, after in self._db.execute(query):
            if changes := settings[after].changes_from(settings[before]):
                yield SettingsChange(trap, _time(time), changes)

    def vitals(self, trap: str) -> list[Vitals]:
        return read_vitals(self._db, self.traps[trap].id)

    def latest_model(self, trap: str) -> Model:
        """Give the one that saw a trap's last frame."""
        return self._models[rows.value_of(self._db, _LATEST_MODEL, self.traps[trap].id)]

    def frames_by_time(self, last_nights: int | None = None) -> Iterator[StoredFrame]:
        """By trap, then by night. Those without a time come first, and are in none of the `last_nights`."""
        condition, parameters = "1", []
        if last_nights:
            dates = {self.traps[trap].id: list(filter(None, own))[-last_nights:] for trap, own in self.sites.items()}
            nights = [(trap, night) for trap, own in dates.items() for night in own]
            condition, parameters = _IS_OF_NIGHTS, [rows.as_json(nights)]
        query = _FRAMES.format(group="NULL", condition=condition, order="traps.name, night, seconds, turn, f.id")
        return (_frame(row, row["source"]) for row in self._db.execute(query, parameters))

    def files(self) -> Iterator[list[StoredFrame]]:
        """The frames of each video together, and every other frame alone, in the order of reading."""
        found = self._db.execute(_FRAMES.format(group=_FIRST_OF_ITS_FILE, condition="1", order="1, f.id"))
        for _, group in groupby(found, itemgetter(0)):
            yield [_frame(row, self._path_of(row)) for row in group]

    def warn_of_shared_paths(self) -> None:
        """For a report that names files: cards that were read from one place have given several files one path."""
        if self._shared_paths:
            logger.warning(
                "%s is the path of several files. Each is reported below a folder of its own, named after its trap.",
                next(iter(self._shared_paths)),
            )

    def detections(self, frame: StoredFrame) -> list[StoredDetection]:
        found = self._db.execute(_DETECTIONS, [frame.id])
        return [StoredDetection(visit, _clipped(*box), score) for v, score, *box in found if (visit := self._visit(v))]

    def crops(self, visit: StoredVisit) -> list[KeptCrop]:
        return read_crops(self._db, visit.id)

    def crop(self, visit: StoredVisit) -> bytes:
        """Return the best one's JPEG. It is empty if there is none. It is checked, even if its table was not."""
        if (place := self._db.execute(_CROP_AT, [visit.id]).fetchone()) is None:
            return b""
        try:
            crop = rows.first(self._db, "crops", "frame = ? AND number = ?", *place)
        except rows.DamagedError as error:
            raise rows.DamagedRowsError(error) from None
        if crop is None:
            raise rows.DamagedRowsError(f"the crop of visit {visit.id} is missing")
        return bytes(crop["jpeg"])

    def _counted(self, night: Night) -> tuple[dict[int, Counted], int]:
        """Give the names of a night's visits that count, and how many the selection leaves out."""
        counted = {}
        if self.selection == _EVERYTHING:  # A visit's heading then follows from its name alone.
            for visit, confidence, person, label, taxon, rank, is_moth in self._db.execute(
                _SHORT_NAMES_OF_NIGHT, night
            ):
                heading = self._stored_heading(label, taxon, rank, is_moth, person is not None)
                counted[visit] = Counted(heading, confidence, person)
            return counted, 0
        visits = self._db.execute(_NAMES_OF_NIGHT, night).fetchall()
        for row in visits:
            if name := self._stated(row):
                heading = self._heading(name.taxon, name.rank, row["is_moth"])
                counted[row["visit"]] = Counted(heading, name.confidence, row["person"])
        return counted, len(visits) - len(counted)

    @cached_property
    def _stored_heading(self) -> Callable[..., str]:
        @cache
        def heading(
            label: str | None, taxon: str | None, rank: Rank | None, is_moth: int | None, is_persons: bool
        ) -> str:
            name = self._as_accepted(Stated(label, taxon, rank, confidence=0.0), is_persons=is_persons)
            return self._heading(name.taxon, name.rank, is_moth)

        return heading

    @cached_property
    def _traits(self) -> Callable[[str, Taxon], Traits]:
        return cache(lambda trap, taxon: self.listing(trap, taxon).traits)

    def _visits(self, condition: str, *parameters: object) -> Iterator[StoredVisit]:
        for row in self._db.execute(_VISITS.format(condition=condition), parameters):
            if (name := self._stated(row)) is None:
                continue
            night = _date(row["night"])
            first = _time(row["arrival"])
            taxon = Taxon(name.taxon, name.rank) if name.taxon and name.rank else None
            yield StoredVisit(
                id=row["visit"],
                top=_TOP.decode(row["top"]),
                **name._asdict(),
                is_moth=self._is_moth(taxon, row["is_moth"]),
                night=night,
                first=first,
                last=_time(row["departure"]),
                time_source=row["time_source"],
                frames=row["frames"],
                uid=row["uid"],
                trap=row["trap"],
                named_by=row["person"] or self._models[row["model"]].name,
                by_person=row["person"] is not None,
                crop_kind=row["kind"],
                crop_source=row["source"],
                crop_position=row["position"],
                crop_angle=row["crop_angle"],
                crop_worth=row["crop_worth"],
                length_mm=row["length_mm"],
                named_at=row["named_at"],
                is_insect=bool(row["is_insect"]),
                out_of_season=self.is_out_of_season(taxon, row["trap"], night),
            )

    @cached_property
    def _visit(self) -> Callable[[int], StoredVisit | None]:
        return lru_cache(_OPEN_VISITS)(lambda visit: next(self._visits("is_insect AND visit = ?", visit), None))

    def _stated(self, visit: rows.Row) -> Stated | None:
        name = Stated(visit["label"], visit["taxon"], visit["rank"], visit["confidence"])
        if visit["person"] is not None:
            return self._as_accepted(name._replace(taxon_probability=1.0 if name.taxon else None), is_persons=True)
        prediction = decode_model_name(visit["by_model"]).prediction
        selected = self.selection.of_model(name, options_of(prediction, self._lineages[visit["model"]]))
        return selected and self._as_accepted(selected, is_persons=False)

    def _as_accepted(self, name: Stated, *, is_persons: bool) -> Stated:
        """Give a name as the checklist has it. Its label stays a model's class, which a person's name may have too."""
        if not (name.taxon and name.rank and (self.uses_checklists or self.checklist)):
            return name
        stored = Taxon(name.taxon, name.rank)
        stated = stored if is_persons else self.names.stated(stored, name.label)
        accepted = self.names.accepted(stated)
        label = name.label
        if label and stated != stored:
            self.renamed[label] = accepted.name
        elif accepted.name != name.taxon:
            self.renamed[name.taxon] = accepted.name
        if accepted.rank not in SPECIES_LEVEL or stated != stored:
            label = None
        elif is_persons and accepted.rank == "species" and label in (None, name.taxon):
            label = self.names.class_of(accepted) or (label and accepted.name)
        return name._replace(label=label, taxon=accepted.name, rank=accepted.rank)

    def _is_moth(self, taxon: Taxon | None, stored: int | None) -> bool | None:
        """Give what was stored, unless the taxon is known to be of another order."""
        lineage = self.names.lineage(taxon) if taxon else None
        if lineage and lineage.is_moth is False:
            return False
        return None if stored is None else bool(stored)

    def _targets_of(self, key: int) -> frozenset[Taxon]:
        model = self._models[key]
        if model.calibration and model.calibration.is_missing:  # It states no name at a trap.
            return frozenset()
        allowed = (self._corrected_lineages[key][label].finest for label in model.species or model.classes)
        return frozenset(map(self.names.accepted, allowed))

    def _heading(self, taxon: str | None, rank: Rank | None, is_moth: int | None) -> str:
        """One string for all visits of a name, since a million copies would fill the memory."""
        if (key := (taxon, rank, is_moth)) not in self._headings:
            self._headings[key] = Name(None, taxon, rank, None if is_moth is None else bool(is_moth)).heading
        return self._headings[key]

    def _path_of(self, frame: rows.Row) -> str:
        """Put a file whose path others have too below its trap's name, and if need be below a part of its digest."""
        source: str = frame["source"]
        if source not in self._shared_paths:
            return source
        folders = [frame["trap"], frame["content"][1:9]] if self._shared_paths[source] else [frame["trap"]]
        return "/".join([*folders, PurePath(source).as_posix().lstrip("/")])

    @cached_property
    def _shared_paths(self) -> dict[str, bool]:
        """The paths that several files have, each with whether one trap has two of those."""
        return {source: bool(within_a_trap) for source, within_a_trap in self._db.execute(_SHARED_PATHS)}

    @cached_property
    def _foreign_lists(self) -> dict[str, frozenset[str]]:
        """By trap, the species lists that only other traps ran with, and that may so be of another region."""
        of_models = frozenset(model.species_list for model in self._models.values() if model.species_list)
        if self.checklist:
            of_models -= {self.checklist.text}
        if len(of_models) < 2:
            return {}
        own = defaultdict(set)
        for trap, model in self._db.execute(_MODELS_OF_TRAPS):
            if text := self._models[model].species_list:
                own[trap].add(text)
        return {trap: of_models - texts for trap, texts in own.items()}

    @cached_property
    def _models(self) -> dict[int, Model]:
        return read_models(self._db)

    @cached_property
    def _lineages(self) -> dict[int, dict[str, Lineage]]:
        return {key: model.lineages for key, model in self._models.items()}

    @cached_property
    def _corrected_lineages(self) -> dict[int, dict[str, Lineage]]:
        return {key: self.names.corrected(lineages) for key, lineages in self._lineages.items()}


@contextmanager
def open_reader(
    *paths: Path,
    skip_damaged: bool = False,
    selection: Selection = _EVERYTHING,
    with_crops: bool = True,
    unread: Collection[str] = (),
    uses_checklists: bool = False,
    checklist: Checklist | None = None,
) -> Iterator[ReportReader]:
    """Open one database, or several as one.

    Without crops, those are not checked, and must not be reported. Nor are the other `unread` tables.
    """
    with ExitStack() as resources:
        if len(paths) == 1:
            unread = unread if with_crops else (*unread, "crops")
            db, warnings = resources.enter_context(open_for_report(paths[0], unread=unread, skip_damaged=skip_damaged))
            untold = [*warnings, *selection.warnings]
        else:
            db, warnings = resources.enter_context(open_merged(paths, skip_damaged=skip_damaged))
            untold = selection.warnings
        for warning in untold:
            logger.warning("%s", warning)
        yield ReportReader(db, [*warnings, *selection.warnings], selection, uses_checklists, checklist)


def _frame(row: rows.Row, path: str) -> StoredFrame:
    time = _time(row["time"])
    if row["kind"] == "camera":
        path = row["kept"] or f"camera/{time:%Y%m%dT%H%M%S}-{row['id']}.jpg"
    return StoredFrame(
        id=row["id"],
        trap=row["trap"],
        kind=row["kind"],
        source=row["source"],
        position=row["position"],
        frame_rate=row["frame_rate"],
        time=time,
        turn=row["turn"],
        time_source=row["time_source"],
        night=_date(row["night"]),
        health=tuple(row["health"].split()),
        error=row["error"],
        kept=row["kept"],
        content=row["identity"],
        file=path,
    )


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _date(text: str | None) -> date | None:
    return date.fromisoformat(text) if text else None


def _clipped(x: float, y: float, width: float, height: float) -> Box:
    """Rounded, within the frame, and never empty."""
    whole = 10**_BOX_DIGITS

    def span(start: float, length: float) -> tuple[float, float]:
        low = min(max(round(start * whole), 0), whole - 1)
        high = min(max(round((start + length) * whole), low + 1), whole)
        return low / whole, (high - low) / whole

    (x, width), (y, height) = span(x, width), span(y, height)
    return Box(x, y, width, height)
