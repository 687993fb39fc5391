"""A calibration that was stored as several thresholds gives the names that those gave."""

import msgspec
import numpy as np
import pytest

from pstn.runtime.bundle.calibration import Calibration
from pstn.runtime.bundle.stored_calibration import with_present_calibration
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.mixture import Mixture
from pstn.runtime.classification.naming import Namer, Reading

TAXONOMY = [Lineage("Noctua comes", "Noctua"), Lineage("Noctua pronuba", "Noctua"), Lineage("Aglia tau", "Aglia")]
BACKOFF = {"wanted_precision": 0.97, "weights": {"species": [1, -1, 3], "genus": [1, 0, 0]}, "least_log_odds": 2.0}


def namer_for(**stored):
    calibration = msgspec.convert(with_present_calibration({"calibration": stored})["calibration"], Calibration)
    return Namer(tuple(lineage.species for lineage in TAXONOMY), TAXONOMY, calibration)


@pytest.mark.parametrize(
    ("changes", "taxon", "is_moth"),
    [
        ({}, "Noctua comes", True),
        ({"novelty": 3.19}, "Noctua comes", True),  # The species' log odds are 2.2 - novelty + 3.
        ({"novelty": 3.21}, "Noctua", True),
        ({"novelty": 9.0}, "Noctua", True),
        ({"novelty": 9.001}, None, True),
        ({"otherness": 0.999}, "Noctua comes", True),
        ({"otherness": 1.001}, None, False),
        ({"otherness": 1.001, "is_whole": False}, None, None),
        ({"otherness": 0.0}, "Noctua comes", None),
        ({"resolution": np.log(0.201)}, "Noctua comes", True),
        ({"resolution": np.log(0.199)}, None, None),
    ],
)
def test_each_threshold_lies_where_it_did_in_any_mixture(changes, taxon, is_moth):
    namer = namer_for(temperature=1.0, unknown_threshold=9.0, backoff=BACKOFF)
    reading = Reading(np.float32([0.9, 0.09, 0.01]), angle=0, novelty=1, otherness=0.5)._replace(**changes)
    for own in (namer, namer.in_mixture(Mixture(unlisted=0.9))):
        name = own.name(reading)
        assert (name.taxon, name.is_moth) == (taxon, is_moth)


def test_a_threshold_alone_names_the_likeliest_class_of_what_is_within_it_but_no_speck():
    moth = Reading(np.float32([0.4, 0.3, 0.3]), angle=0, novelty=0)
    readings = (moth, moth._replace(novelty=10), moth._replace(resolution=-3))
    names = [namer_for(unknown_threshold=9).name(reading) for reading in readings]
    assert [name.label for name in names] == ["Noctua comes", None, None]
    assert names[0].taxon_probability == pytest.approx(0.4)


def test_a_backoff_without_weights_states_nothing():
    namer = namer_for(unknown_threshold=9.0, backoff=BACKOFF | {"weights": {}})
    assert namer.name_specimen(Reading(np.float32([1, 0, 0]), angle=0, novelty=0)).taxon is None
