"""The page and the species lists count from the tallies. These tests count the same visit by visit."""

import random
from collections import Counter, defaultdict

import pytest

from pstn.runtime.reports.page.summary import Summary
from pstn.runtime.reports.species import species_rows
from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.database import open_for_review
from pstn.runtime.store.models import Model
from pstn.runtime.store.report_reader import open_reader
from pstn.runtime.store.selection import Selection
from tests.runtime.cards import query
from tests.runtime.named_season import TAXONOMY, columns


def assert_row_counts(row, visits):
    nights = {visit.night for visit in visits}
    verified = [visit for visit in visits if visit.by_person]
    verified_nights = {visit.night for visit in verified}
    assert (row.visits, row.nights, row.undated_visits) == (len(visits), len(nights), 0)
    assert (row.span.first, row.span.last) == (min(nights), max(nights))
    assert row.verified_span.first == min(verified_nights, default=None)
    assert row.verified_span.last == max(verified_nights, default=None)
    assert row.verified_by == Counter(visit.named_by for visit in verified)
    assert row.out_of_season_visits == sum(visit.out_of_season for visit in visits)
    best = max(verified or visits, key=lambda visit: (visit.crop_worth, visit.confidence, visit.top[0].probability))
    assert row.best.id == best.id


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("selection", [Selection(), Selection(min_confidence=0.7)], ids=["all", "the sure"])
def test_its_lists_and_counts_are_those_of_every_visit(named, seed, selection):
    chance = random.Random(seed)
    named.store_checklist()
    for visit in range(1, 10):
        named.model_says(visit, chance.choice(list(TAXONOMY)[::2]), chance.choice([0.6, 0.9, 0.95]))
        if chance.random() < 0.25:
            named.person_says(visit, chance.choice(["Noctua pronuba", "Operophtera brumata"]))
    with open_for_review(named.db) as db, transaction(db):
        for crop in list(rows.select(db, "crops")):
            rows.put(db, "crops", **dict(crop, worth=chance.choice([0.2, 1.0])))

    with open_reader(named.db, selection=selection, uses_checklists=True) as reader:
        visits = list(reader.visits())
        listed = {(row.trap, row.taxon.name): row for row in species_rows(reader)}
        summary = Summary.of(reader, None)
    by_species = defaultdict(list)
    for visit in visits:
        by_species[visit.trap, visit.taxon].append(visit)
    assert listed.keys() == by_species.keys() != set()
    for key, own in by_species.items():
        assert_row_counts(listed[key], own)
    assert {row.name: row.visits for row in summary.taxa} == Counter(visit.heading for visit in visits)
    assert sum(row.out_of_season for row in summary.taxa) == sum(visit.out_of_season for visit in visits)
    assert summary.reviewers == Counter(visit.named_by for visit in visits if visit.by_person)
    assert summary.arrivals_by_hour == Counter(visit.first.hour for visit in visits)


@pytest.mark.parametrize(("label", "is_moth"), [("unknown", None), ("unknown_moth", True)])
def test_a_class_that_is_called_unknown_is_on_no_species_list(named, label, is_moth):
    named.model_says(1, label, model=Model("y", "bare", (label,), None))
    named.model_cannot_name(7, is_moth=is_moth)
    assert columns(named.table("species"), "trap", "species", "visits") == [
        ("heath", "Noctua pronuba", "5"),
        ("wood", "Noctua pronuba", "2"),
    ]


def test_it_reads_only_the_crops_that_it_shows(named):
    named.person_says(1, None, None, is_moth=False, is_insect=False)
    query(named.db, "UPDATE crops SET jpeg = x'00' WHERE jpeg = (SELECT crop FROM visits WHERE id = 1)")
    named.report("html")
    query(named.db, "UPDATE crops SET jpeg = x'00'")
    named.report("html", status=1)
    assert "the row of crops" in named.log
    assert "--skip-damaged" in named.log
