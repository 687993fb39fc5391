"""season.toml as people type it."""

import random

import msgspec
import pytest

from pstn.runtime import PstnError
from pstn.runtime.season.traps import MAX_TRAPS, Trap, read_traps
from pstn.runtime.settings import SEASON_FIELDS
from tests.helpers import ROOT, call

CLEAN = (ROOT / "examples" / "season.toml").read_text()


@pytest.fixture
def read(tmp_path):
    def traps(text, **saved):
        (tmp_path / "season.toml").write_text(text, **{"encoding": "utf-8"} | saved)
        return [msgspec.structs.replace(trap, lines={}) for trap in read_traps(tmp_path / "season.toml")]

    return traps


def test_paths_are_from_the_file_and_what_stands_above_holds_for_all(read, tmp_path):
    north, south = read(CLEAN)
    assert (north.frames, north.timezone, south.timezone) == (str(tmp_path / "cards/north"), *["Europe/Copenhagen"] * 2)
    assert {*Trap.__struct_fields__} - {*SEASON_FIELDS} == {"name", "latitude", "longitude", "lines"}
    assert read(CLEAN, encoding="utf-8-sig", newline="\r\n") == [north, south]


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("56.2257", '"56.2257"'),
        ('"north"', '" north "'),
        ('"cards/south"', r"'cards\south'"),
        ('"cards/south"', '"./cards/south/"'),
        ("[0.0, 0.0, 1.0, 0.95]", '"0, 0, 1, 0.95"'),
        ("[0.0, 0.0, 1.0, 0.95]", "[\n  0, 0,\n  1, 0.95,\n]"),
    ],
)
def test_what_can_mean_one_thing_is_taken(read, clean, typed):
    assert read(CLEAN.replace(clean, typed)) == read(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed", "line", "cause"),
    [
        ("56.2257", "56,2257", 14, "decimal point"),
        ("= 56.2257", "=\xa056.2257", 14, "no-break space"),
        ('timezone = "Europe/Copenhagen"', "latitude = 56", 3, "belongs to one trap"),
        ("56.2257", "156", 14, "`latitude`"),
        ("56.2257", "nan", 14, "`latitude`"),
        ("latitude = 56.1712", "", 17, "both `latitude` and `longitude`"),
        ('"cards/north"', r'"cards\north"', 13, "backslash"),
        ('"cards/south"', r'"cards\south"', 19, "backslash"),
        ('"cards/south"', '"cards/north/old"', 19, "would count twice"),
        ('"south"', "“south”", 18, "straight quotes"),
        ('"south"', "south", 18, "straight quotes"),
        ('"south"', '"North"', 18, "line 12 has the name"),
        ('name = "south"', "", 17, "`name`"),
        ('frames = "cards/south"', "", 17, "needs `frames`"),
        ('frames = "cards/south"', 'frame = "cards/south"', 19, "Did you mean `frames`"),
        ("Europe/Copenhagen", "Copenhagen", 3, "Did you mean `Europe/Copenhagen`"),
        ('timezone = "Europe/Copenhagen"', "", 11, "needs a `timezone`"),
        ("[[trap]]\nname", "[[traps]]\nname", 11, "Did you mean `trap`"),
        ("[[trap]]\nname", "[trap]\nname", 17, "two brackets"),
        ("1.0, 0.95]", "1920, 1080]", 23, "fractions"),
        ("= 400", "= 0.4", 24, "`sheet_width_mm`"),
        ("sheet_width_mm = 400", 'contact = "Bo"', 24, "above the first"),
    ],
)
def test_a_fault_is_named_with_its_line(read, clean, typed, line, cause):
    with pytest.raises(PstnError, match=rf"line {line}\b") as raised:
        read(CLEAN.replace(clean, typed))
    assert cause in str(raised.value)


def test_a_species_list_is_checked_before_any_work(equivariant_bundle, tmp_path):
    (tmp_path / "season.toml").write_text(CLEAN + 'species = "none.txt"\n')
    flags = ("--db", tmp_path / "season.sqlite", "--model", equivariant_bundle)
    assert "line 25: There is no species list" in call("pstn-season", tmp_path / "season.toml", *flags, status=1).stderr
    assert not (tmp_path / "season.sqlite").exists()


def test_too_many_traps_are_refused(read):
    with pytest.raises(PstnError, match="over the limit"):
        read("[[trap]]\n" * (MAX_TRAPS + 1))


def test_a_mangled_file_is_read_or_refused_with_a_message(read):
    chance, refused = random.Random(0), 0
    values = [
        "[]",
        "{}",
        "true",
        "-1",
        "1e999",
        '""',
        '"~nobody"',
        "[[1]]",
        '["a"]',
        "2025-07-01",
        '"\\u0000"',
        "9" * 5000,
    ]
    for _ in range(600):
        lines = CLEAN.splitlines()
        for place in chance.sample(range(len(lines)), 2):
            key = chance.choice([*Trap.__struct_fields__, "trap", lines[place].partition("=")[0]])
            lines[place] = chance.choice([f"{key} = {chance.choice(values)}", "", chance.choice(lines)])
        try:
            assert all(trap.name for trap in read("\n".join(lines)))
        except PstnError:
            refused += 1
    assert 100 < refused < 600
