"""Reads a database's traps, visits, detections and counts, as every report sees them.

Frames come from `report_frames.py`, checklists' names from `report_names.py`, and targets from `report_targets.py`.
"""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date
from functools import cache, cached_property, lru_cache
from pathlib import Path

from pstn.runtime.classification.kept_crops import KeptCrop
from pstn.runtime.detection.base import Box
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.known_taxa import ChecklistStatus
from pstn.runtime.names.ranks import Rank, Taxon
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.store import report_targets, rows
from pstn.runtime.store.audits import Precision, audited_precision
from pstn.runtime.store.database import open_for_report
from pstn.runtime.store.decisions import Name, decode_candidates
from pstn.runtime.store.deriving.visits import decode_model_name, read_crops
from pstn.runtime.store.exchanging import open_merged
from pstn.runtime.store.expectations import ModelExpectations, read_expectations
from pstn.runtime.store.frames import box_of
from pstn.runtime.store.models import Model, read_checklists, read_models, read_settings
from pstn.runtime.store.report_frames import FrameReader
from pstn.runtime.store.report_names import ReportNames
from pstn.runtime.store.report_rows import SettingsChange, StoredDetection, StoredFrame, StoredVisit, parse_time
from pstn.runtime.store.report_targets import TrapNight
from pstn.runtime.store.selection import Selection, Stated, options_of
from pstn.runtime.store.tallies import Counted, Tallies, count_night
from pstn.runtime.store.traps import OF_NIGHT, Night, Site, Trap, nights_of, parse_night, read_sites, read_traps
from pstn.runtime.store.vitals import Vitals, read_vitals

logger = logging.getLogger(__name__)

_BOX_STEPS = 10**6
"""A reported box is rounded to one of so many steps across its frame."""
_CACHED_VISITS = 4096
"""The visits that are kept in memory while frames are read with their detections."""
_EVERYTHING = Selection()

_NAME_COLUMNS = "visit, top, label, taxon, rank, confidence, is_moth, is_insect, v.model, person, by_model"
_NAMES_OF_NIGHT = f"SELECT {_NAME_COLUMNS} FROM night_visits AS v WHERE {OF_NIGHT} AND is_insect"
_SHORT_NAMES_OF_NIGHT = f"""SELECT visit, confidence, person, label, taxon, rank, is_moth FROM night_visits
WHERE {OF_NIGHT} AND is_insect"""
# A visit's first frame with `min`, and its last with `max`. SQLite takes `frame` from the row that has that value,
# which is faster than sorting. A visit's frames either all have a time, or none has.
_END_FRAME = """(SELECT frame FROM (
    SELECT frame, {0}(coalesce(seconds, turn)) FROM links CROSS JOIN night_frames USING (frame)
    WHERE visit = v.visit AND NOT links.is_twin
))"""
_VISITS = f"""
SELECT {_NAME_COLUMNS}, v.night, uid, traps.name AS trap, named_at, crop_angle, round(length_mm, 1) AS length_mm,
       arrival.time AS arrival, departure.time AS departure, arrival.time_source, kind, source, position,
       (SELECT count(DISTINCT frame) FROM links WHERE visit = v.visit AND NOT is_twin) AS frames,
       coalesce((SELECT worth FROM crops WHERE frame = best.key AND number = crop_number), 0) AS crop_worth
FROM night_visits AS v CROSS JOIN traps ON traps.id = v.trap
CROSS JOIN night_frames AS arrival ON arrival.frame = {_END_FRAME.format("min")}
CROSS JOIN night_frames AS departure ON departure.frame = {_END_FRAME.format("max")}
CROSS JOIN frame_facts AS best ON best.id = coalesce(crop_frame, arrival.frame)
WHERE {{condition}} ORDER BY visit
"""
_CROP_OF_VISIT = "SELECT key, crop_number FROM night_visits JOIN frame_facts ON id = crop_frame WHERE visit = ?"
_DETECTIONS = """SELECT visit, score, x, y, d.width, d.height FROM frame_facts JOIN links ON links.frame = id
JOIN detection_facts AS d ON d.frame = key AND d.number = links.number WHERE id = ? ORDER BY visit"""
_USED_MODELS = """SELECT model FROM readings
UNION SELECT model FROM settings WHERE key IN (SELECT settings FROM frame_facts)"""
_LATEST_MODEL = """SELECT model FROM placed_frames AS f JOIN settings ON settings.key = f.settings
WHERE trap = ? ORDER BY night DESC, seconds DESC LIMIT 1"""
_SETTINGS_CHANGES = """SELECT * FROM (
    SELECT name, time, lag(settings) OVER (PARTITION BY trap ORDER BY night, turn) AS before, settings
    FROM placed_frames JOIN traps ON traps.id = trap WHERE NOT is_twin
) WHERE before != settings"""


class ReportReader:
    """All that a report is made from. Frames, visits and crops are streamed, since a season has millions.

    Without `uses_checklists`, names are as they are stored, for comparing them with a model's classes.
    `checklist` is one that the database may lack, and goes before those that are stored.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        warnings: list[str],
        selection: Selection = _EVERYTHING,
        *,
        uses_checklists: bool = False,
        checklist: Checklist | None = None,
    ) -> None:
        self._db = db
        self.warnings = warnings
        """Why the report may be incomplete."""
        self.selection = selection
        self._models = read_models(db)
        self._frames = FrameReader(db)
        self._names = ReportNames(db, self._models, checklist, uses_stored=uses_checklists)
        self._headings: dict[Name, str] = {}
        """The heading of each name that has been counted."""
        self._heading_of_stored_name = cache(self._find_heading_of_stored_name)
        self._counted_visit = lru_cache(_CACHED_VISITS)(self._read_counted_visit)

    # Traps and models

    @cached_property
    def traps(self) -> dict[str, Trap]:
        return read_traps(self._db)

    @cached_property
    def sites(self) -> dict[str, dict[date | None, Site]]:
        """Where each trap stood, by its name and the night."""
        return {name: read_sites(self._db, trap.id) for name, trap in self.traps.items()}

    def vitals(self, trap: str) -> list[Vitals]:
        return read_vitals(self._db, self.traps[trap].id)

    @cached_property
    def models(self) -> list[Model]:
        """The models that have seen a frame or read a crop, the latest last."""
        used = set(rows.column_of(self._db, _USED_MODELS))
        distinct = {(model.digest, model.species): model for key, model in self._models.items() if key in used}
        return list(distinct.values())

    def latest_model(self, trap: str) -> Model:
        """Return the model that saw a trap's last frame."""
        return self._models[rows.value_of(self._db, _LATEST_MODEL, self.traps[trap].id)]

    def settings_changes(self) -> Iterator[SettingsChange]:
        settings = read_settings(self._db)
        if len(settings) < 2:
            return
        for row in self._db.execute(_SETTINGS_CHANGES):
            if changes := settings[row["settings"]].changes_from(settings[row["before"]]):
                yield SettingsChange(trap=row["name"], time=parse_time(row["time"]), changes=changes)

    # Names

    @cached_property
    def checklists(self) -> list[str]:
        """The text of each stored checklist, the latest last."""
        return read_checklists(self._db)

    @property
    def names(self) -> NameResolver:
        return self._names.authority

    @property
    def renamed(self) -> dict[str, str]:
        """The checklist's name for each stored name met so far that has another."""
        return self._names.renamed

    @property
    def renamed_classes(self) -> dict[str, str]:
        """The checklist's name for each class that has another, by label."""
        return self._names.renamed_classes

    def listing(self, trap: str, taxon: Taxon) -> ChecklistStatus:
        return self._names.listing(trap, taxon)

    def is_out_of_season(self, taxon: Taxon | None, trap: str, night: date | None) -> bool:
        return self._names.is_out_of_season(taxon, trap, night)

    def target_taxa(self) -> dict[TrapNight, frozenset[Taxon]]:
        return report_targets.target_taxa(self._db, self._models, self.names)

    def unnameable_taxa(self) -> dict[TrapNight, frozenset[str]]:
        return report_targets.unnameable_taxa(self._db, self._models, self.names, self.taxa)

    # Counts

    @cached_property
    def tallies(self) -> Tallies:
        """The counts of each night that has a visit."""
        tallies = {}
        for trap in sorted(self.traps.values(), key=lambda trap: trap.id):
            for night in sorted(nights_of(self._db, trap.id)):
                counted, left_out = self._names_to_count(night)
                if counted or left_out:
                    tallies[trap.name, parse_night(night.date)] = count_night(self._db, night, counted, left_out)
        return tallies

    @cached_property
    def ranks(self) -> dict[str, Rank | None]:
        """The rank of each heading in the tallies."""
        used: set[str] = set()
        for tally in self.tallies.values():
            used.update(tally.by_heading)
        return {heading: name.rank for name, heading in self._headings.items() if heading in used}

    @cached_property
    def taxa(self) -> dict[str, Taxon]:
        """The taxon of each heading in the tallies that names one."""
        used = self.ranks
        taxa = {}
        for name, heading in self._headings.items():
            if name.taxon and name.rank and heading in used:
                taxa[heading] = Taxon(name.taxon, name.rank)
        return taxa

    def most_at_once(self, visit: StoredVisit) -> int:
        """Return the most insects of a visit's name that one frame of its night showed."""
        return self.tallies[visit.trap, visit.night].by_heading[visit.heading].most_at_once

    @cached_property
    def dismissed(self) -> int:
        """The number of visits in which a person saw no insect."""
        return int(rows.value_of(self._db, "SELECT count(*) FROM night_visits WHERE NOT is_insect"))

    @cached_property
    def precision(self) -> dict[tuple[str, str], Precision]:
        """What the audits found, by trap and accepted species."""
        found: dict[tuple[str, str], Precision] = {}
        for (trap, species), precision in self._audited.items():
            key = (trap, self._names.accepted_species(species))
            found[key] = found[key].plus(precision) if key in found else precision
        return found

    @cached_property
    def outlook(self) -> ModelExpectations:
        """What the model expects of its names, with species named as in `precision`."""
        audited_species = {species for _, species in self._audited}
        return read_expectations(self._db, audited_species).renamed(self._names.accepted_species)

    # Frames, visits and crops

    def frames_by_time(self, last_nights: int | None = None) -> Iterator[StoredFrame]:
        """Yield frames by trap and night. Those without a time come first, and are in none of the `last_nights`."""
        if not last_nights:
            return self._frames.by_time()
        nights = []
        for trap in self.traps.values():
            dated = [night for night in nights_of(self._db, trap.id) if night.date]
            nights += dated[-last_nights:]
        return self._frames.by_time(nights)

    def files(self) -> Iterator[list[StoredFrame]]:
        return self._frames.by_file()

    def warn_of_shared_paths(self) -> None:
        self._frames.warn_of_shared_paths()

    def detections(self, frame: StoredFrame) -> list[StoredDetection]:
        """List a frame's detections whose visits count."""
        detections = []
        for row in self._db.execute(_DETECTIONS, [frame.id]):
            if visit := self._counted_visit(row["visit"]):
                detections.append(StoredDetection(visit=visit, box=_clipped(box_of(row)), score=row["score"]))
        return detections

    def visits(self, *, with_dismissed: bool = False) -> Iterator[StoredVisit]:
        """Yield the visits that count, in the order of their numbers."""
        return self._read_visits("1" if with_dismissed else "is_insect")

    def visit(self, number: int) -> StoredVisit:
        """Read a visit that the tallies have."""
        return next(self._read_visits("visit = ?", number))

    def crops(self, visit: StoredVisit) -> list[KeptCrop]:
        return read_crops(self._db, visit.id)

    def crop(self, visit: StoredVisit) -> bytes:
        """Return the JPEG of a visit's best crop, or b"". Its row is checked, even if its table was not."""
        best = self._db.execute(_CROP_OF_VISIT, [visit.id]).fetchone()
        if best is None:
            return b""
        try:
            crop = rows.first(self._db, "crops", "frame = ? AND number = ?", best["key"], best["crop_number"])
        except rows.DamagedError as error:
            raise rows.DamagedRowsError(error) from None
        if crop is None:
            raise rows.DamagedRowsError(f"the crop of visit {visit.id} is missing")
        return bytes(crop["jpeg"])

    @cached_property
    def _audited(self) -> dict[tuple[str, str], Precision]:
        return audited_precision(self._db)

    def _names_to_count(self, night: Night) -> tuple[dict[int, Counted], int]:
        """Return the names of a night's visits that count, and how many visits the selection leaves out."""
        if self.selection == _EVERYTHING:
            return self._all_names(night), 0
        counted = {}
        visits = self._db.execute(_NAMES_OF_NIGHT, night).fetchall()
        for row in visits:
            if name := self._stated_name(row):
                heading = self._heading(name, row["is_moth"])
                counted[row["visit"]] = Counted(heading=heading, confidence=name.confidence, person=row["person"])
        return counted, len(visits) - len(counted)

    def _all_names(self, night: Night) -> dict[int, Counted]:
        """Return the names of all a night's visits. Without a filter, a heading follows from the stored name alone."""
        cursor = self._db.execute(_SHORT_NAMES_OF_NIGHT, night)
        cursor.row_factory = None  # Tuples are faster, and this reads every visit of a season.
        counted = {}
        for visit, confidence, person, label, taxon, rank, is_moth in cursor:
            heading = self._heading_of_stored_name(label, taxon, rank, is_moth, person is not None)
            counted[visit] = Counted(heading=heading, confidence=confidence, person=person)
        return counted

    def _find_heading_of_stored_name(
        self, label: str | None, taxon: str | None, rank: Rank | None, is_moth: int | None, is_persons: bool
    ) -> str:
        stored = Stated(label=label, taxon=taxon, rank=rank, confidence=0.0)
        return self._heading(self._names.as_accepted(stored, is_persons=is_persons), is_moth)

    def _heading(self, stated: Stated, is_moth: int | None) -> str:
        """Return one string for all visits of a name, since a million copies would fill the memory."""
        name = Name(taxon=stated.taxon, rank=stated.rank, is_moth=rows.optional_bool(is_moth))
        return self._headings.setdefault(name, name.heading)

    def _stated_name(self, visit: rows.Row) -> Stated | None:
        """Return the name that the report states for a row of `night_visits`, or None if the visit is left out."""
        name = Stated(label=visit["label"], taxon=visit["taxon"], rank=visit["rank"], confidence=visit["confidence"])
        if visit["person"] is not None:
            certain = name._replace(taxon_probability=1.0 if name.taxon else None)
            return self._names.as_accepted(certain, is_persons=True)
        prediction = decode_model_name(visit["by_model"]).prediction
        options = options_of(prediction, self._names.lineages[visit["model"]])
        selected = self.selection.of_model(name, options)
        if selected is None:
            return None
        return self._names.as_accepted(selected, is_persons=False)

    def _read_counted_visit(self, number: int) -> StoredVisit | None:
        return next(self._read_visits("is_insect AND visit = ?", number), None)

    def _read_visits(self, condition: str, *parameters: object) -> Iterator[StoredVisit]:
        for row in self._db.execute(_visits_query(condition), parameters):
            if name := self._stated_name(row):
                yield self._stored_visit(row, name)

    def _stored_visit(self, row: rows.Row, name: Stated) -> StoredVisit:
        night = parse_night(row["night"])
        taxon = Taxon(name.taxon, name.rank) if name.taxon and name.rank else None
        return StoredVisit(
            id=row["visit"],
            top=decode_candidates(row["top"]),
            label=name.label,
            taxon=name.taxon,
            rank=name.rank,
            confidence=name.confidence,
            taxon_probability=name.taxon_probability,
            is_moth=self._names.is_moth(taxon, row["is_moth"]),
            night=night,
            first=parse_time(row["arrival"]),
            last=parse_time(row["departure"]),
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
            out_of_season=self._names.is_out_of_season(taxon, row["trap"], night),
        )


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
    if not with_crops:
        unread = (*unread, "crops")
    with ExitStack() as resources:
        if len(paths) == 1:
            db, warnings = resources.enter_context(open_for_report(paths[0], unread=unread, skip_damaged=skip_damaged))
            to_log = warnings + selection.warnings
        else:
            db, warnings = resources.enter_context(open_merged(paths, skip_damaged=skip_damaged))
            to_log = selection.warnings  # Merging has logged its own.
        for warning in to_log:
            logger.warning("%s", warning)
        all_warnings = warnings + selection.warnings
        yield ReportReader(db, all_warnings, selection, uses_checklists=uses_checklists, checklist=checklist)


@cache
def _visits_query(condition: str) -> str:
    return _VISITS.format(condition=condition)


def _clipped(box: Box) -> Box:
    """Round a box, and keep it within its frame and not empty."""
    x, width = _clipped_span(box.x, box.width)
    y, height = _clipped_span(box.y, box.height)
    return Box(x, y, width, height)


def _clipped_span(start: float, length: float) -> tuple[float, float]:
    low = round(start * _BOX_STEPS)
    low = min(max(low, 0), _BOX_STEPS - 1)
    high = round((start + length) * _BOX_STEPS)
    high = min(max(high, low + 1), _BOX_STEPS)
    return low / _BOX_STEPS, (high - low) / _BOX_STEPS
