"""pstn-photos, on downloads of our own making and a server of our own."""

import csv
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter
from datetime import datetime, timezone

import pytest
from filelock import FileLock
from PIL import ExifTags, Image

from pstn.runtime.names.lineage import Lineage
from pstn.train.data.split import Collection
from pstn.train.data.taxonomy import find_taxonomy
from pstn.train.gbif.addresses import AllowedAddress, may_connect
from pstn.train.gbif.archive import open_archive
from pstn.train.gbif.candidates import CandidateFinder
from pstn.train.gbif.pacing import MAX_FAILURES_IN_A_ROW, RateLimiter, retry_after_seconds
from tests.helpers import call, finish
from tests.test_commands import run_without
from tests.train.gbif_downloads import (
    DOI,
    PhotoServer,
    download_files,
    drawn_records,
    encoded,
    record,
    write_download,
    write_zip,
)


@pytest.fixture
def server():
    with PhotoServer() as running:
        yield running


@pytest.fixture
def out(tmp_path):
    return tmp_path / "moths"


@pytest.fixture
def fetch(server, out, tmp_path):
    def run(records, *flags, status=0):
        download = write_download(tmp_path / "download.zip", records)
        return call("pstn-photos", download, "--out", out, *server.flags, *flags, status=status)

    return run


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fetched(out):
    return sorted(row["url"].split("/", 3)[3] for row in rows_of(out / "photos.csv"))


def test_a_download_becomes_a_folder_with_credits_citation_and_taxonomy(fetch, server, out):
    sallow = {"species": "Cirrhia icteritia", "scientificName": "Xanthia icteritia (Hufnagel, 1766)", "speciesKey": "7"}
    unlicensed = {"identifier": server.link("b"), "license": ""}
    result = fetch([record(server.link("a"), **sallow), record(unlicensed, recordedBy="")])
    assert result.stdout == f"{out}: 2 photos of 2 species, 2 of them new\n"
    assert "1 photos state no licence" in result.stderr
    first, second = sorted(rows_of(out / "photos.csv"), key=lambda row: row["file"])
    credit = {"licence": "http://creativecommons.org/licenses/by/4.0/", "creator": "A. Photographer"}
    credit |= {"rights_holder": "A. Owner", "observer": "Ada", "date": "2024-07-01", "url": server.link("a")}
    credit |= {"occurrence": "https://www.gbif.org/occurrence/1000", "download": f"https://doi.org/{DOI}"}
    assert first.items() > credit.items()
    assert (second["licence"], second["observer"]) == ("", "A. Photographer")  # The record's CC0 is not the photo's.
    citation = (out / "citation.txt").read_text()
    assert all(part in citation for part in (DOI, "A portal (2024)", "Rights as supplied"))
    collection = Collection.read(out)
    assert {photo.path for photo in collection.photos.values()} == {out / first["file"], out / second["file"]}
    lineage = Lineage("Cirrhia icteritia", "Cirrhia", "Noctuidae", gbif_key=7, order="Lepidoptera")
    assert find_taxonomy(["Cirrhia icteritia"], collection, None) == (lineage,)
    assert collection.taxonomies[0].find("xanthia_icteritia").lineage == lineage
    assert [agent.partition("/")[0] for agent in server.user_agents] == ["pstn"]


def test_it_needs_no_torch_and_names_the_extra_that_it_needs(server, out, tmp_path):
    arguments = (write_download(tmp_path / "d.zip", [record(server.link("a"))]), "--out", out, *server.flags)
    assert "pip install 'pstn[photos]'" in run_without(["aiohttp"], "pstn-photos", *arguments).stderr
    done = run_without(["torch", "timm", "lightning", "onnx", "onnxruntime"], "pstn-photos", *arguments)
    assert (done.returncode, fetched(out)) == (0, ["a"]), done.stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), ["Adult", "Imago", "Unknown", "blank"]),
        (("--per-species", 2), ["Adult", "Imago"]),
        (("--stated-adults-only",), ["Adult", "Imago"]),
    ],
)
def test_only_adults_are_fetched_and_unstated_stages_come_last(fetch, server, flags, expected):
    stages = ("", "Larva", "Unknown", "Pupa", "Adult", "Egg", "Imago")
    records = [record(server.link(stage or "blank"), lifeStage=stage) for stage in stages]
    records += [
        record(server.link("absent"), occurrenceStatus="ABSENT"),
        record(server.link("genus"), species="", scientificName="Noctua Linnaeus, 1758"),
        record({"identifier": server.link("sound"), "type": "Sound"}),
    ]
    log = fetch(records, *flags).stderr
    assert sorted(server.asked) == expected
    assert "3 not adult" in log
    assert ("2 photos have no stated life stage" in log) == (not flags)


def test_photos_are_spread_over_observers_days_and_occurrences(fetch, server, out):
    busy = [record(server.link(f"busy/{n}/a"), server.link(f"busy/{n}/b")) for n in range(300)]
    other_day = record(server.link("other-day"), eventDate="2024-08-02")
    rare = [record(server.link(name), recordedBy=name) for name in ("Bo", "Cy")]
    fetch([*busy[:150], *rare, other_day, *busy[150:]], "--per-species", 4)
    assert [link.split("/")[0] for link in fetched(out)] == ["Bo", "Cy", "busy", "other-day"]
    fetch([*busy[:150], *rare, other_day, *busy[150:]], "--per-species", 30)
    assert len({row["occurrence"] for row in rows_of(out / "photos.csv")}) == len(server.asked) == 30


def test_memory_does_not_hold_the_rows(tmp_path):
    records = [record(f"http://127.0.0.1/{n}", recordedBy=f"No. {n}") for n in range(20_000)]
    with open_archive(write_download(tmp_path / "d.zip", records)) as archive:
        tracemalloc.start()
        try:
            found = CandidateFinder(archive, stated_adults_only=False).candidates({"Noctua pronuba": "a"}, 50)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert len(found["a"]) == 50
    assert peak < 50 * len(records)


def test_a_checklist_chooses_the_species_and_their_names(fetch, server, out, tmp_path):
    (tmp_path / "list.txt").write_text("noctua_pronuba\nXanthia icteritia = Cirrhia icteritia\nAglia tau\n")
    names = ("Noctua pronuba", "Xanthia icteritia", "Biston betularia")
    records = [record(server.link(str(n)), species=name) for n, name in enumerate(names)]
    assert "no photo for 1 of its species: Aglia tau" in fetch(records, "--species", tmp_path / "list.txt").stderr
    assert sorted(path.parent.name for path in out.glob("*/*")) == ["Cirrhia icteritia", "Noctua pronuba"]
    (tmp_path / "list.txt").write_text("Aglia tau\n")
    assert "names none of the download's" in fetch(records, "--species", tmp_path / "list.txt", status=1).stderr


def test_bad_links_are_passed_over_for_the_next_and_not_asked_again(fetch, server, out, monkeypatch):
    monkeypatch.setattr("pstn.train.gbif.fetching.MAX_BYTES", 1 << 20)
    noise = encoded(Image.effect_noise((64, 64), 50))
    bad = {
        server.link("gone", 404): "HTTP 404",
        server.link("page", 200, b"<html>", Content_Type="image/jpeg"): "not a usable image",
        server.link("half", 200, noise[: len(noise) // 2]): "not a usable image",
        server.link("dot", 200, encoded(Image.new("RGB", (1, 1)))): "not a usable image",
        server.link("huge", 200, Content_Length=1 << 40): "over the limit of 1 MB",
        server.link("unsized", 200, noise + bytes(2 << 20), Content_Length=None): "over the limit of 1 MB",
        server.link("loop", 302, Location="loop"): "too many redirects",
        "http://127.0.0.1:99999/": "not a valid link",
    }
    records = [record(link) for link in bad]
    records += [record(server.link(name, 200, noise)) for name in ("twin-a", "twin-b")]
    records += [record(server.link("moved", 301, Location="/good"), lifeStage="")]
    fetch(records, "--per-species", 2)
    skipped = {row["url"]: row["cause"] for row in rows_of(out / "skipped.csv")}
    assert skipped.items() > bad.items()
    assert Counter(skipped.values())["a copy of another photo"] == 1
    assert [link.partition("-")[0] for link in fetched(out)] == ["moved", "twin"]
    server.asked.clear()
    fetch(records, "--per-species", 9)
    assert server.asked == []


def test_more_candidates_are_read_when_the_first_ones_are_all_dead(fetch, server, out):
    dead = [record(server.link(f"dead/{n}", 404)) for n in range(60)]
    fetch([*dead, record(server.link("good"), lifeStage="")], "--per-species", 1)
    assert fetched(out) == ["good"]


def test_a_photo_of_two_species_is_not_fetched(fetch, server):
    fetch([record(server.link("sheet"), server.link("a")), record(server.link("sheet"), species="Noctua comes")])
    assert server.asked == ["a"]


def test_a_photo_is_reduced_and_stood_upright(fetch, server, out):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    fetch([record(server.link("large", 200, encoded(Image.new("RGB", (4000, 2000)), exif=exif)))])
    with Image.open(next(out.glob("*/*"))) as image:
        assert (image.format, image.size) == ("JPEG", (400, 800))


def test_a_server_that_never_finishes_is_left_and_asked_again_in_the_next_run(fetch, server, out, monkeypatch):
    def drip(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while not server.closing.wait(0.02):
            request.wfile.write(b".")

    server.answers["slow"] = drip
    with monkeypatch.context() as patched:
        patched.setattr("pstn.train.gbif.fetching.MAX_SECONDS", 0.3)
        assert "1 over the limit of 0.3 s" in fetch([record(server.link("slow"))], status=1).stderr
    server.answers.clear()
    fetch([record(server.link("slow"))])
    assert fetched(out) == ["slow"]


def test_a_busy_server_is_asked_again_unless_it_wants_a_long_wait(fetch, server, out):
    def busy_once(request):
        del server.answers["a"]
        request.answer(429, Retry_After=0)

    server.answers["a"] = busy_once
    later = [record(server.link(f"later/{n}"), lifeStage="") for n in range(5)]
    fetch([record(server.link("a"))])
    log = fetch([record(server.link("b", 503, Retry_After=86400)), *later], status=1).stderr
    assert server.asked == ["a", "a", "b"]
    assert "asks for a wait of over 10 minutes" in log
    assert "is usable, but 6 links failed for now" in log


def test_a_failing_server_is_given_up_on(fetch, server):
    log = fetch([record(server.link(str(n), 500)) for n in range(50)], status=1).stderr
    assert len(server.asked) == MAX_FAILURES_IN_A_ROW
    assert "No link gave a photo" in log


def test_a_server_gets_two_connections_and_each_request_waits_its_turn(fetch, server, monkeypatch):
    pauses = []

    def refuse_every_other_turn(limiter, now):
        pauses.append(limiter.pause)
        return 0.001 if len(pauses) % 2 else 0

    monkeypatch.setattr(RateLimiter, "take_turn", refuse_every_other_turn)
    fetch(drawn_records(server, 4), "--pause", 7)
    assert pauses == [7] * 2 * len(server.asked) == [7] * 40
    assert server.connections <= 2


def test_turns_keep_the_pause_and_the_wait_that_a_server_asks_for():
    limiter = RateLimiter(pause=2)
    assert [limiter.take_turn(now) for now in (100, 100.5, 102, 103)] == [0, 1.5, 0, 1]
    limiter.hold(103, 30)
    assert [limiter.take_turn(now) for now in (104, 133)] == [29, 0]
    noon = datetime(2025, 7, 1, 12, tzinfo=timezone.utc)
    headers = ("120", "Tue, 01 Jul 2025 12:05:00 GMT", "Tue, 01 Jul 2025 11:00:00 GMT", "soon", "", "-5")
    assert [retry_after_seconds(header, noon) for header in headers] == [120, 300, 0, 30, 30, 30]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_goes_on_without_fetching_again(fetch, server, out, tmp_path, stop, status):
    records = [record(server.link(str(n))) for n in range(5)] + [record(server.link("last"), lifeStage="")]
    reached = threading.Event()
    server.answers["last"] = lambda request: (reached.set(), server.closing.wait())
    arguments = map(str, (write_download(tmp_path / "d.zip", records), "--out", out, *server.flags))
    program = "from pstn.train.commands.photos import main; main()"
    process = subprocess.Popen([sys.executable, "-c", program, *arguments], stderr=subprocess.PIPE, text=True)
    assert reached.wait(120)
    process.send_signal(stop)
    finish(process, status)
    table = out / "photos.csv"
    table.write_bytes(table.read_bytes()[:-200])  # As if the last row had been cut short too.
    server.answers.clear()
    server.asked.clear()
    fetch(records)
    assert server.asked == ["last"]
    assert fetched(out) == [*"01234", "last"]
    assert (out / "citation.txt").read_text().count(DOI) == 1


def test_a_deleted_photo_is_replaced_by_another_and_an_edited_table_is_kept(fetch, server, out):
    records = [record(server.link(str(n))) for n in range(4)]
    fetch(records, "--per-species", 2)
    rows = [row | {"note": "seen"} for row in rows_of(out / "photos.csv")]
    with (out / "photos.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([list(rows[0]), *(row.values() for row in rows)])
    (out / rows[0]["file"]).unlink()
    fetch(records, "--per-species", 2)
    assert len(server.asked) == len(set(server.asked)) == 3
    assert len(list(out.glob("*/*"))) == 2
    assert [row["note"] for row in rows_of(out / "photos.csv")] == ["seen", "seen", None]


def test_a_corrected_taxonomy_is_kept_when_species_are_added(fetch, server, out):
    fetch([record(server.link("a"))])
    table = out / "taxonomy.csv"
    table.write_bytes(table.read_bytes().replace(b"Noctuidae", b"Erebidae"))
    fetch([record(server.link("a")), record(server.link("b"), species="Noctua comes")])
    families = {row["species"]: row["family"] for row in rows_of(table)}
    assert families == {"Noctua comes": "Noctuidae", "Noctua pronuba": "Erebidae"}


def test_our_own_server_gets_no_connection_unless_it_is_allowed(server, out, tmp_path, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **named: resolve("127.0.0.1", *rest, **named))
    records = [record(server.link("a")), record(f"http://photos.test:{server.server_port}/b")]
    arguments = (write_download(tmp_path / "d.zip", records), "--out", out)
    assert "2 private address, which --allow-address" in call("pstn-photos", *arguments, status=1).stderr
    assert server.connections == 0
    call("pstn-photos", *arguments, *server.flags)
    assert fetched(out) == ["a", "b"]


def test_a_redirect_is_held_to_the_same_rules(fetch, server, out, tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "private.png")
    with PhotoServer() as other:
        targets = [other.link("a"), (tmp_path / "private.png").as_uri(), f"ftp://{other.address}/a"]
        redirects = [server.link(str(n), 302, Location=target) for n, target in enumerate(targets)]
        log = fetch([record(link) for link in (*redirects, *targets[1:])], status=1).stderr
    assert (other.connections, len(server.asked), fetched(out)) == (0, 3, [])
    assert "4 not an http or https link; 1 private address" in log


def test_the_address_rule():
    private = """127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 240.0.0.1
        255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1
        2002:a00:1:: localhost 2130706433"""
    public = "93.184.215.14 172.32.0.1 2a00:1450::1 ::ffff:93.184.215.14 64:ff9b::5db8:d70e"
    assert [host for host in (*private.split(), *public.split()) if may_connect(host, 80, ())] == public.split()
    allowed = [AllowedAddress.parse(text) for text in ("10.0.0.1", "10.0.0.2:8080", "[fd00::1]:81", "fd00::2")]
    hosts = ("10.0.0.1", "10.0.0.2", "10.0.0.3", "fd00::1", "fd00::2")
    assert [host for host in hosts if may_connect(host, 8080, allowed)] == ["10.0.0.1", "10.0.0.2", "fd00::2"]
    assert [host for host in hosts if may_connect(host, 81, allowed)] == ["10.0.0.1", "fd00::1", "fd00::2"]
    assert "in numbers" in call("pstn-photos", "d.zip", "--out", "a", "--allow-address", "nas", status=2).stderr


def test_the_archives_text_stays_text(fetch, server, out, tmp_path):
    medium = {"identifier": server.link("a"), "creator": '=1+1,"x', "rightsHolder": "Bø\x1b[2J\r"}
    records = [record(medium, gbifID="../../7", species="Noctua pronuba/../..", family="../..", recordedBy="@Ada")]
    fetch([*records, record(server.link("b"), species="../up"), record(server.link("c"), species="/up there")])
    [row] = rows_of(out / "photos.csv")
    assert (row["creator"], row["observer"], row["rights_holder"]) == ("'=1+1,\"x", "'@Ada", "Bø [2J")
    assert row["file"].startswith("Noctua pronuba/7-")
    assert list(tmp_path.rglob("*.jpg")) == [out / row["file"]]


def test_damaged_rows_are_named_and_the_rest_is_fetched(server, out, tmp_path):
    files = download_files([record(server.link("a"), recordedBy='"Ada'), record(server.link("b"))])
    heading, rows = files["occurrence.txt"].split(b"\n", 1)
    files["occurrence.txt"] = b"\n".join([heading, b"1\tshort", b"\xff", b"x" * (3 << 20), rows])
    repacked = write_zip(tmp_path / "d.zip", {f"unpacked/{name}": content for name, content in files.items()})
    log = call("pstn-photos", repacked, "--out", out, *server.flags, status=1).stderr
    assert fetched(out) == ["a", "b"]
    for cause in ("line 2 is left out: it has 2 cells", "line 3 is left out: it is not UTF-8", "1 MB", "but 3 rows"):
        assert log.count(cause) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: {"0012345-240101.csv": files["occurrence.txt"]}, "A Simple download has no links"),
        (lambda files: files | {"meta.xml": files["meta.xml"].replace(b"Multimedia", b"Other")}, "no multimedia table"),
        (lambda files: files | {"meta.xml": files["meta.xml"].replace(b'"3"', b'"x"')}, "meta.xml in"),
        (lambda files: {"meta.xml": files["meta.xml"]}, "lacks its 'occurrence.txt'"),
        (lambda files: files | {"multimedia.txt": b""}, "no adult with a photo"),
        (None, "not a whole ZIP file"),
    ],
)
def test_another_kind_of_download_is_told_what_to_ask_gbif_for(out, tmp_path, change, message):
    files, path = download_files([record("a.jpg")]), tmp_path / "d.zip"
    if change:
        write_zip(path, change(files))
    else:
        path.write_bytes(files["occurrence.txt"])
    log = call("pstn-photos", path, "--out", out, status=1).stderr
    assert message in log
    assert "Darwin Core Archive" in log
    assert not out.exists()


def test_a_folder_in_other_use_is_refused(fetch, server, out):
    out.mkdir()
    with FileLock(out / ".lock"):
        assert "Another pstn-photos" in fetch([record(server.link("a"))], status=1).stderr
    (out / "Noctua comes").mkdir()
    assert "holds other files" in fetch([record(server.link("a"))], status=1).stderr
    assert server.asked == []
