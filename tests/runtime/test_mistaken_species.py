"""Names that are near a species' name, and must not be counted as that species."""

from pathlib import Path

import pytest

from pstn.runtime import PstnError, read_visits
from pstn.runtime.classification.species import allowed_classes
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import Taxon
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.review.vocabulary import Vocabulary
from pstn.runtime.store.decisions import RefusedError
from pstn.runtime.store.models import Model
from pstn.train.data.split import Collection
from pstn.train.data.taxonomy import find_taxonomy
from tests.helpers import REAL_DATA, needs_real_data
from tests.runtime.named_season import columns
from tests.runtime.reviewers import reviewing

TABLE = """family,species,common_name
Noctuidae,Acronicta psi,Grey Dagger
Noctuidae,Acronicta tridens,Dark Dagger
Noctuidae,Mesapamea secalis,Common Rustic
Erebidae,Hypena proboscidalis,Snout
Nymphalidae,Danaus plexippus,Monarch or Milkweed
"""
MATCHED_BY_GBIF = """accepted_taxon_key,family_name,genus_name,search_species_name,gbif_species_name
1,Geometridae,Lythria,Lythria cruentaria,Lythria cruentaria
1,Geometridae,Lythria,Rhyparia purpurata L.,Lythria cruentaria
2,Autostichidae,Oegoconia,Oegoconia deauratella,Oegoconia quadripuncta
3,Geometridae,Campaea,Campaea margaritata,Campaea margaritaria
4,Noctuidae,Xanthia,Cirrhia icteritia,Xanthia icteritia
"""
PAIR = ("Acronicta psi/tridens", "aggregate")
PSI = Taxon("Acronicta psi", "species")
GROUP = ("Mesapamea secalis agg.", "aggregate")


@pytest.mark.parametrize(
    ("typed", "taxon"),
    [
        *((f"Acronicta psi{other}", PAIR) for other in (" & tridens", " and tridens", "+tridens", " (or tridens)")),
        *((f"Mesapamea secalis{mark}", GROUP) for mark in ("-group", " grp", " s.lato", " cplx", "-Komplex")),
        ("Grey Dagger/Dark Dagger", PAIR),
        ("grey dagger/dark dagger", PAIR),
        ("Common Rustic agg.", GROUP),
        ("Monarch", ("Danaus plexippus", "species")),
        ("Acronicta psi Denis & Schiffermüller", ("Acronicta psi", "species")),
        ("Acronicta psi psi", ("Acronicta psi", "species")),
        ("Acronicta psi f. tridens", ("Acronicta psi", "species")),
        ("Acronicta psi - Grey Dagger", ("Acronicta psi", "species")),
    ],
)
def test_review_stores_what_a_recorder_means(typed, taxon):
    vocabulary = Vocabulary([], [TABLE])
    name = vocabulary.name(typed)
    assert (name.taxon, name.rank) == taxon
    assert vocabulary.knows(name)


@pytest.mark.parametrize(
    "typed",
    [
        "Acronicta psi tridens",
        "Acronicta psi, tridens",
        "Acronicta psi eller tridens",
        "Acronicta psi; Mesapamea secalis",
        "Acronicta psi/sp.",
        "Acronicta psi x cuspis",
        "Acronicta psi (probable)",
        "Acronicta psi prob.",
        "grey dagger/poplar grey",
        "Snout sp.",
    ],
)
def test_review_never_takes_more_than_one_species_or_a_guess_for_that_species(typed):
    with pytest.raises(RefusedError, match="would count as"):
        Vocabulary([], [TABLE]).name(typed)


def taxonomy_of(classes, table=TABLE):
    return find_taxonomy(classes, Collection(Path(), {}), Checklist.from_text(table))


def test_a_folder_of_two_species_that_reads_as_a_subspecies_is_their_aggregate(caplog):
    classes = ["acronicta_psi_tridens", "mesapamea_secalis_secalis"]
    taxonomy = taxonomy_of(classes)
    assert [one.finest for one in taxonomy] == [PAIR, ("Mesapamea secalis", "species")]
    assert (taxonomy[0].genus, taxonomy[0].family) == ("Acronicta", "Noctuidae")
    [message] = caplog.messages
    assert "acronicta_psi_tridens counts as the aggregate Acronicta psi/tridens" in message
    for member in ("Acronicta psi", "Acronicta tridens"):
        assert list(allowed_classes([member], classes, taxonomy)) == classes[:1]
    names = NameResolver([TABLE], [dict(zip(classes, taxonomy, strict=True))])
    assert [names.accepted(one).name for one in (Taxon(*PAIR), PSI)] == [PAIR[0], PSI.name]


def test_a_folder_of_three_species_is_the_aggregate_of_all():
    [lineage] = taxonomy_of(["acronicta_psi_tridens_cuspis"], TABLE + "Noctuidae,Acronicta cuspis,\n")
    assert lineage.finest == ("Acronicta psi/tridens/cuspis", "aggregate")


def test_a_row_of_its_own_keeps_such_a_folder_a_subspecies():
    table = "class,family,species\nacronicta_psi_tridens,Noctuidae,Acronicta psi\n,Noctuidae,Acronicta tridens\n"
    taxonomy = taxonomy_of(classes := ["acronicta_psi_tridens"], table)
    assert taxonomy[0].finest == PSI
    assert list(allowed_classes(Checklist.from_text(table), classes, taxonomy)) == classes


def test_a_model_that_took_two_species_for_one_does_not_run_with_a_list_that_shows_it():
    with pytest.raises(PstnError, match=r"aggregate Acronicta psi/tridens\. Run pstn-calibrate"):
        allowed_classes(Checklist.from_text(TABLE), ["acronicta_psi_tridens"])


def test_such_a_models_stored_names_are_the_aggregate_and_a_persons_stay_the_species(named):
    model = Model("y", "older", ("acronicta_psi_tridens",), None)
    named.model_says(1, "acronicta_psi_tridens", model=model)
    named.person_says(2, "Acronicta psi")
    named.store_checklist(TABLE)
    assert [(visit.taxon, visit.rank) for visit in read_visits(named.db)[:2]] == [PAIR, PSI]
    listed = dict(columns(named.table("species"), "species", "visits"))
    assert (listed[PAIR[0]], listed[PSI.name]) == ("1", "1")
    with reviewing(named.db) as server:
        assert [server.tiles()[1]["name"], server.get("visits/2")["name"]] == [PAIR[0], PSI.name]


def test_gbifs_match_with_another_epithet_gives_no_key_and_no_family_of_another_genus():
    assert [entry.lineage for entry in Checklist.from_text(MATCHED_BY_GBIF).entries] == [
        Lineage("Lythria cruentaria", "Lythria", "Geometridae", 1),
        Lineage("Rhyparia purpurata", "Rhyparia"),
        Lineage("Oegoconia deauratella", "Oegoconia", "Autostichidae"),
        Lineage("Campaea margaritata", "Campaea", "Geometridae", 3),
        Lineage("Cirrhia icteritia", "Cirrhia", "Noctuidae", 4),
    ]


def test_a_class_that_is_only_gbifs_match_for_a_row_is_asked_about():
    classes = ["oegoconia_quadripuncta", "campaea_margaritaria", "xanthia_icteritia"]
    answer = "Oegoconia quadripuncta = Oegoconia deauratella"
    with pytest.raises(PstnError, match=f"may have 1 of(?s:.*){answer}"):
        allowed_classes(Checklist.from_text(MATCHED_BY_GBIF), classes)
    assert list(allowed_classes(Checklist.from_text(MATCHED_BY_GBIF + answer), classes)) == classes


def test_review_offers_the_row_of_which_a_name_is_gbifs_match():
    vocabulary = Vocabulary([], [MATCHED_BY_GBIF])
    name = vocabulary.name("Oegoconia quadripuncta")
    assert not vocabulary.knows(name)
    assert vocabulary.unknown_name_error(name, "").near_matches[0].name.taxon == "Oegoconia deauratella"


@needs_real_data
def test_the_danish_list_renames_no_british_species_to_another_that_britain_has():
    uk, denmark = (Checklist.read(REAL_DATA / "checklists" / name) for name in ("uk.csv", "denmark.csv"))
    for earlier, later in ((uk, denmark), (denmark, uk)):
        resolver = NameResolver([earlier.text], [], later)
        names = {entry.name for entry in earlier.entries if entry.lineage.species}
        accepted = {name: resolver.accepted(Taxon(name, "species")).name for name in names}
        assert {name: new for name, new in accepted.items() if new != name and new in names} == {}
