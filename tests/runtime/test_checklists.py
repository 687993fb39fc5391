"""Checklists: what they are asked, which classes they allow, and their flight months."""

import logging
import pickle
from pathlib import Path

import msgspec
import numpy as np
import pytest

from pstn.runtime import Classifier, PstnError
from pstn.runtime.classification.naming import Namer, Reading
from pstn.runtime.classification.species import allowed_classes
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import RANKS
from pstn.runtime.names.traits import Lengths, Traits
from pstn.train.data.split import Collection
from pstn.train.data.taxonomy import find_taxonomy, read_taxonomy
from tests.helpers import REAL_DATA, needs_real_data, stating

TABLE = """Moths of Nowhere
order,family,scientific name,common name,synonyms,taxon key,months
Lepidoptera,Noctuidae,"Noctua pronuba (L., 1758)",Large Yellow Underwing,,17,6-10
Lepidoptera,Noctuidae,Noctua comes,Lesser Yellow Underwing,Triphaena comes; Noctua curtisii,18,
Lepidoptera,Noctuidae,Cirrhia icteritia,Sallow,,19,Aug-Oct
Lepidoptera,Erebidae,Spilosoma lutea,Buff Ermine,,20,5-7
Lepidoptera,Lasiocampidae,Lasiocampa quercus,Oak Eggar / Northern Eggar,,21,5-8
"""
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "july", "agu", "sep", "oct", "nov", "dec"]
WHEN_LIKELY = stating(*RANKS, least=0.73)
"""States the finest name with a probability of 73% or more."""


def placed(families):
    """Give classes and their taxonomy, from each class's family."""
    taxonomy = [msgspec.structs.replace(Lineage.from_name(name), family=family) for name, family in families.items()]
    return tuple(families), taxonomy


@pytest.mark.parametrize(
    ("typed", "taxon"),
    [
        ("NOCTUA PRONUBA Linnaeus", ("Noctua pronuba", "species")),
        ("Triphaena comes Hb.", ("Noctua comes", "species")),
        ("buff ermine", ("Spilosoma lutea", "species")),
        ("Sallow", ("Cirrhia icteritia", "species")),
        ("Northern Eggar", ("Lasiocampa quercus", "species")),
        ("Noctua sp.", ("Noctua", "genus")),
        ("erebidae", ("Erebidae", "family")),
        ("Noctua pronba", None),
        ("Noctua comes?", None),
    ],
)
def test_any_name_leads_to_the_accepted_taxon(typed, taxon):
    entry = Checklist.from_text(TABLE).find(typed)
    assert (entry and entry.lineage.finest) == taxon


def test_a_checklist_gives_lineages_completions_and_near_matches():
    checklist = Checklist.from_text(TABLE)
    assert checklist.find("Sallow").lineage == Lineage(
        "Cirrhia icteritia", "Cirrhia", "Noctuidae", 19, None, "Lepidoptera"
    )
    assert checklist.find("Noctua").lineage == Lineage(None, "Noctua", "Noctuidae", order="Lepidoptera")
    assert [one.entry.name for one in checklist.complete("yell und")] == ["Noctua pronuba", "Noctua comes"]
    assert [one.text for one in checklist.complete("noctu", 3)] == ["Noctua", "Noctuidae", "Noctua comes"]
    assert checklist.near_matches("Noctua pronba")[0].text == "Noctua pronuba"
    assert checklist.near_matches("Buf Ermin")[0].entry.name == "Spilosoma lutea"
    assert checklist.near_matches("Aglia tau") == checklist.complete("") == []


@pytest.mark.parametrize(
    "text",
    [
        "taxon,accepted name\nXanthia icteritia,Cirrhia icteritia\n",
        "taxonID,scientificName,acceptedNameUsageID\n1,Xanthia icteritia Hufn.,2\n2,Cirrhia icteritia,\n",
        "scientificName\tspecies\tspeciesKey\nXanthia icteritia Hufn.\tCirrhia icteritia\t19\n",
        "Xanthia icteritia = Cirrhia icteritia\n",
        "Cirrhia icteritia\nCirrhia icteritia = Xanthia icteritia\n",
    ],
)
def test_a_tables_own_synonyms(text):
    assert Checklist.from_text(text).find("Xanthia icteritia").name == "Cirrhia icteritia"


def test_no_text_in_a_cell_ends_a_table():
    checklist = Checklist.of(["notes,species", "end of the table", ",Aglia tau"])
    assert checklist.find("Aglia tau")


def test_a_name_for_two_taxa_is_not_guessed():
    checklist = Checklist.from_text("species,family,common name\nIdia prima,Xidae,Snout\nIdia altera,Yidae,Snout\n")
    assert checklist.find("Snout") is None
    assert len(checklist.complete("Snout")) == 2
    assert checklist.find("Idia").lineage == Lineage(genus="Idia")


def test_a_synonym_a_subgenus_a_subspecies_and_a_member_mask_nothing(caplog):
    caplog.set_level(logging.INFO)
    noctuids = dict.fromkeys(["Xanthia icteritia", "Apamea furva agg.", "Noctua comes"], "Noctuidae")
    classes, taxonomy = placed(noctuids | dict.fromkeys(["Arctia caja", "Catocala nupta"], "Erebidae"))
    lines = ["Noctuidae,Cirrhia icteritia", "Noctuidae,Apamea furva", "Erebidae,Arctia (Arctia) caja"]
    lines += ["Erebidae,Catocala nupta obscurata", "Erebidae,Spilosoma lutea"]
    assert set(classes) - set(allowed_classes(["family,taxon", *lines], classes, taxonomy)) == {"Noctua comes"}
    assert "Xanthia icteritia as Cirrhia icteritia" in caplog.text
    assert "Spilosoma" not in caplog.text


@pytest.mark.parametrize("listed", ["Agriphila tristellus", "Agriphila tristela", "Agrriphila tristella"])
def test_another_ending_or_a_slip_in_the_genus_is_paired_without_a_family(listed):
    assert list(allowed_classes([listed], ["agriphila_tristella", "aglia_tau"])) == ["agriphila_tristella"]


@pytest.mark.parametrize(
    "rows",
    [
        [",Cirrhia icteritia"],
        ["Noctuidae,Cirrhia icteritia", "Noctuidae,Tiliacea icteritia"],
        ["Noctuidae,Noctua icteritia", "Noctuidae,Xanthia togata"],
        ["Noctuidae,Xanthia icterita"],
    ],
    ids=["no family", "two candidates", "both genera on both sides", "a letter of the epithet"],
)
def test_a_doubtful_class_is_asked_about_and_either_answer_settles_it(rows):
    classes, taxonomy = placed(dict.fromkeys(["Noctua comes", "Xanthia icteritia"], "Noctuidae"))
    lines = ["family,species", "Noctuidae,Noctua comes", *rows]
    with pytest.raises(PstnError, match="another name") as asked:
        allowed_classes(lines, classes, taxonomy)
    same, *_, absent = str(asked.value).splitlines()[1].split("`")[1::2]
    assert tuple(allowed_classes([*lines, same], classes, taxonomy)) == classes
    assert tuple(allowed_classes([*lines, f"{absent},"], classes, taxonomy)) == ("Noctua comes",)


def test_a_row_that_two_classes_may_be_is_asked_about():
    classes, taxonomy = placed(dict.fromkeys(["Xanthia icteritia", "Tiliacea icteritia"], "Noctuidae"))
    with pytest.raises(PstnError, match="may have 2 of the model's species"):
        allowed_classes(["family,species", "Noctuidae,Cirrhia icteritia"], classes, taxonomy)


def test_an_epithet_in_another_family_or_of_another_class_is_another_species():
    families = {"Laothoe populi": "Sphingidae", "Poecilocampa populi": "Lasiocampidae", "Amorpha populi": "Sphingidae"}
    lines = ["family,species", "Sphingidae,Laothoe populi", "Lasiocampidae,Trichiura crataegi", "Nolidae,Nola populi"]
    assert list(allowed_classes(lines, *placed(families))) == ["Laothoe populi"]


def test_a_genus_that_is_listed_without_species_allows_its_classes_and_flies_always_stay():
    classes = ("ectropis_crepuscularia", "oligia_latruncula", "idaea_biselata", "Diptera", "tipula_oleracea")
    taxonomy = [*map(Lineage.from_name, classes[:-1]), Lineage("Tipula oleracea", "Tipula", order="Diptera")]
    allowed = allowed_classes(
        ["Ectropis sp.", "Oligia strigilis agg.", "Idaea sp.", "Idaea aversata"], classes, taxonomy
    )
    assert set(classes) - set(allowed) == {"idaea_biselata"}


def test_a_classifier_keeps_its_checklists_text_and_takes_it_again(bundle):
    with Classifier(bundle, species=["species;months;length", "narrow_red;6-7;8-9 mm", "banded_brown"]) as first:
        checklist = pickle.loads(pickle.dumps(Checklist.from_text(first.checklist.text, "The stored list")))
    with Classifier(bundle, species=checklist) as second:
        stored = msgspec.json.encode(second.allowed)
    expected = {"banded_brown": Traits(), "narrow_red": Traits(Lengths(8, 9), (6, 7))}
    assert first.allowed == msgspec.json.decode(stored, type=dict[str, Traits]) == expected


def months_of(*lines):
    return allowed_classes(lines, ["aglia_tau", "arctia_caja"])["aglia_tau"].months


@pytest.mark.parametrize(
    ("cell", "months"),
    [
        *((cell, (6, 7, 8)) for cell in ("6-8", "06 \u2013 08", "Jun-Aug", "June to August", "VI-VIII", "6, 7, 8")),
        ("11-1", (1, 11, 12)),
        ("4-5, 9", (4, 5, 9)),
        ("", ()),
    ],
)
def test_a_column_of_months(cell, months):
    assert months_of("species;Flight months", f"Aglia tau;{cell}", "Noctua comes;summer") == months


@pytest.mark.parametrize("cell", ["10-Jun", "2025-06-10", "6-13", "6.10", "summer"])
def test_unclear_months_of_a_class_are_refused(cell):
    with pytest.raises(PstnError, match=r"line 2: .* is not flight months"):
        months_of("species,months", f"Aglia tau,{cell}")


def test_a_column_for_each_month_of_the_adult_among_other_stages():
    marks = "Aglia tau," + "1," * 12 + ",,,1,?,0,,x,,,,"
    prefixed = [f"{stage}_{month}" for stage in ("lar", "ad") for month in MONTHS]
    assert months_of(",".join(["species", *prefixed]), marks) == (4, 5, 8)
    assert months_of(",larva" + "," * 12 + "adult", ",".join(["species", *MONTHS, *MONTHS]), marks) == (4, 5, 8)
    assert months_of(",".join(["species", *MONTHS]), "Aglia tau") == ()
    with pytest.raises(PstnError, match="several sets of columns"):
        months_of(",".join(["species", *MONTHS, *MONTHS]), marks)


def test_months_that_cannot_be_used_are_told(caplog):
    assert months_of("species,first month,last month", "Aglia tau,4,5") == ()
    assert "`first month`, `last month` is not read as flight months" in caplog.text
    with pytest.raises(PstnError, match="among: `navn`, `months`"):
        months_of("navn,months", "Aglia tau,4-5")


def test_out_of_season_a_species_is_less_likely_and_flagged():
    classes = ("Orthosia cruda", "Noctua comes")
    allowed = allowed_classes(["species,months", "Orthosia cruda,3-4", "Noctua comes,7-9"], classes)
    namer = Namer(classes, list(map(Lineage.from_name, classes)), WHEN_LIKELY, allowed)

    def named(probability, month):
        name = namer.name(Reading(np.float32([probability, 1 - probability]), angle=0, novelty=0, month=month))
        return name.label, name.out_of_season

    assert [named(0.8, month) for month in (None, 3, 8)] == [(classes[0], False)] * 2 + [(classes[1], False)]
    assert named(0.999, 8) == named(0.8, 12) == (classes[0], True)


def test_aggregates_and_orders_are_stated_at_their_ranks_and_the_moths_order_never_is():
    classes = ("thera_variata", "thera_britannica", "apamea_furva_agg", "Diptera", "Tipulidae")
    rows = ["Thera variata", "Thera britannica", "Thera variata/britannica"]
    table = [
        "order,family,species",
        *(f"Lepidoptera,Geometridae,{row}" for row in rows),
        "Lepidoptera,Noctuidae,Apamea furva",
    ]
    namer = Namer(classes, find_taxonomy(classes, Collection(Path(), {}), Checklist.of(table)), WHEN_LIKELY)

    def named(*probabilities, otherness=0.5):
        name = namer.name(Reading(np.float32(probabilities), angle=0, novelty=0, otherness=otherness))
        return name.label, name.taxon, name.rank, name.is_moth

    assert named(0.5, 0.5, 0, 0, 0) == (None, "Thera variata/britannica", "aggregate", True)
    assert named(0, 0, 1, 0, 0) == (None, "Apamea furva agg.", "aggregate", True)
    assert named(0, 0, 0, 0.5, 0.5) == named(0, 0, 0, 1, 0, otherness=2) == (None, "Diptera", "order", False)
    assert named(0, 0, 0, 0, 1) == (None, "Tipulidae", "family", False)
    assert named(0.5, 0, 0.5, 0, 0) == (None, None, None, True)
    assert named(1, 0, 0, 0, 0, otherness=2) == (None, None, None, False)


@needs_real_data
@pytest.mark.parametrize(
    ("file", "absent"),
    [
        ("uk.csv", {"aglia_tau", "drymonia_obliterata", "ecliptopera_capitata"}),
        ("denmark.csv", {"lampropteryx_otregiata", "pungeleria_capreolaria"}),
        ("british-traits.csv", {"aglia_tau", "drymonia_obliterata", "ecliptopera_capitata"}),
    ],
)
def test_a_published_checklist_is_a_taxonomy_and_masks_only_what_it_lacks(tmp_path, file, absent):
    path, has_traits = REAL_DATA / "checklists" / file, "traits" in file
    if has_traits:
        (tmp_path / file).write_text(path.read_text("cp1252"), "utf-8")
        path = tmp_path / file
    classes, no_photos = (REAL_DATA / "eu-moths" / "class_names.txt").read_text().split(), Collection(Path(), {})
    checklist = read_taxonomy(path)
    assert sum(bool(one.family) for one in find_taxonomy(classes, no_photos, checklist)) == 197
    taxonomy = find_taxonomy(classes, no_photos, read_taxonomy(REAL_DATA / "eu-moths-taxonomy.csv"))
    allowed = allowed_classes(checklist, classes, taxonomy)
    assert set(classes) - set(allowed) == absent
    if has_traits:
        assert allowed["noctua_pronuba"].months == (6, 7, 8, 9, 10)
        assert checklist.find("Large Yellow Underwing").name == "Noctua pronuba"
