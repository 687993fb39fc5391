from datetime import date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from PIL import ExifTags, Image

from pstn.runtime import PstnError
from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.media import inspect_file
from pstn.runtime.sources.plan import frames_as_given
from pstn.runtime.sources.timestamps import named_zone, night_of
from tests.runtime.cards import save
from tests.runtime.scenes import scene, write_video
from tests.runtime.videos import encode

ZONE = ZoneInfo("Europe/Copenhagen")


def time_of(path, resolver=None):
    (resolver or TimeResolver(ZONE)).set_stated_time(file := inspect_file(Path(path)))
    return file.time and file.time.isoformat(), file.time_source


def with_exif(path, **tags):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    Image.new("RGB", (8, 8)).save(path, exif=exif)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "141-20190901033210-00.jpg",
        "IMG_20190901_033210.jpg",
        "190903-20190901033210.jpg",
        "liftAlce_2019_09_01__03_32_10_HDR0.jpg",
        "2019-09-01T03:32:10.png",
        "2019-09-01 03.32.10.jpg",
        "WhatsApp Image 2019-09-01 at 3.32.10 AM.jpg",
        "20190901T013210Z.jpg",
        "2019-08-31T21-32-10-0400.jpg",
        "2019-09-01T07:02:10+05:30.jpg",
    ],
)
def test_a_name_gives_the_time(name):
    assert time_of(name) == ("2019-09-01T03:32:10+02:00", "filename")


@pytest.mark.parametrize(("clock", "hour"), [("10.30.15\u202fPM", 22), ("12.30.15 AM", 0), ("12.30.15 pm", 12)])
def test_a_twelve_hour_clock_is_read(clock, hour):
    assert time_of(f"2025-07-01 at {clock}.jpg")[0] == f"2025-07-01T{hour:02}:30:15+02:00"


@pytest.mark.parametrize("name", ["IMG_0042.jpg", "01-09-2019 03.32.10.jpg", "20191341033210.jpg", "2019-09-01.jpg"])
def test_no_time_is_guessed(name):
    assert time_of(name) == (None, None)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"DateTimeOriginal": "2019:09:01 03:32:10"}, "2019-09-01T03:32:10+02:00"),
        ({"DateTimeOriginal": "2019:09:01 03:32:10", "SubsecTimeOriginal": "25"}, "2019-09-01T03:32:10.250000+02:00"),
        ({"DateTimeOriginal": "2019:09:01 01:32:10", "OffsetTimeOriginal": "+00:00"}, "2019-09-01T03:32:10+02:00"),
        ({"DateTimeOriginal": "2019:09:01 03:32:10", "OffsetTimeOriginal": "   :  "}, "2019-09-01T03:32:10+02:00"),
        ({"DateTimeOriginal": "0000:00:00 00:00:00"}, None),
        ({"DateTimeDigitized": "2019:09:01 03:32:10"}, "2019-09-01T03:32:10+02:00"),
        ({"DateTimeDigitized": "2019:09:01 01:32:10", "OffsetTimeDigitized": "+00:00"}, "2019-09-01T03:32:10+02:00"),
        ({"DateTimeOriginal": "0000:00:00 00:00:00", "DateTime": "2019:09:01 03:32:10"}, "2019-09-01T03:32:10+02:00"),
        ({"DateTimeOriginal": "2019:09:01 03:32:10", "DateTime": "2020:01:05 12:00:00"}, "2019-09-01T03:32:10+02:00"),
    ],
)
def test_exif_gives_the_time(tmp_path, tags, expected):
    assert time_of(with_exif(tmp_path / "a.jpg", **tags))[0] == expected


@pytest.mark.parametrize("tag", ["DateTime", "DateTimeOriginal"])
def test_a_time_in_exifs_main_directory_is_read(tmp_path, tag):
    path = save(tmp_path / "a.jpg", scene(), **{tag: "2019:09:01 03:32:10"})
    assert time_of(path) == ("2019-09-01T03:32:10+02:00", "exif")


def test_a_name_overrules_the_time_at_which_a_photo_was_edited(tmp_path):
    path = save(tmp_path / "20190901033210.jpg", scene(), DateTime="2020:01:05 12:00:00")
    assert time_of(path) == ("2019-09-01T03:32:10+02:00", "filename")


def test_a_disagreement_is_told_once_and_the_user_may_choose(tmp_path, caplog):
    path, resolver = (
        with_exif(tmp_path / "20190901033210.jpg", DateTimeOriginal="2019:09:01 02:32:10"),
        TimeResolver(ZONE),
    )
    assert time_of(path, resolver) == time_of(path, resolver) == ("2019-09-01T02:32:10+02:00", "exif")
    assert caplog.text.count("its filename 2019-09-01 03:32:10") == 1
    assert time_of(path, TimeResolver(ZONE, "filename")) == ("2019-09-01T03:32:10+02:00", "filename")


def test_a_name_overrules_the_exif_of_a_clock_that_was_never_set(tmp_path):
    path = with_exif(tmp_path / "20190901033210.jpg", DateTimeOriginal="1970:01:01 00:00:09")
    assert time_of(path) == ("2019-09-01T03:32:10+02:00", "filename")


def test_the_repeated_hour_follows_the_order_of_the_files():
    resolver, clocks = TimeResolver(ZONE), ["015000", "021000", "025000", "021000", "025000", "031000"]
    times = [datetime.fromisoformat(time_of(f"20251026{clock}.jpg", resolver)[0]) for clock in clocks]
    assert [(time.timestamp() - times[0].timestamp()) / 60 for time in times] == [0, 20, 60, 80, 120, 140]


@pytest.mark.parametrize("evening", [date(2025, 3, 29), date(2025, 10, 25)])
def test_a_night_runs_from_noon_to_noon_across_daylight_saving(evening):
    def night(day, hour, minute):
        return night_of(datetime(2025, evening.month, evening.day + day, hour, minute, tzinfo=ZONE))

    assert night(0, 11, 59) < night(0, 12, 0) == evening == night(1, 11, 59) < night(1, 12, 0)


def test_a_videos_frames_count_elapsed_time_from_its_name(tmp_path):
    path = write_video(tmp_path / "20250330_015959.avi", [scene()] * 3)
    times = [frame.time.isoformat()[11:] for frame in frames_as_given([path], TimeResolver(ZONE))]
    assert times == ["01:59:59+01:00", "03:00:00+02:00", "03:00:01+02:00"]


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mov", "clip.mkv"])
def test_a_video_gives_its_creation_time(tmp_path, name):
    path = encode(tmp_path / name, [scene()], created="2025-07-01T20:00:00Z")
    assert time_of(path) == ("2025-07-01T22:00:00+02:00", "video")


@pytest.mark.parametrize("name", ["Copenhagen", "+02:00", "Europe", "../etc"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(PstnError, match="is not a time zone"):
        named_zone(name)
