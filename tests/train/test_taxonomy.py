"""Where a class's genus and family come from."""

from pathlib import Path

import pytest

from pstn.runtime import PstnError
from pstn.runtime.bundle.taxonomy import Lineage
from pstn.runtime.classification.species import allowed_classes
from pstn.train.data.layouts import Photo
from pstn.train.data.split import Collection
from pstn.train.data.taxonomy import find_taxonomy, read_table
from tests.helpers import REAL_DATA, needs_real_data

NO_PHOTOS = Collection(Path(), {})
PRONUBA = Lineage("Noctua pronuba", "Noctua", "Noctuidae", 17)


def from_table(tmp_path, text, *classes):
    (tmp_path / "taxonomy.csv").write_text(text, encoding="utf-8", newline="")
    return find_taxonomy(classes, NO_PHOTOS, read_table(tmp_path / "taxonomy.csv"))


@pytest.mark.parametrize(
    ("name", "lineage"),
    [
        ("noctua_pronuba", Lineage("Noctua pronuba", "Noctua")),
        ("noctua_janthina_-_janthe", Lineage("Noctua janthina - janthe", "Noctua")),
        ("mesapamea_spec", Lineage(genus="Mesapamea")),
        ("Eupithecia sp.", Lineage(genus="Eupithecia")),
        ("tortricidae", Lineage(family="Tortricidae")),
        ("Large Yellow Underwing", Lineage("Large Yellow Underwing")),
        ("17", Lineage("17")),
    ],
)
def test_what_a_name_says(name, lineage):
    assert find_taxonomy([name], NO_PHOTOS, None) == (lineage,)


def test_a_folder_tree_gives_the_family_and_a_genus_shares_it():
    photo = Photo(Path("Erebidae/Noctuidae/Noctua/Noctua comes/1.jpg"), "Noctua comes")
    found = find_taxonomy(["Noctua comes", "Noctua orbona"], Collection(Path("Erebidae"), {"": photo}), None)
    assert [lineage.family for lineage in found] == ["Noctuidae"] * 2


@pytest.mark.parametrize(
    "text",
    [
        "class,gbif_species,gbif_key,genus,family\nnoctua_pronuba,Noctua pronuba,17,Noctua,Noctuidae\n",
        "species,gbif_key,family\nNoctua\u00a0pronuba,17,\uff2eoctuidae.\n",
        "\ufeffDanish moths\r\n\r\nFamily;Genus;Species;GBIF key\r\nNOCTUIDAE; Noctua ;pronuba;17,0\r\n;;;\r\n",
        "class\torder\tfamily\tscientificName\ttaxonKey\nInsecta\tLepidoptera\tNoctuidae\tNoctua pronuba (L.)\t17\n"
        "Insecta\tLepidoptera\tErebidae\tArctia caja (L., 1758)\tNA\n",
    ],
)
def test_tables_as_people_keep_them(tmp_path, text):
    assert from_table(tmp_path, text, "noctua_pronuba") == (PRONUBA,)


def test_a_joined_class_is_placed_by_a_member_and_a_missing_one_is_named(tmp_path, caplog):
    text = "species,family,gbif_key\nNoctua janthe,Noctuidae,5\n"
    joined, missing = from_table(tmp_path, text, "noctua_janthina_-_janthe", "arctia_caja")
    assert (joined, missing.family) == (Lineage("Noctua janthina - janthe", "Noctua", "Noctuidae"), None)
    assert "no family for 1 classes, such as arctia_caja" in caplog.text


def test_a_species_list_may_use_the_scientific_name(tmp_path):
    classes = ("class_7", "class_8")
    taxonomy = from_table(tmp_path, "class,species,family\nclass_7,Noctua pronuba,Noctuidae\n", *classes)
    assert tuple(allowed_classes(["Noctua pronuba"], classes, taxonomy)) == ("class_7",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks headings"),
        ("class,genus\na_b,A\n", "a column `family`"),
        ("class,family\n", "no rows"),
        ("class,genus,family\na_b,A,Xidae\na_c,A,Yidae\n", "A is in Xidae on line 2, and in Yidae on line 3"),
        ("class,family,gbif_key\na_b,Xidae,1.77E+06\n", "line 2: '1.77E\\+06' is not a GBIF key"),
        ('class,family\n"a_b,Xidae\na_c,Xidae\n', "Close its quote"),
    ],
)
def test_a_wrong_table_is_named(tmp_path, text, message):
    with pytest.raises(PstnError, match=message):
        from_table(tmp_path, text, "a_b")


@needs_real_data
def test_every_class_of_eu_moths_gets_its_family():
    classes = (REAL_DATA / "eu-moths" / "class_names.txt").read_text().split()
    table = read_table(REAL_DATA / "eu-moths-taxonomy.csv")
    found = dict(zip(classes, find_taxonomy(classes, NO_PHOTOS, table), strict=True))
    assert all(lineage.genus and lineage.family for lineage in found.values())
    assert found["mesapamea_spec"] == Lineage(None, "Mesapamea", "Noctuidae")
    assert found["chlroclystis_v-ata"] == Lineage("Chloroclystis v-ata", "Chloroclystis", "Geometridae", 1989428)
