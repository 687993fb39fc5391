"""A name reads the same in review and in every report, whichever checklists the database has."""

import random

import pytest

from pstn.runtime import Review, read_visits
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import Taxon
from pstn.runtime.names.resolver import NameResolver
from pstn.runtime.reports.scientific import ScientificNames
from pstn.runtime.review.vocabulary import Vocabulary
from pstn.runtime.store.decisions import Name
from pstn.runtime.store.models import Model
from pstn.runtime.store.report_reader import open_reader
from pstn.runtime.store.review_store import open_review
from tests.runtime.cards import query
from tests.runtime.named_season import CHECKLIST, MODEL, columns

OTHER = """species,family,synonyms,common_name,months
Tiliacea icteritia,Noctuidae,,,9-10
Spilarctia luteum,Erebidae,Spilosoma lutea,,
Melanchra picta,Noctuidae,,Zebra,
Zebra nigra,Noctuidae,,,
Acronicta psi/tridens,Noctuidae,,Dagger,5-8
"""
LABELS = "\n".join(MODEL.classes)
LISTS = {
    "none": [],
    "one": [CHECKLIST],
    "two": [CHECKLIST, OTHER],
    "two, the other way round": [OTHER, CHECKLIST],
    "labels last": [CHECKLIST, LABELS],
}
TYPED = [
    *MODEL.classes,
    *("Xanthia icteritia", "Cirrhia icteritia", "Tiliacea icteritia", "Spilosoma lutea", "Spilarctia luteum"),
    *("Sallow", "Buff Ermine", "Large Yellow Underwing", "Zebra", "Dagger"),
    *("Mesapamea secalis", "Mesapamea secalis s.l.", "Xanthia icteritia agg.", "Noctua pronuba/comes"),
    *("Acronicta tridens/psi", "Acronicta psi", "Spilosoma lutea agg."),
    *("Noctua", "Xanthia", "Cirrhia sp.", "Zebra sp.", "Operophtera"),
    *("Noctuidae", "Geometridae", "Tipulidae", "Lepidoptera", "Diptera", "caddisfly"),
    *("Noctua pronubba", "Noctua pronubba agg.", "Aglia tau", "Aglia", "Saturniidae", "Aglia BioLep3", "White ermine"),
]


def vocabulary_of(db):
    with open_review(db) as store:
        return Vocabulary(store.models(), store.checklists())


def assert_review_and_reports_agree(named):
    vocabulary = vocabulary_of(named.db)
    rows = query(named.db, "SELECT label, taxon, rank FROM night_visits ORDER BY visit")
    with open_reader(named.db, uses_checklists=True) as reader:
        published = ScientificNames(reader)
        for row, visit in zip(rows, reader.visits(), strict=True):
            shown = vocabulary.accepted(Name(*row))
            assert (shown.taxon, shown.rank) == (visit.taxon, visit.rank), row
            assert vocabulary.knows(shown) == bool(published.of_taxon(Taxon(visit.taxon, visit.rank))), row
            assert vocabulary.is_out_of_season(shown, visit.night.isoformat()) == visit.out_of_season, row


@pytest.mark.parametrize("lists", LISTS)
def test_what_review_stores_is_reported_and_what_it_knows_is_published(named, lists):
    for text in LISTS[lists]:
        named.store_checklist(text)
    chance = random.Random(0)
    typed = chance.sample(TYPED, len(TYPED))
    vocabulary = vocabulary_of(named.db)
    for start in range(0, len(typed), 9):
        batch = [chance.choice([str, str.lower, str.upper])(text) for text in typed[start : start + 9]]
        with Review(named.db, person="Anna") as review:
            for visit, text in enumerate(batch, 1):
                review.name(visit, text, insist=True)
        with open_reader(named.db, uses_checklists=True) as reader:
            reported = [(visit.taxon, visit.rank) for visit in reader.visits()]
        assert reported[: len(batch)] == [(name.taxon, name.rank) for name in map(vocabulary.name, batch)]
        assert_review_and_reports_agree(named)


@pytest.mark.parametrize("seed", range(4))
def test_names_that_were_stored_before_a_checklist_came_read_the_same(named, seed):
    chance = random.Random(seed)
    for visit, label in enumerate(MODEL.classes, 1):
        named.model_says(visit, label)
    for text in chance.sample([CHECKLIST, OTHER, LABELS], 3):
        with Review(named.db, person="Anna") as review:
            for visit, typed in enumerate(chance.sample(TYPED, 5), 5):
                review.name(visit, typed, insist=True)
        named.store_checklist(text)
        assert_review_and_reports_agree(named)


def test_a_list_that_is_used_again_is_the_latest_again(named):
    named.model_says(1, "xanthia_icteritia")
    for text, accepted in [(CHECKLIST, "Cirrhia"), (OTHER, "Tiliacea"), (CHECKLIST, "Cirrhia"), (CHECKLIST, "Cirrhia")]:
        named.store_checklist(text)
        assert named.table("csv")[0]["species"] == f"{accepted} icteritia"
        assert_review_and_reports_agree(named)
    assert query(named.db, "SELECT count() FROM checklists") == [(3,)]


def test_a_list_of_class_labels_renames_no_species_in_a_report(named):
    model = Model("y", "nicknames", ("yellow_underwing",), None, (MODEL.lineages["noctua_pronuba"],))
    named.model_says(1, "yellow_underwing", model=model)
    named.checklist.write_text("yellow_underwing\nAglia tau\n")
    assert read_visits(named.db, species=named.checklist)[0].taxon == "Noctua pronuba"


def test_an_earlier_checklist_gives_the_order_that_the_latest_leaves_out():
    lineage = NameResolver([CHECKLIST, OTHER], []).lineage(Taxon("Melanchra picta", "species"))
    assert (lineage.family, lineage.order) == ("Noctuidae", "Lepidoptera")


def test_a_joined_class_does_not_take_the_common_name_of_one_member():
    joined = Lineage("Noctua comes - orbona", "Noctua", "Noctuidae")
    listing = NameResolver([CHECKLIST], [{"joined": joined}]).listing(joined.finest)
    assert (listing.is_on_checklist, listing.common_name) == (True, None)


def test_a_joined_class_that_an_older_bundle_has_as_a_species_is_counted_as_an_aggregate(named):
    joined = Lineage("Noctua janthina - janthe", "Noctua", "Noctuidae")
    named.model_says(1, "joined", model=Model("y", "older", ("joined",), None, (joined,)))
    named.person_says(2, "Noctua janthe/janthina", "aggregate")
    assert ("Noctua janthina/janthe", "aggregate", "2") in columns(named.table("species"), "species", "rank", "visits")
    assert_review_and_reports_agree(named)


def test_a_genus_that_is_also_a_common_name_stays_a_genus():
    vocabulary = Vocabulary([], [OTHER])
    assert vocabulary.name("Zebra").taxon == "Melanchra picta"
    assert vocabulary.accepted(vocabulary.name("Zebra sp.")) == Name(None, "Zebra", "genus")


@pytest.mark.parametrize("typed", ["Noctua comes/orbnoa", "Noctua BioLep14"])
def test_review_asks_about_a_name_of_which_only_the_known_genus_is_published(named, typed):
    vocabulary = vocabulary_of(named.db)
    assert not vocabulary.knows(name := vocabulary.name(typed))
    with open_reader(named.db, uses_checklists=True) as reader:
        assert ScientificNames(reader).of_taxon(Taxon(name.taxon, name.rank)).name == "Noctua"


def test_a_class_without_a_taxonomy_can_be_confirmed_but_not_published(named):
    named.model_says(1, "moth_17", model=Model("y", "bare", ("moth_17",), None))
    vocabulary = vocabulary_of(named.db)
    assert vocabulary.knows(name := vocabulary.name("moth_17"))
    with open_reader(named.db, uses_checklists=True) as reader:
        assert ScientificNames(reader).of_taxon(Taxon(name.taxon, name.rank)) is None
