"""The page counts from the tallies what the other reports count visit by visit."""

import random
from collections import Counter

import pytest

from pstn.runtime.reports.page.species_rows import species_rows
from pstn.runtime.reports.page.summary import Summary
from pstn.runtime.reports.species import SpeciesLists
from pstn.runtime.store import rows
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.database import open_for_review
from pstn.runtime.store.report_reader import open_reader
from pstn.runtime.store.selection import Selection
from tests.runtime.cards import query
from tests.runtime.named_season import TAXONOMY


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
        visits, lists = list(reader.visits()), SpeciesLists(reader)
        for visit in visits:
            lists.add(visit)
        assert species_rows(reader) == lists.rows() != []
        summary = Summary.of(reader, None)
    assert {row.name: row.visits for row in summary.taxa} == Counter(visit.heading for visit in visits)
    assert sum(row.out_of_season for row in summary.taxa) == sum(visit.out_of_season for visit in visits)
    assert summary.reviewers == Counter(visit.named_by for visit in visits if visit.by_person)
    assert summary.by_hour == Counter(visit.first.hour for visit in visits)


def test_it_reads_only_the_crops_that_it_shows(named):
    named.person_says(1, None, None, is_moth=False, is_insect=False)
    query(named.db, "UPDATE crops SET jpeg = x'00' WHERE jpeg = (SELECT crop FROM visits WHERE id = 1)")
    named.report("html")
    query(named.db, "UPDATE crops SET jpeg = x'00'")
    named.report("html", status=1)
    assert "the row of crops" in named.log
    assert "--skip-damaged" in named.log
