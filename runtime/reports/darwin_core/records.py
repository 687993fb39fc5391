"""A trap's night as an Event with its scope, and a visit as an Occurrence with its picture.

The terms are TDWG's (https://dwc.tdwg.org/terms/, https://eco.tdwg.org/terms/), and those of GBIF's Simple Multimedia.
"""

from __future__ import annotations

import json
import re
from datetime import date
from typing import NamedTuple

from pstn.runtime.reports.coordinates import degrees
from pstn.runtime.reports.deployment import Deployment
from pstn.runtime.reports.effort import Effort
from pstn.runtime.reports.scientific import ScientificName
from pstn.runtime.reports.times import timestamp
from pstn.runtime.sources import health
from pstn.runtime.store.report_reader import ReportReader
from pstn.runtime.store.report_rows import StoredVisit
from pstn.runtime.store.tallies import Tally

Row = dict[str, object]
_DWC = "http://rs.tdwg.org/dwc/terms/"
_ECO = "http://rs.tdwg.org/eco/terms/"
_DUBLIN_CORE = "http://purl.org/dc/terms/"


class Table(NamedTuple):
    row_type: str
    terms: dict[str, str]
    """Each column's URI. The first column is the event's id."""


def _terms(namespace: str, columns: str) -> dict[str, str]:
    return {column: namespace + column for column in columns.split()}


_EVENT = """eventID eventDate samplingProtocol sampleSizeValue sampleSizeUnit samplingEffort eventRemarks habitat
    locationID locality countryCode decimalLatitude decimalLongitude geodeticDatum coordinateUncertaintyInMeters
    dataGeneralizations dynamicProperties datasetName"""
_OCCURRENCE = """eventID occurrenceID basisOfRecord occurrenceStatus individualCount eventDate scientificName
    taxonRank taxonID kingdom family genus identifiedBy dateIdentified identificationVerificationStatus
    identificationRemarks dynamicProperties associatedMedia order"""
_MEDIUM = "type format identifier title license rightsHolder"
_INVENTORY = "targetTaxonomicScope isTaxonomicScopeFullyReported isAbsenceReported targetLifeStageScope"
TABLES = {
    "event": Table(f"{_DWC}Event", _terms(_DWC, _EVENT) | _terms(_DUBLIN_CORE, "license rightsHolder")),
    "occurrence": Table(f"{_DWC}Occurrence", _terms(_DWC, _OCCURRENCE)),
    "multimedia": Table(
        "http://rs.gbif.org/terms/1.0/Multimedia", _terms(_DWC, "eventID occurrenceID") | _terms(_DUBLIN_CORE, _MEDIUM)
    ),
    "humboldt": Table(f"{_ECO}Event", _terms(_DWC, "eventID") | _terms(_ECO, _INVENTORY)),
}
"""The core first."""


def event_id(trap: Deployment, night: date | None) -> str:
    return f"{trap.id}:{night}"


def license_url(name: str) -> str | None:
    """Of the three that GBIF accepts."""
    if name.upper() == "CC0-1.0":
        return "http://creativecommons.org/publicdomain/zero/1.0/legalcode"
    match = re.fullmatch(r"cc-(by|by-nc)-4\.0", name.lower())
    return match and f"http://creativecommons.org/licenses/{match[1]}/4.0/legalcode"


def event(trap: Deployment, effort: Effort, tally: Tally) -> Row:
    hours, faults = effort.watched_seconds / 3600, sorted(+effort.flagged)
    remarks = [f"The record has faults: {', '.join(faults).replace('_', ' ')}."] * bool(faults)
    remarks += ["The camera's clock is in doubt."] * (health.CLOCK in faults)
    remarks += [f"A filter left out {tally.left_out} visits, so a missing taxon is no absence."] * bool(tally.left_out)
    counts = {"visits": tally.total.visits, "mostAtOnce": tally.total.most_at_once, "leftOut": tally.left_out}
    interval = effort.measured_interval and round(effort.measured_interval, 2)
    return {
        "eventID": event_id(trap, effort.night),
        "eventDate": f"{timestamp(effort.first)}/{timestamp(effort.last)}",
        "samplingProtocol": "light trap with a time-lapse camera",
        "sampleSizeValue": f"{hours:.4f}",
        "sampleSizeUnit": "hour",
        "samplingEffort": f"{hours:.2f} trap-hours in {effort.sound_frames} frames",
        "eventRemarks": " ".join(remarks),
        "habitat": trap.habitat,
        "locationID": trap.id,
        "locality": trap.location,
        "countryCode": trap.country_code,
        "decimalLatitude": degrees(trap.latitude),
        "decimalLongitude": degrees(trap.longitude),
        "geodeticDatum": "EPSG:4326",
        "coordinateUncertaintyInMeters": trap.coordinate_uncertainty,
        "dataGeneralizations": trap.coarsen_degrees and f"Coordinates rounded to {trap.coarsen_degrees:g} degrees",
        "dynamicProperties": json.dumps(counts | {"secondsBetweenFrames": interval}),
        "datasetName": trap.project,
        "license": license_url(trap.data_license) or trap.data_license,
        "rightsHolder": trap.holder,
    }


def occurrence(
    reader: ReportReader, trap: Deployment, visit: StoredVisit, name: ScientificName, picture: str | None
) -> Row:
    facts: Row = {"mostAtOnce": reader.most_at_once(visit), "frames": visit.frames}
    facts |= {"lengthInMillimeters": visit.length_mm} if visit.length_mm else {}
    facts |= {"confidence": round(visit.confidence, 4)} if visit.species and not visit.by_person else {}
    if visit.taxon_probability is not None and not visit.by_person:
        facts["taxonProbability"] = round(visit.taxon_probability, 4)
    facts |= {"outOfSeason": True} if visit.out_of_season else {}
    how = "Named by a person from photographs" if visit.by_person else "Named by an image classifier"
    if not (visit.by_person or visit.top):
        how = "Found by a detector, and not named"
    return {
        "eventID": event_id(trap, visit.night),
        "occurrenceID": _occurrence_id(visit),
        "basisOfRecord": "MachineObservation",
        "occurrenceStatus": "present",
        "individualCount": 1,
        "eventDate": "/".join(dict.fromkeys(filter(None, map(timestamp, (visit.first, visit.last))))),
        "scientificName": name.name,
        "taxonRank": name.rank,
        "taxonID": name.url,
        "kingdom": "Animalia",
        "order": name.order,
        "family": name.family,
        "genus": name.genus,
        "identifiedBy": visit.named_by if visit.by_person else f"pstn, {visit.named_by}",
        "dateIdentified": visit.named_at,
        "identificationVerificationStatus": "verified" if visit.by_person else "unverified",
        "identificationRemarks": ". ".join(filter(None, (how, name.remark))),
        "dynamicProperties": json.dumps(facts),
        "associatedMedia": picture and _address(trap, picture),
    }


def medium(trap: Deployment, visit: StoredVisit, name: ScientificName, picture: str) -> Row:
    return {
        "eventID": event_id(trap, visit.night),
        # An extension's rows belong to the event. GBIF gives one to an occurrence by this further column.
        "occurrenceID": _occurrence_id(visit),
        "type": "StillImage",
        "format": "image/jpeg",
        "identifier": _address(trap, picture),
        "title": name.name,
        "license": license_url(trap.media_license) or trap.media_license,
        "rightsHolder": trap.holder,
    }


def inventory(trap: Deployment, night: date | None, scope: str, *, is_fully_reported: bool) -> Row:
    """Say which taxa an event looked for, and whether one of them that has no occurrence was not seen."""
    return {
        "eventID": event_id(trap, night),
        "targetTaxonomicScope": scope,
        "isTaxonomicScopeFullyReported": "true" if scope and is_fully_reported else "false",
        "isAbsenceReported": "false",
        "targetLifeStageScope": "adult",
    }


def _occurrence_id(visit: StoredVisit) -> str:
    return f"urn:uuid:{visit.uid}"


def _address(trap: Deployment, picture: str) -> str:
    """Give a picture's URL, or without `media_url` its path in the archive."""
    return f"{trap.media_url.rstrip('/')}/{picture}" if trap.media_url else picture
