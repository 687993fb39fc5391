"""What goes to GBIF: only names that something vouches for, with their ranks, pictures, scope and true dates."""

import json
import re
import zipfile
from datetime import datetime
from xml.etree import ElementTree

import msgspec
import pytest

from pstn.runtime.names.lineage import Lineage
from pstn.runtime.reports.coordinates import bounding_box
from pstn.runtime.store.models import Model
from pstn.train.data.layouts import find_photos
from tests.helpers import REAL_DATA, ROOT, needs_real_data
from tests.runtime.archives import read_archive, validate_package
from tests.runtime.cards import GREEN, RED, THREE, save, save_resting
from tests.runtime.named_season import DAY, MODEL, columns, rows
from tests.runtime.scenes import scene
from tests.runtime.seasons import DRAWN_NAMES

FORMS = ["darwin-core", "camtrap-dp"]
DEPLOYMENT = ("--deployment", ROOT / "examples" / "deployment.toml")
CLASSIFICATION = ("scientificName", "taxonRank", "genus", "family", "order", "taxonID")


def occurrences(named, *flags):
    return read_archive(named.report("darwin-core", *flags))["occurrences"]


def events_of(package):
    return [row for row in rows(package / "observations.csv") if row["observationLevel"] == "event"]


def eml_of(archive):
    with zipfile.ZipFile(archive) as files:
        return ElementTree.fromstring(files.read("eml.xml"))


@pytest.mark.parametrize("form", FORMS)
def test_a_name_that_nothing_has_stops_the_export_which_lists_it(named, form):
    named.store_checklist()
    for visit, typed in {2: "Noctua pronubba", 5: "Noctua pronubba", 3: "Buff ermin", 7: "Oligia strigilis"}.items():
        named.person_says(visit, typed)
    named.person_says(8, "Insecta", "genus")
    assert not named.report(form, status=1).exists()
    assert re.findall("^  (.*)", named.log, re.MULTILINE) == [
        "Buff ermin: visit 3. Near it: Buff Ermine (Spilosoma lutea).",
        "Insecta sp.: visit 8.",
        "Noctua pronubba: visits 2, 5. Near it: Noctua pronuba.",
        "Oligia strigilis: visit 7.",
    ]
    assert "--species FILE" in named.log
    assert "pstn-review" in named.log


@pytest.mark.parametrize("form", FORMS)
def test_a_model_without_a_taxonomy_is_published_by_the_way_that_the_error_names(recording, card, tmp_path, form):
    """Its species list only repeats its labels, which makes no scientific name of `streaked_green`."""
    recording.allow("narrow_red", "streaked_green")
    recording.run(save_resting(card, [0, 60], [RED, GREEN]))
    recording.report(form, *DEPLOYMENT, status=1)
    assert "Streaked green: visit" in recording.log
    assert "`class` and `scientific_name`" in recording.log
    table = "class,scientific_name\nnarrow_red,Tyria jacobaeae\nstreaked_green,Earias clorana\n"
    (tmp_path / "names.csv").write_text(table)
    out = recording.report(form, *DEPLOYMENT, "--species", tmp_path / "names.csv")
    found = events_of(out) if out.is_dir() else read_archive(out)["occurrences"]
    assert {row["scientificName"] for row in found} == {"Tyria jacobaeae", "Earias clorana"}


def test_a_class_that_may_be_on_the_checklist_in_another_genus_is_settled_by_a_line(named):
    named.model_says(1, "spilarctia_lutea", model=Model("y", "bare", ("spilarctia_lutea",), None))
    named.report("darwin-core", "--species", named.checklist, status=1)
    assert "Spilarctia lutea: visit 1. Near it: Spilosoma lutea." in named.log
    named.checklist.write_text(named.checklist.read_text() + "Spilarctia lutea = Spilosoma lutea")
    assert occurrences(named, "--species", named.checklist)[0]["scientificName"] == "Spilosoma lutea"


def test_a_common_name_on_a_plain_list_is_still_no_scientific_name(named):
    named.person_says(1, "Large yellow underwing")
    named.checklist.write_text("Noctua pronuba\nLarge yellow underwing\n")
    named.report("darwin-core", "--species", named.checklist, status=1)
    assert "Large yellow underwing: visit 1" in named.log


def test_a_wrong_name_that_a_filter_leaves_out_stops_nothing(named):
    named.model_says(1, "moth_17", model=Model("y", "bare", ("moth_17",), None))
    named.person_says(2, "Noctua comes")
    named.report("darwin-core", status=1)
    assert columns(occurrences(named, "--verified-only"), "scientificName") == [("Noctua comes",)]


def test_a_species_that_the_model_lacks_has_its_family_order_and_key_from_the_checklist(named):
    named.person_says(1, "Spilosoma lutea")
    named.person_says(2, "Buff ermine")
    named.person_says(3, "Sallow", "genus")
    found = occurrences(named, "--species", named.checklist)
    ermine = ("Spilosoma lutea", "species", "Spilosoma", "Erebidae", "Lepidoptera", "https://www.gbif.org/species/15")
    sallow = ("Cirrhia icteritia", "species", "Cirrhia", "Noctuidae", "Lepidoptera", "https://www.gbif.org/species/13")
    assert columns(found[:3], *CLASSIFICATION) == [ermine, ermine, sallow]


def test_an_aggregate_or_an_interim_name_is_published_as_its_genus_and_a_fly_as_its_order(named):
    named.store_checklist()
    named.model_says(1, "Mesapamea secalis agg.")
    named.person_says(2, "Noctua comes/orbona", "aggregate")
    named.person_says(3, "Noctua BioLep14")
    named.person_says(4, "Diptera", "order", is_moth=False)
    named.person_says(5, "Tipulidae", "family")
    assert columns(found := occurrences(named)[:5], *CLASSIFICATION) == [
        ("Mesapamea", "genus", "Mesapamea", "Noctuidae", "Lepidoptera", ""),
        *[("Noctua", "genus", "Noctua", "Noctuidae", "Lepidoptera", "")] * 2,
        ("Diptera", "order", "", "", "Diptera", ""),
        ("Tipulidae", "family", "", "Tipulidae", "Diptera", ""),
    ]
    assert found[0]["identificationRemarks"].endswith("Named as Mesapamea secalis agg.")


@needs_real_data
@pytest.mark.parametrize(
    ("case", "name", "expected"),
    [
        ("aggregate-class", "Mesapamea secalis agg.", ("Mesapamea", "genus", "Noctuidae")),
        ("family-with-subfamily", "Amastus aconia", ("Amastus aconia", "species", "Erebidae")),
    ],
)
def test_the_cases(named, case, name, expected):
    named.model_says(1, name, model=Model("y", "bare", (name,), None))
    found = occurrences(named, "--species", REAL_DATA / "cases" / case / "taxonomy.csv")
    assert columns(found[:1], "scientificName", "taxonRank", "family") == [expected]


def test_records_of_a_clock_that_was_never_set_are_left_out_and_counted(recording, card):
    for number in range(2):
        save(card / "unset" / f"IMG_{number}.JPG", scene(*THREE, seed=number), datetime(2000, 1, 1, 22, number))
    recording.run("--trap", "heath", card / "unset")
    for form in FORMS:
        recording.report(form, *DEPLOYMENT, *DRAWN_NAMES, status=1)
        assert "clock was never set" in recording.log
    recording.run("--trap", "heath", save_resting(card / "set", [0, 60], THREE[:1]))
    note = "Left out: 3 visits in 2 frames, dated by a clock that was never set."
    archive = recording.report("darwin-core", *DEPLOYMENT, *DRAWN_NAMES)
    assert note in recording.log
    assert note in "".join(eml_of(archive).itertext())
    assert [one.text for one in eml_of(archive).iter("calendarDate")] == ["2025-07-01"] * 2
    assert [len(table) for table in read_archive(archive).values()] == [1, 1, 1, 1]
    package = recording.report("camtrap-dp", *DEPLOYMENT, *DRAWN_NAMES)
    assert note in recording.log
    assert (len(events_of(package)), len(rows(package / "media.csv"))) == (1, 2)
    assert not any("2000-01" in path.read_text() for path in package.iterdir())


def test_each_picture_has_its_licence_and_the_run_says_what_gbif_will_show(named):
    text = named.deployment.read_text().replace('media_license = "CC0-1.0"', 'media_license = "CC-BY-NC-4.0"')
    named.deployment.write_text(text)
    assert len(read_archive(named.report("darwin-core"))["media"]) == 9
    assert "GBIF will show none of the 9 pictures" in named.log
    named.deployment.write_text('media_url = "https://example.org/moths/"\n' + text)
    tables = read_archive(archive := named.report("darwin-core"))
    assert "show 9 pictures, under CC-BY-NC-4.0, once the archive's folder media/ is at https://example" in named.log
    assert columns(tables["media"], "occurrenceID", "identifier") == columns(
        tables["occurrences"], "occurrenceID", "associatedMedia"
    )
    assert set(columns(tables["media"], "type", "format", "license", "rightsHolder")) == {
        ("StillImage", "image/jpeg", "http://creativecommons.org/licenses/by-nc/4.0/legalcode", "Ada")
    }
    with zipfile.ZipFile(archive) as files:
        addresses = {f"https://example.org/moths/{name}" for name in files.namelist() if name.endswith(".jpg")}
    assert {row["identifier"] for row in tables["media"]} == addresses


def leave_unnamed(named):
    for visit, is_moth in {1: True, 2: None, 3: False}.items():
        named.model_cannot_name(visit, is_moth=is_moth)
    named.person_says(4, None, None, is_moth=False)


def test_unnamed_visits_are_stated_at_the_rank_that_is_known(named):
    leave_unnamed(named)
    found = occurrences(named)[:4]
    assert columns(found, "scientificName", "taxonRank") == [("Lepidoptera", "order"), *[("Insecta", "class")] * 3]
    assert ["Not a moth" in row["identificationRemarks"] for row in found] == [False, False, True, True]
    assert columns(events_of(named.report("camtrap-dp"))[:4], "observationType", "scientificName") == [
        ("animal", row["scientificName"]) for row in found
    ]


def test_an_unnamed_visit_that_is_likest_to_a_fly_is_not_called_a_moth(named):
    named.model_says(1, "Diptera", model=Model("y", "flies", ("Diptera",), None), taxon=None, rank=None, is_moth=True)
    assert occurrences(named)[0]["scientificName"] == "Insecta"


def test_each_event_says_what_was_looked_for_and_whether_a_missing_species_was_absent(named):
    named.store_checklist()
    leave_unnamed(named)
    named.model_says(9, "noctua_comes", model=msgspec.structs.replace(MODEL, species=("noctua_comes",)))
    whole = "Cirrhia icteritia | Noctua comes | Noctua pronuba"
    terms = ("eventID", "targetTaxonomicScope", "isTaxonomicScopeFullyReported")
    assert columns(read_archive(named.report("darwin-core"))["inventories"], *terms) == [
        ("heath:2025-07-01", whole, "false"),
        ("heath:2025-08-01", whole, "true"),
        ("wood:2025-07-01", "Noctua comes", "true"),
    ]
    filtered = read_archive(named.report("darwin-core", "--verified-only"))["inventories"]
    assert {row["isTaxonomicScopeFullyReported"] for row in filtered} == {"false"}


def test_a_night_without_visits_has_the_scope_of_the_model_that_watched(recording, card):
    recording.allow("narrow_red", "banded_brown")
    recording.run(save_resting(card, [DAY, DAY + 60], []))
    [night] = read_archive(recording.report("darwin-core", *DEPLOYMENT, *DRAWN_NAMES))["inventories"]
    assert (night["targetTaxonomicScope"], night["isTaxonomicScopeFullyReported"]) == (
        "Banded brown | Narrow red",
        "true",
    )


@pytest.mark.parametrize(
    ("longitudes", "box"), [(("179.9", "-179.8"), ["179.9", "-179.8"]), (("0.2", "-0.00005"), ["-0.00005", "0.2"])]
)
def test_the_box_is_the_small_one_and_no_coordinate_has_an_exponent(named, longitudes, box):
    text = named.deployment.read_text()
    for longitude in longitudes:
        text = text.replace("10.456", longitude, 1)
    named.deployment.write_text(text)
    archive = named.report("darwin-core")
    assert [side.text for side in eml_of(archive).find(".//boundingCoordinates")] == [*box, "57.123", "56.123"]
    assert {event["decimalLongitude"] for event in read_archive(archive)["events"]} == set(longitudes)
    for table in (rows(named.report("camtrap-dp") / "deployments.csv"), named.table("csv"), named.table("matrix")):
        assert {row["longitude"] for row in table} == set(longitudes)


def test_a_box_leaves_out_the_widest_gap():
    assert list(map(str, bounding_box([(1e-9, 100), (0, -170), (-2, 10), (0, 170)]))) == ["10", "-170", "0.0", "-2"]
    assert list(map(str, bounding_box([(1.5, -2.5)]))) == ["-2.5", "-2.5", "1.5", "1.5"]


def test_camtrap_dp_marks_a_verified_record_as_gbifs_converter_wants(named):
    """camtrapdp's write_dwc keeps an event of an animal, and calls it verified if a human gave it probability 1."""
    named.person_says(1, "Noctua comes")
    named.person_says(2, "Noctuidae", "family")
    terms = ("observationType", "classificationMethod", "classificationProbability")
    assert columns(events_of(named.report("camtrap-dp"))[:3], *terms) == [
        *[("animal", "human", "1")] * 2,
        ("animal", "machine", "0.9"),
    ]


@needs_real_data
def test_a_package_with_every_kind_of_name_validates(named):
    named.store_checklist()
    leave_unnamed(named)
    named.model_says(5, "Mesapamea secalis agg.")
    named.person_says(6, "Diptera", "order")
    named.person_says(7, "Operophtera brumata")
    named.deployment.write_text(named.deployment.read_text().replace("10.456", "-0.00005"))
    validate_package(package := named.report("camtrap-dp"))
    ranks = {taxon["taxonRank"] for taxon in json.loads((package / "datapackage.json").read_text())["taxonomic"]}
    assert ranks == {"class", "order", "genus", "species"}


def test_crops_are_the_verified_ones_unless_asked(named):
    def labels(*flags):
        return [photo.label for photo in find_photos(named.report("crops", *flags))]

    assert not named.report("crops", status=1).exists()
    assert "--with-unverified" in named.log
    named.person_says(1, "Aglia tau")
    assert labels("--verified-only") == labels() == ["Aglia tau"]
    assert "Left out: 8 visits" in named.log
    assert sorted(labels("--with-unverified")) == ["Aglia tau", *["noctua_pronuba"] * 8]
    assert labels("--with-unverified", "--min-confidence", 0.95) == ["Aglia tau"]


def test_crops_have_a_folder_for_each_class_that_they_would_teach(named):
    named.store_checklist()
    named.model_says(1, "xanthia_icteritia")
    named.person_says(2, "Cirrhia icteritia")
    taxa = [("Mesapamea secalis agg.", "aggregate"), ("Acronicta psi/tridens", "aggregate"), ("Diptera", "order")]
    for visit, taxon in enumerate([*taxa, ("Noctua", "genus"), ("Lepidoptera", "order"), (None, None)], 3):
        named.person_says(visit, *taxon)
    folders = {photo.label for photo in find_photos(named.report("crops", "--with-unverified"))}
    classes = {"xanthia_icteritia", "noctua_pronuba"}
    assert folders >= classes
    assert {Lineage.from_name(folder).finest for folder in folders - classes} == set(taxa)


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        ("csv", ["--with-unverified"]),
        ("crops", ["--with-unverified", "--verified-only"]),
        ("crops", ["--min-confidence", 0.9]),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(named, form, flags):
    named.report(form, *flags, status=2)
    assert "--with-unverified" in named.log
