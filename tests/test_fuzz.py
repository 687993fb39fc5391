"""Each parser of our own, on seeded changes to a sound sample.

A harmless change must read as the sample does. Any other is refused with a message, or reads as what it says, which a
plain reading with the standard parsers decides.
"""

import csv
import io
import json
import random
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise, product

import msgspec
import pytest
from PIL import ExifTags, Image

from pstn.runtime.bundle.manifest import read_manifest
from pstn.runtime.classification.species import allowed_classes
from pstn.runtime.errors import PstnError
from pstn.runtime.names.checklist import Checklist
from pstn.runtime.names.traits import Lengths, Traits
from pstn.runtime.reports.deployment import read_deployments
from pstn.runtime.review.vocabulary import Vocabulary
from pstn.runtime.season.traps import read_season
from pstn.runtime.sources.camera.address import escaped_url, without_secrets
from pstn.runtime.sources.containers import read_container
from pstn.runtime.sources.media import inspect_file
from pstn.runtime.sources.timestamps import around_time, time_in_exif, time_in_name
from pstn.runtime.store.traps import Site
from pstn.train.comparison.plan import read_plan
from pstn.train.data.layouts import find_photos
from pstn.train.data.taxonomy import read_taxonomy
from pstn.train.detector.drawn_boxes import read_boxes
from pstn.train.detector.recipe import load_detector_recipe
from pstn.train.recipe import load_recipe
from tests.helpers import ROOT

TRIALS = 400
PIECES = [*"\"'[]{}=,;:./\\#@%-_ \t\n\r\x00\ufeffé²0~", "nan", "inf", "-1", "1e999", "9" * 30, "true", "[]", "{}"]
PIECES += ["null", '""', "..", "[[trap]]", " mm", "\\u0000", "2025-07-01"]
TOML_VALUES = ["nan", "inf", "-1", "0", "1e308", "9" * 18, "true", "[]", "[[]]", "[0]", '[""]', "{}", "{a=1}", '""']
TOML_VALUES += ['"\\u0000"', "2025-07-01", "64", "0.25", '"12"']


def mutations(sample, pieces=PIECES):
    """Yield copies in each of which up to three spans are deleted, or replaced by a piece or by another span."""
    draw = random.Random(0)
    for _ in range(TRIALS):
        text = sample
        for _ in range(draw.randint(1, 3)):
            start = draw.randrange(len(text) + 1)
            end = start + draw.choice([0, 1, 1, 2, 5, 20])
            other = draw.randrange(len(text) + 1)
            inserted = draw.choice([draw.choice(pieces), text[:0], text[other : other + 30]])
            text = text[:start] + inserted + text[end:]
        yield text


def other_values(sample):
    """Yield TOML with one value replaced. Most mutations break the syntax, and these reach the checks behind it."""
    lines = sample.splitlines()
    for index, line in enumerate(lines):
        key, equals, _ = line.partition(" = ")
        for value in TOML_VALUES if equals else ():
            yield "\n".join([*lines[:index], f"{key} = {value}", *lines[index + 1 :]])


def harmless_changes(sample):
    """Yield a text as other editors and systems save it."""
    yield "\ufeff" + sample
    yield "\n" + sample.rstrip("\n")
    for line_end in ("\r\n", "\r", "\n\n", " \n"):
        yield sample.replace("\n", line_end)


def as_saved(text):
    """Return the text that any reader sees in a file with this content."""
    return io.StringIO(text.removeprefix("\ufeff"), newline=None).read()


# Checklists.

HEADINGS = ["family", "species", "months", "length", "gbif_key", "synonyms", "notes"]
ROWS = [
    ["Noctuidae", "Noctua pronuba (L., 1758)", "6-10", "24-32 mm", "11", "Triphaena innuba", "common"],
    ["Saturniidae", "Aglia tau", "4-5, 8", "", "12", "", ""],
    ["Erebidae", "Arctia caja", "", "2.5-3 cm", "", "Chelonia caia; Euprepia confluens", "rare, by day"],
    ["Geometridae", "Operophtera brumata", "11-1", "9-12 mm", "14", "", ""],
]
CLASSES = ("noctua_pronuba", "aglia_tau", "arctia_caja", "operophtera_brumata", "biston_betularia")
TRAITS = {
    "noctua_pronuba": Traits(Lengths(24, 32), months=(6, 7, 8, 9, 10)),
    "aglia_tau": Traits(months=(4, 5, 8)),
    "arctia_caja": Traits(Lengths(25, 30)),
    "operophtera_brumata": Traits(Lengths(9, 12), months=(1, 11, 12)),
}
TAXA = [
    ("Noctua pronuba", "Noctuidae", 11, ("Triphaena innuba",)),
    ("Aglia tau", "Saturniidae", 12, ()),
    ("Arctia caja", "Erebidae", None, ("Chelonia caia", "Euprepia confluens")),
    ("Operophtera brumata", "Geometridae", 14, ()),
]
PLAIN_LIST = """Noctua pronuba (L., 1758); 24-32 mm
Aglia tau # and not Biston betularia
Arctia caja, 2.5 - 3 cm
9-12 mm	Operophtera brumata
"""


def as_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows(rows)
    return file.getvalue()


def taxon_of(entry):
    return entry.name, entry.lineage.family, entry.lineage.gbif_key, entry.synonyms


def read_checklist(path):
    """Return what --species allows, and what --taxonomy has on each line."""
    return allowed_classes(path, CLASSES), {entry.line: entry for entry in read_taxonomy(path).entries}


def traits_and_taxa(reading):
    allowed, entries = reading
    return allowed, sorted(taxon_of(entry) for entry in entries.values())


def months_said(cell):
    """Read months that are written as plain numbers. Return None for anything else."""
    period = r"(?:1[012]|[1-9])(?:-(?:1[012]|[1-9]))?"
    if not re.fullmatch(rf"({period}(, {period})*)?", cell):
        return None
    months = set()
    for first, last in re.findall(r"(\d+)-?(\d*)", cell):
        month = int(first)
        months.add(month)
        while last and month != int(last):
            month = month % 12 + 1
            months.add(month)
    return tuple(sorted(months))


def check_table(text, reading):
    allowed, entries = reading
    assert "biston_betularia" not in allowed
    lines = text.split("\n")
    if lines[0] != ",".join(HEADINGS):
        return
    # No damage reaches a row whose own line is whole.
    for number, line in enumerate(lines, 1):
        for row, label, taxon in zip(ROWS, CLASSES, TAXA, strict=False):
            if f"{line}\n" == as_csv([row]):
                assert label in allowed
                assert (taxon_of(entries[number]), entries[number].traits) == (taxon, TRAITS[label])
    # Each other row loses no cell, and has what stands under each heading.
    reader = csv.reader(io.StringIO(text.replace("\0", "?")), skipinitialspace=True)
    number = 1
    for cells in reader:
        row = dict.fromkeys(HEADINGS, "") | dict(zip(HEADINGS, cells, strict=False))
        if not row["family"].startswith("#"):
            assert not any(cell.strip() for cell in cells[len(HEADINGS) :])
            for label, (name, *_) in zip(CLASSES, TAXA, strict=False):
                if name in cells:
                    assert label in allowed
            if row["species"] in [sound[1] for sound in ROWS]:
                check_row(row, entries[number])
        number = reader.line_num + 1


def check_row(row, entry):
    assert row["species"].startswith(entry.name)
    assert (
        entry.lineage.family is None
        or entry.lineage.family.casefold() in row["family"].replace("\ufeff", "").casefold()
    )
    if re.fullmatch("[A-Z][a-z]+idae", row["family"]):
        assert entry.lineage.family == row["family"]
    if re.fullmatch("[1-9][0-9]{0,17}", row["gbif_key"]):
        assert entry.lineage.gbif_key == int(row["gbif_key"])
    assert months_said(row["months"]) in (None, entry.traits.months)
    check_lengths(row["length"], entry.traits.lengths)
    if row["length"].strip("- \t") and row["length"] not in ("nan", "null"):
        assert entry.traits.lengths or entry.unused_size  # Then the user is told.


def check_lengths(text, lengths):
    """Lengths must be two whole numbers of the text, side by side."""
    if lengths:
        numbers = [float(number.replace(",", ".")) for number in re.findall(r"\d+(?:[.,]\d+)?", text.replace("²", "2"))]
        scales = [scale for unit, scale in (("mm", 1), ("cm", 10)) if unit in text]
        assert lengths in [(least * scale, most * scale) for (least, most), scale in product(pairwise(numbers), scales)]


def check_plain_list(text, allowed):
    uncommented = [line.partition("#")[0] for line in text.split("\n")]
    if "biston_betularia" in allowed:
        assert any("betul" in line for line in uncommented)
    for label, sound_line in zip(CLASSES, PLAIN_LIST.splitlines(), strict=False):
        genus, epithet = label.capitalize().split("_")
        own_lines = [line for line in uncommented if epithet[:3] in line.replace("caia", "caja")]  # Both are in use.
        if label in allowed:  # A genus alone allows its species.
            assert own_lines or any(genus in line for line in uncommented)
        if label in allowed and len(own_lines) == 1:
            check_lengths(own_lines[0], allowed[label].lengths)
        if re.search(rf"(?m)^{genus} {epithet}($|[ ,;#])", text):
            assert label in allowed
        if sound_line in text.split("\n") and len(own_lines) == 1:
            assert allowed[label].lengths == TRAITS[label].lengths


def as_others_write_it(draw):
    """Write the table with its columns in another order, and in another dialect."""
    other_headings = {"species": "Scientific name", "months": "flight_period", "gbif_key": "taxonKey"}
    headings = [draw.choice([name, name.upper(), other_headings.get(name, name)]) for name in HEADINGS]
    empty = draw.choice(["", "NA", "-"])
    pad = draw.choice(["", " ", "\u00a0"])
    rows = [headings] + [[f"{pad}{cell or empty}{pad}" for cell in row] for row in draw.sample(ROWS, len(ROWS))]
    order = draw.sample(range(len(HEADINGS)), len(HEADINGS))
    rows = [[row[index] for index in order] for row in rows]
    last = rows[-1]
    last[order.index(HEADINGS.index("notes"))] = draw.choice(["", 'a "dark" form', "like\nBiston betularia", "x;y|z"])
    for extra in ([], [""] * len(HEADINGS), ["# Biston betularia", *HEADINGS], rows[0]):
        if draw.random() < 0.3:
            rows.insert(draw.randint(1, len(rows)), extra)
    if draw.random() < 0.3:
        rows = [[*row, "", ""] for row in rows]
    if draw.random() < 0.3:
        rows.insert(0, ["Moths of the heath, 2025"])
    return as_csv(rows, delimiter=draw.choice(",;\t|"), quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))


def slips(text):
    """Yield a table with one slip in its punctuation. None of them changes what its writer meant."""
    body = text.index("\n")
    for index in range(body, len(text) - 1):
        before, character, after = text[:index], text[index], text[index + 1 :]
        if character in ",\n" and before.count('"') % 2 == 0:
            yield f'{before}{character}"{after}'
            yield f"{before}{character},{after}"
        if character in '"\n':
            yield before + after
    for quoted in re.findall('"[^"]*"', text):
        yield text.replace(quoted, quoted.strip('"'))
    yield text.replace(",\n", ',"\n', 2)  # Ditto marks.
    for cells in csv.reader(text.splitlines()[1:]):
        yield text.replace(as_csv([cells]), as_csv([cells], delimiter=";"))


def test_a_table_reads_the_same_in_any_dialect(tmp_path):
    draw = random.Random(0)
    for _ in range(150):
        text = as_others_write_it(draw)
        (tmp_path / "table.csv").write_bytes(text.encode())
        assert traits_and_taxa(read_checklist(tmp_path / "table.csv")) == (TRAITS, sorted(TAXA)), text


@pytest.mark.parametrize("first_column", ["family", "species", "notes"])
def test_a_slip_in_a_tables_punctuation_is_refused_or_does_no_harm(tmp_path, first_column):
    first = HEADINGS.index(first_column)
    sample = as_csv([row[first:] + row[:first] for row in (HEADINGS, *ROWS)])
    for text in slips(sample):
        (tmp_path / "table.csv").write_bytes(text.encode())
        with suppress(PstnError):
            assert traits_and_taxa(read_checklist(tmp_path / "table.csv")) == (TRAITS, sorted(TAXA)), text


def test_a_name_added_below_a_table_counts_or_is_refused():
    assert "biston_betularia" in allowed_classes(["species,months", "Aglia tau,4-5", "Biston betularia"], CLASSES)
    for headings in ("family,species", "number,species"):
        with pytest.raises(PstnError, match="line 3"):
            allowed_classes([headings, ",Aglia tau", "Biston betularia"], CLASSES)


def test_a_stored_checklist_still_opens_with_a_row_that_a_file_is_refused_for():
    lines = ["species,months", "Aglia tau,4-5, 8"]
    with pytest.raises(PstnError, match="line 2 has 3 cells"):
        Checklist.of(lines)
    assert Checklist.from_text("\n".join(lines)).find("Aglia tau")


# Settings.


def example(name):
    lines = (ROOT / name).read_text(encoding="utf-8").splitlines(keepends=True)
    return "".join(line for line in lines if line.strip() and not line.startswith("#"))


def assert_as_said(found, said):
    """A trap's file may put a number in quotes, and spaces around text."""
    found = json.loads(msgspec.json.encode(found))
    if isinstance(said, str):
        said = said.strip() if isinstance(found, str) else float(said)
    elif isinstance(found, str):
        said = str(said)
    assert found == said
    assert isinstance(found, bool) == isinstance(said, bool)


def check_settings(text, settings):
    for key, value in msgspec.toml.decode(text).items():
        assert_as_said(getattr(settings, key), value)


def trap_tables(text):
    top = msgspec.toml.decode(text)
    tables = top.pop("trap", [{}])
    return [top | table for table in ([tables] if isinstance(tables, dict) else tables)]


def check_season(text, traps):
    for trap, table in zip(traps, trap_tables(text), strict=True):
        assert_as_said(trap.name, table["name"])
        assert trap.frames.endswith(str(table["frames"]).strip().replace("\\", "/").rpartition("/")[2].strip("."))
        for key in table.keys() & {"timezone", "region", "sheet_width_mm"}:
            assert_as_said(getattr(trap.settings, key), table[key])
        assert (trap.position is not None) == ("latitude" in table)
        for key in table.keys() & {"latitude", "longitude"}:
            assert_as_said(getattr(trap.position, key), table[key])


def read_north(path):
    return read_deployments(path, {"north": {None: Site("UTC")}}).at("north", None)


def check_deployment(text, deployment):
    [table] = [table for table in trap_tables(text) if str(table.get("name", "north")).strip() == "north"]
    if "coarsen_degrees" in table:
        for key in ("latitude", "longitude"):
            assert abs(getattr(deployment, key) - float(table.pop(key))) <= deployment.coarsen_degrees / 2
    for key in table.keys() & deployment.__struct_fields__:
        assert_as_said(getattr(deployment, key), table[key])
    assert (deployment.coarsen_degrees is None) == ("coarsen_degrees" not in table)


def check_plan(text, reading):
    plan, _ = reading
    check_settings(text, plan)


def check_manifest(text, manifest):
    said = json.loads(text)
    for key in ("classes", "input_size", "samples", "seed"):
        assert_as_said(getattr(manifest, key), said[key])


# Labelled photos.

EU_MOTHS = {
    "images.txt": "1 a.jpg\n2 b.jpg\n",
    "labels.txt": "1\n0\n",
    "class_names.txt": "a_b\nc_d\n",
    "tr_ID.txt": "0\n1\n",
}
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 64, "height": 48}],
    "annotations": [{"image_id": 1, "bbox": [4, 5, 20, 10], "iscrowd": 0}, {"image_id": 1, "bbox": [30, 20, 9, 9]}],
}


def eu_moths_format(name):
    def check(text, photos):
        texts = EU_MOTHS | {name: text}
        said = {file: [line.strip() for line in own.splitlines() if line.strip()] for file, own in texts.items()}
        assert [photo.label for photo in photos] == [said["class_names.txt"][int(n)] for n in said["labels.txt"]]
        assert [photo.fold for photo in photos] == [int(fold) for fold in said["tr_ID.txt"]]
        for photo, line in zip(photos, said["images.txt"], strict=True):
            if re.fullmatch(r"\d+ \w+\.jpg", line):
                assert photo.path.name == line.split()[1]

    return Format(EU_MOTHS[name], lambda path: find_photos(path.parent), check, beside=EU_MOTHS)


def read_insects(path):
    [image] = read_boxes(path.parent, ["train"])
    return [number for box in image.insects for number in (box.x, box.y, box.x + box.width, box.y + box.height)]


def corners_within_image(xs, ys):
    left, right = max(0, min(xs)), min(1, max(xs))
    top, bottom = max(0, min(ys)), min(1, max(ys))
    return [left, top, right, bottom] if left < right and top < bottom else []


def check_coco(text, corners):
    coco = json.loads(text)
    [image] = coco["images"]
    said = []
    for annotation in coco["annotations"]:
        x, y, width, height = (float(number) for number in annotation["bbox"])
        if not annotation.get("iscrowd"):
            xs = [edge / image["width"] for edge in (x, x + width)]
            said += corners_within_image(xs, [edge / image["height"] for edge in (y, y + height)])
    assert corners == pytest.approx(said)


def check_yolo(text, corners):
    said = []
    for words in filter(None, map(str.split, text.split("\n"))):
        assert not re.fullmatch(r"\d*\.\d*[1-9]\d*", words[0])  # The class is lost, and all numbers are shifted.
        numbers = [float(word) for word in words[1:]]
        if len(numbers) <= 5:
            x, y, width, height = numbers[:4]
            said += corners_within_image([x - width / 2, x + width / 2], [y - height / 2, y + height / 2])
        else:
            said += corners_within_image(numbers[::2], numbers[1::2])
    assert corners == pytest.approx(said)


@dataclass
class Format:
    sample: str
    read: Callable
    check: Callable
    """Takes an accepted text and what was read, and asserts that they agree."""
    meaning: Callable = lambda reading: reading
    """The part of a reading that a harmless change must leave alone."""
    beside: dict = field(default_factory=dict)


FORMATS = {
    "checklist.csv": Format(as_csv([HEADINGS, *ROWS]), read_checklist, check_table, traits_and_taxa),
    "species.txt": Format(PLAIN_LIST, lambda path: allowed_classes(path, CLASSES), check_plain_list),
    "season.toml": Format(example("examples/season.toml"), read_season, check_season),
    "season-as-deployment.toml": Format(example("examples/season.toml"), read_north, check_deployment),
    "deployment.toml": Format(example("examples/deployment.toml"), read_north, check_deployment),
    "recipe.toml": Format(
        example("train/recipes/fast.toml") + "kept_tokens = [9]\n", lambda path: load_recipe(str(path)), check_settings
    ),
    "detector.toml": Format(
        "width = 32\nside = 256\nthreshold = 0.4\n", lambda path: load_detector_recipe(str(path)), check_settings
    ),
    "plan.toml": Format(example("examples/swin-comparison.toml"), read_plan, check_plan),
    "manifest.json": Format(
        example("tests/format_1/equivariant.pstn/manifest.json"),
        lambda path: read_manifest(path.parent),
        check_manifest,
    ),
    "coco.json": Format(json.dumps(COCO, indent=0), read_insects, check_coco),
    "a.txt": Format("0 0.5 0.4 0.1 0.2\n0 0.1 0.1 0.2 0.1 0.2 0.3\n", read_insects, check_yolo),
    **{name: eu_moths_format(name) for name in EU_MOTHS},
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_text_file_is_refused_or_reads_as_what_it_says(name, tmp_path):
    form = FORMATS[name]
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg")
    for other, text in form.beside.items():
        (tmp_path / other).write_text(text)

    def read(text):
        (tmp_path / name).write_bytes(text.encode())
        return form.read(tmp_path / name)

    clean = read(form.sample)
    form.check(form.sample, clean)
    for text in harmless_changes(form.sample):
        assert form.meaning(read(text)) == form.meaning(clean), repr(text)
    refused = 0
    changed = 0
    for text in [*mutations(form.sample), *other_values(form.sample)]:
        try:
            reading = read(text)
        except PstnError:
            refused += 1
            continue
        changed += form.meaning(reading) != form.meaning(clean)
        try:
            form.check(as_saved(text), reading)
        except Exception as error:
            raise AssertionError(f"Misread: {text!r}") from error
    assert refused > 0
    assert changed > 0


# Names, addresses and binary files.


def test_a_time_in_a_name_or_in_exif():
    found = []
    for stem in [*mutations("141-2019-09-01T03-32-10-0400"), *mutations("20190901033210-00")]:
        time = time_in_name(stem)
        found.append(time)
        if time:
            assert len("".join(around_time(stem))) < len(stem)
    for taken, offset in zip(mutations("2019:09:01 03:32:10"), mutations("+02:00"), strict=True):
        exif = exif_taken_at(taken)
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.OffsetTimeOriginal] = offset
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.SubsecTimeOriginal] = offset
        found.append(time_in_exif(exif))
    assert None in found
    assert all(time.timestamp() > 0 for time in found if time)


def exif_taken_at(time):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    return exif


def test_a_cameras_password_stays_hidden_whatever_it_holds():
    for password in mutations("Ab1-Cd2"):
        address = f"rtsp://trap:secret{password}word@localhost:8554/stream"
        shown = [without_secrets(address)]
        try:
            shown.append(without_secrets(escaped_url(address)))
        except PstnError as error:
            shown.append(str(error))
        assert not any("secret" in text or "word@" in text for text in shown)


def test_a_name_that_a_reviewer_types():
    vocabulary = Vocabulary([], [])
    for text in mutations("Noctua janthina - janthe"):
        with suppress(PstnError):
            name = vocabulary.name(text)
            assert name.heading.isprintable()
            assert vocabulary.name(name.heading) == name


@pytest.mark.parametrize(
    "sample",
    [
        struct.pack(">I4sI4sI4s4xI4xII", 8, b"ftyp", 36, b"moov", 28, b"mvhd", 3_800_000_000, 600, 6000),
        b"\x1a\x45\xdf\xa3\x81\x00\x18\x53\x80\x67\x84abcd",
        b"RIFF\x08\x00\x00\x00AVI LIST",
    ],
    ids=["mp4", "matroska", "avi"],
)
def test_a_videos_container(sample, tmp_path):
    found = set()
    for content in [sample, *mutations(sample, [b"\x00", b"\x01", b"\xff", b"\xff" * 8, b"\0\0\0\1"])]:
        (tmp_path / "video").write_bytes(content)
        found.add(read_container(tmp_path / "video").is_cut_short)
    assert found == {False, True}


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_a_photos_header(tmp_path):
    path = tmp_path / "a.jpg"
    exif = exif_taken_at("2019:09:01 03:32:10")
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Model: "Trap"})
    Image.new("RGB", (8, 8)).save(path, exif=exif)
    content, times = path.read_bytes(), set()
    for header in mutations(content[:160], [b"\x00", b"\x01", b"\xff", b"\xff" * 4]):
        path.write_bytes(header + content[160:])
        times.add(inspect_file(path).header.inner_time)
    assert len(times) > 1
