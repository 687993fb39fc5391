"""Judging a model's aggregates and orders against a person's names."""

from types import SimpleNamespace

import pytest

from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.parsing import parse_name
from pstn.train.evaluation.verdicts import NameJudge

TAXONOMY = [
    Lineage("Noctua comes", "Noctua", "Noctuidae"),
    Lineage(None, "Noctua", "Noctuidae", aggregate="Noctua janthina/janthe"),
    Lineage(order="Diptera"),
]


@pytest.mark.parametrize(
    ("said", "truth", "verdict"),
    [
        ("Noctua janthina/janthe", "Noctua janthe", "right"),
        ("Noctua janthina/janthe", "Noctua comes", "false"),
        ("Noctua comes", "Noctua comes/orbona", "undecided"),
        ("Noctua", "Noctua janthina/janthe", "coarser"),
        ("Diptera", "Diptera", "right"),
        ("Diptera", "Tipulidae", "coarser"),
        ("Diptera", "Trichoptera", "false"),
        ("Diptera", "Noctua comes", "false"),
        ("Noctua comes", "Diptera", "false"),
    ],
)
def test_a_verdict(said, truth, verdict):
    name, visit = (SimpleNamespace(taxon=taxon, rank=parse_name(taxon).rank) for taxon in (said, truth))
    assert NameJudge(TAXONOMY).judge(name, visit) == verdict


@pytest.mark.parametrize(("is_moth", "verdict"), [(False, "coarser"), (None, "unnamed")])
def test_not_a_moth_is_better_than_unknown_for_a_fly(is_moth, verdict):
    name = SimpleNamespace(taxon=None, rank=None, is_moth=is_moth)
    assert NameJudge([]).judge(name, SimpleNamespace(taxon="Diptera", rank="order", is_moth=False)) == verdict
