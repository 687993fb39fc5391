"""Makes the archive's rows. A trap's night is an Event with its scope, and a visit an Occurrence with its picture.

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
    """One CSV file of the archive, as meta.xml describes it."""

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
_MULTIMEDIA = "type format identifier title license rightsHolder"
_HUMBOLDT = "targetTaxonomicScope isTaxonomicScopeFullyReported isAbsenceReported targetLifeStageScope"
TABLES = {
    "event": Table(f"{_DWC}Event", _terms(_DWC, _EVENT) | _terms(_DUBLIN_CORE, "license rightsHolder")),
    "occurrence": Table(f"{_DWC}Occurrence", _terms(_DWC, _OCCURRENCE)),
    "multimedia": Table(
        "http://rs.gbif.org/terms/1.0/Multimedia",
        _terms(_DWC, "eventID occurrenceID") | _terms(_DUBLIN_CORE, _MULTIMEDIA),
    ),
    "humboldt": Table(f"{_ECO}Event", _terms(_DWC, "eventID") | _terms(_ECO, _HUMBOLDT)),
}
"""By file name. The first is the archive's core, and the others are its extensions."""


def _event_id(deployment: Deployment, night: date | None) -> str:
    return f"{deployment.id}:{night}"


def license_url(name: str) -> str | None:
    """Return the URL of a licence, if it is one of the three that GBIF accepts."""
    if name.upper() == "CC0-1.0":
        return "http://creativecommons.org/publicdomain/zero/1.0/legalcode"
    if match := re.fullmatch(r"cc-(?P<terms>by|by-nc)-4\.0", name.lower()):
        return f"http://creativecommons.org/licenses/{match['terms']}/4.0/legalcode"
    return None


def event_row(deployment: Deployment, effort: Effort, tally: Tally) -> Row:
    hours = effort.watched_hours
    properties = {
        "visits": tally.total.visits,
        "mostAtOnce": tally.total.most_at_once,
        "leftOut": tally.left_out,
        "secondsBetweenFrames": None if effort.measured_interval is None else round(effort.measured_interval, 2),
    }
    generalizations = None
    if deployment.coarsen_degrees:
        generalizations = f"Coordinates rounded to {deployment.coarsen_degrees:g} degrees"
    return {
        "eventID": _event_id(deployment, effort.night),
        "eventDate": f"{timestamp(effort.first)}/{timestamp(effort.last)}",
        "samplingProtocol": "light trap with a time-lapse camera",
        "sampleSizeValue": f"{hours:.4f}",
        "sampleSizeUnit": "hour",
        "samplingEffort": f"{hours:.2f} trap-hours in {effort.sound_frames} frames",
        "eventRemarks": _event_remarks(effort, tally),
        "habitat": deployment.habitat,
        "locationID": deployment.id,
        "locality": deployment.location,
        "countryCode": deployment.country_code,
        "decimalLatitude": degrees(deployment.latitude),
        "decimalLongitude": degrees(deployment.longitude),
        "geodeticDatum": "EPSG:4326",
        "coordinateUncertaintyInMeters": deployment.coordinate_uncertainty,
        "dataGeneralizations": generalizations,
        "dynamicProperties": json.dumps(properties),
        "datasetName": deployment.project,
        "license": license_url(deployment.data_license) or deployment.data_license,
        "rightsHolder": deployment.holder,
    }


def occurrence_row(
    reader: ReportReader, deployment: Deployment, visit: StoredVisit, name: ScientificName, picture: str | None
) -> Row:
    """Describe a visit. `picture` is the path of its crop in the archive, if it has one."""
    return {
        "eventID": _event_id(deployment, visit.night),
        "occurrenceID": _occurrence_id(visit),
        "basisOfRecord": "MachineObservation",
        "occurrenceStatus": "present",
        "individualCount": 1,
        "eventDate": _time_or_interval(visit),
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
        "identificationRemarks": _identification_remarks(visit, name),
        "dynamicProperties": json.dumps(_occurrence_properties(reader, visit)),
        "associatedMedia": _picture_url(deployment, picture) if picture else None,
    }


def multimedia_row(deployment: Deployment, visit: StoredVisit, name: ScientificName, picture: str) -> Row:
    return {
        "eventID": _event_id(deployment, visit.night),
        # An extension's rows belong to the event. GBIF gives one to an occurrence by this further column.
        "occurrenceID": _occurrence_id(visit),
        "type": "StillImage",
        "format": "image/jpeg",
        "identifier": _picture_url(deployment, picture),
        "title": name.name,
        "license": license_url(deployment.media_license) or deployment.media_license,
        "rightsHolder": deployment.holder,
    }


def humboldt_row(deployment: Deployment, night: date | None, scope: str, *, is_fully_reported: bool) -> Row:
    """Say which taxa an event looked for, and whether one of them that has no occurrence was not seen."""
    return {
        "eventID": _event_id(deployment, night),
        "targetTaxonomicScope": scope,
        "isTaxonomicScopeFullyReported": "true" if scope and is_fully_reported else "false",
        "isAbsenceReported": "false",
        "targetLifeStageScope": "adult",
    }


def _event_remarks(effort: Effort, tally: Tally) -> str:
    remarks = []
    faults = sorted(fault for fault, count in effort.flagged.items() if count)
    if faults:
        remarks.append(f"The record has faults: {', '.join(faults).replace('_', ' ')}.")
    if health.CLOCK in faults:
        remarks.append("The camera's clock is in doubt.")
    if tally.left_out:
        remarks.append(f"A filter left out {tally.left_out} visits, so a missing taxon is no absence.")
    return " ".join(remarks)


def _time_or_interval(visit: StoredVisit) -> str | None:
    first = timestamp(visit.first)
    last = timestamp(visit.last)
    return first if first == last else f"{first}/{last}"


def _identification_remarks(visit: StoredVisit, name: ScientificName) -> str:
    if visit.by_person:
        method = "Named by a person from photographs"
    elif visit.top:
        method = "Named by an image classifier"
    else:
        method = "Found by a detector, and not named"
    return f"{method}. {name.remark}" if name.remark else method


def _occurrence_properties(reader: ReportReader, visit: StoredVisit) -> Row:
    properties: Row = {"mostAtOnce": reader.most_at_once(visit), "frames": visit.frames}
    if visit.length_mm:
        properties["lengthInMillimeters"] = visit.length_mm
    if visit.species and not visit.by_person:
        properties["confidence"] = round(visit.confidence, 4)
    if visit.taxon_probability is not None and not visit.by_person:
        properties["taxonProbability"] = round(visit.taxon_probability, 4)
    if visit.out_of_season:
        properties["outOfSeason"] = True
    return properties


def _occurrence_id(visit: StoredVisit) -> str:
    return f"urn:uuid:{visit.uid}"


def _picture_url(deployment: Deployment, picture: str) -> str:
    """Return a picture's URL, or without `media_url` its path in the archive."""
    return f"{deployment.media_url.rstrip('/')}/{picture}" if deployment.media_url else picture
