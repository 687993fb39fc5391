"""Visits that are named to genus or family only, from the record to each report."""

import csv
import json
import re
import shutil

import msgspec
import pytest

from pstn.runtime.bundle.manifest import read_manifest, write_manifest
from pstn.runtime.bundle.taxonomy import Lineage
from tests.helpers import ROOT, call, stating
from tests.runtime.cards import Recording, save_resting
from tests.runtime.stored import name

TAXONOMY = {
    "narrow_red": Lineage("Rubra angusta", "Rubra", "Rubridae", 5),
    "spotted_brown": Lineage(None, "Brunnea", "Fictidae"),
    "streaked_green": Lineage(family="Viridae"),
}
EXPECTED = {("narrow_red", "Rubra angusta", "species"), (None, "Brunnea", "genus"), (None, "Viridae", "family")}


def with_ranks(bundle, out, *ranks):
    """A copy of the bundle that states a name at these ranks whenever it has one."""
    manifest = read_manifest(shutil.copytree(bundle, out))
    taxonomy = tuple(TAXONOMY.get(name, Lineage.from_name(name)) for name in manifest.classes)
    calibration = stating(*ranks)
    provenance = manifest.provenance | {"checkpoint_sha256": " ".join(ranks)}
    write_manifest(
        out, msgspec.structs.replace(manifest, taxonomy=taxonomy, calibration=calibration, provenance=provenance)
    )
    return out


@pytest.fixture
def ranked(equivariant_bundle, tmp_path):
    bundle = with_ranks(equivariant_bundle, tmp_path / "ours.pstn", "species", "genus", "family")
    recording = Recording(bundle, tmp_path / "night.sqlite")
    recording.allow(*TAXONOMY)
    return recording


def test_records_and_visits_have_taxon_and_rank_and_no_genus_as_a_label(ranked, card):
    for times in ([0, 120], [60]):  # A late frame's record comes from the store.
        for record in ranked.run(save_resting(card, times)):
            assert {(found["label"], found["taxon"], found["rank"]) for found in record["detections"]} == EXPECTED
    assert {(visit.label, visit.taxon, visit.rank) for visit in ranked.visits} == EXPECTED
    assert sorted(visit.species for visit in ranked.visits) == ["Rubra angusta", "unknown", "unknown"]
    assert (
        ": Brunnea (genus) 73%, turned"
        in call("pstn-infer", *ranked.flags, "--format", "text", save_resting(card, [180])).stdout
    )


def test_reports_count_by_rank(ranked, card):
    ranked.run(save_resting(card, [0, 60]))
    totals = dict(re.findall(r'<dd id="([\w-]+)">(\d+)<', ranked.report("html").read_text()))
    assert totals == {
        "visits": "3",
        "at-once": "3",
        "verified-species": "0",
        "unverified-species": "1",
        "genus": "1",
        "family": "1",
        "unknown": "0",
    }
    package = ranked.report("camtrap-dp", "--deployment", ROOT / "examples" / "deployment.toml")
    assert json.loads((package / "datapackage.json").read_text())["taxonomic"] == [
        {"scientificName": "Brunnea", "taxonRank": "genus"},
        {"scientificName": "Rubra angusta", "taxonRank": "species", "taxonID": "https://www.gbif.org/species/5"},
        {"scientificName": "Viridae", "taxonRank": "family"},
    ]
    observations = list(csv.DictReader((package / "observations.csv").read_text().splitlines()))
    assert {row["scientificName"] for row in observations} == {taxon for _, taxon, _ in EXPECTED}
    results = json.loads(ranked.report("megadetector").read_text())
    firsts = [found["classifications"][0][0] for found in results["images"][0]["detections"]]
    assert {results["classification_categories"][first] for first in firsts} == {"narrow_red", "Brunnea", "Viridae"}


def test_a_shyer_model_names_visits_again_and_a_persons_name_has_its_rank(ranked, card, equivariant_bundle, tmp_path):
    ranked.run(save_resting(card, [0]))
    shy = with_ranks(equivariant_bundle, tmp_path / "shy.pstn", "family")
    assert "2 of them changed" in call("pstn-infer", *ranked.flags, "--model", shy, "--reidentify").stdout
    assert {visit.taxon for visit in ranked.visits} == {"Rubridae", "Fictidae", "Viridae"}
    for visit, label in enumerate(["Noctuidae", "Noctua sp.", "Noctua comes"], 1):
        name(ranked.db, visit, label)
    names = [(visit.taxon, visit.rank) for visit in ranked.visits]
    assert names == [("Noctuidae", "family"), ("Noctua", "genus"), ("Noctua comes", "species")]
