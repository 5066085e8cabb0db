"""Dates and a survey's tables, as people, cameras and other tools write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from framed import write_framed
from helpers import read_rows, run_command
from PIL import ExifTags, Image
from reviewing import save_table

from byop_lightning import InputError, Project
from byop_lightning.io.images.decoding import time_of_capture
from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.io.readers import FeatureReader
from byop_lightning.project.estimates.breakdown import Breakdown

ORIGINAL = ExifTags.Base.DateTimeOriginal
DIGITIZED = ExifTags.Base.DateTimeDigitized


def periods(field, date_format=None, **cells):
    size = len(next(iter(cells.values())))
    return Breakdown(OwnColumns(size=size, cells=cells, date_format=date_format)).cells(field)


def with_exif(path, picture, edited=None, **stamps):
    exif = Image.Exif()
    if edited:
        exif[ExifTags.Base.DateTime] = edited
    for name, stamp in stamps.items():
        exif.get_ifd(ExifTags.IFD.Exif)[{"taken": ORIGINAL, "digitized": DIGITIZED}[name]] = stamp
    picture.save(path, exif=exif)
    return Path(path)


def read_with(**columns):
    np.save("a.npy", np.random.default_rng(0).normal(size=(4, 8)))
    pd.DataFrame(columns).to_csv("a.csv", index=False)
    return FeatureReader(file="a.npy", labels="a.csv").read()


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-03-04T23:30:00+09:00", "2026-03-25"],
        ["04/03/2026", "25/03/2026 18:00"],
        ["3/4/26 6:00 PM", "3/25/26"],
        ["04.03.2026", "25.03.2026"],
        ["2026:03:04 10:00:00", "2026/03/25"],
        ["20260304", "20260325.0"],
        ["4 Mar 2026", "25 March 2026"],
        ["04-Mar-26", "March 25, 2026"],
    ],
)
def test_dates_are_read_as_people_write_them(cells):
    assert periods("day", when=[*cells, ""]) == ["2026-03-04", "2026-03-25", ""]


def test_a_year_of_two_digits_lies_in_the_past():
    assert periods("year", when=["31/12/98", "31/12/25"]) == ["1998", "2025"]


@pytest.mark.parametrize("gap", ["NA", "#N/A", "NaT", "unknown"])
def test_a_gap_in_the_users_dates_does_not_hand_the_count_to_the_camera(gap):
    cameras = ["2001-01-01 10:00:00"] * 3
    weeks = periods("week", date=["2026-03-04", gap, "2026-03-09"], captured=cameras)
    assert weeks == ["2026-03-02", "", "2026-03-09"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [("when", ["2026-03-04", "2026-03-05", "2026-03-32"]), ("date", ["46085", "46086", "46087"])],
)
def test_a_cell_that_is_no_date_is_named_and_the_camera_is_not_asked(name, cells):
    with pytest.raises(InputError, match=f"In the column {name}, .* is no date"):
        periods("week", **{name: cells}, captured=["2001-01-01 10:00:00"] * 3)


def test_a_date_without_a_time_has_no_hour():
    with pytest.raises(InputError, match="date has no time of day"):
        periods("hour", date=["2026-03-04"])


@pytest.mark.parametrize("times", [["003000", "235959"], ["3000", "235959"], ["0030", "2359"]])
def test_ecotaxas_date_and_time_belong_together(times):
    cells = {"object_date": ["20261230"] * 2, "object_annotation_date": ["20270101"] * 2}
    assert periods("hour", **cells, object_time=times) == ["00", "23"]
    assert periods("day", **cells) == ["2026-12-30"] * 2


def test_numbers_are_no_dates():
    cells = {"id": ["10000001", "99990101"], "size": ["202634", "202635"], "v": ["1.2", "1.3"]}
    assert Breakdown(OwnColumns(size=2, cells=cells)).time_columns == []


def test_unclear_dates_are_named_when_the_table_is_read_and_a_setting_settles_them(capsys):
    features = np.eye(8)[np.arange(40) % 2] + np.random.default_rng(0).normal(0, 0.05, (40, 8))
    np.savez("a.npz", features=features, date=["02/06/2026", "02/07/2026"] * 20)
    assert run_command("data=features", "data.file=a.npz", "hydra.run.dir=run") == 0
    assert "data.date_format=%d/%m/%Y" in capsys.readouterr().err
    project = Project.open("run")
    with pytest.raises(InputError, match="02/06/2026 may have the day or the month first"):
        project.counts("month")
    project.add("a.npz", date_format="%d/%m/%Y")
    assert set(Project.open("run").counts("month")["month"]) == {"2026-06", "2026-07"}

    settings = ["data=features", "data.file=a.npz", "data.date_format=%m/%d/%Y"]
    assert run_command(*settings, "hydra.run.dir=other") == 0
    assert set(Project.open("other").counts("month")["month"]) == {"2026-02"}
    assert run_command(*settings[:2], "data.date_format=DD/MM/YYYY", "hydra.run.dir=no") == 2
    assert "fits no column" in capsys.readouterr().err


def test_only_validated_rows_of_ecotaxa_are_labels():
    statuses = ["validated", "predicted", "dubious", ""]
    listing = read_with(
        object_annotation_category=["a", "b", "c", ""], object_annotation_status=statuses
    )
    assert listing.labels == ["a", "", "", ""]


def test_a_failed_formula_is_no_label():
    assert read_with(label=["a", "#N/A", "#REF!", "a"]).class_names == ["a"]


def test_parquet_keeps_a_size_in_bytes_and_a_short_float():
    features = list(np.random.default_rng(0).normal(size=(3, 8)))
    columns = {"size_bytes": [1, 2, 3], "depth": np.float32([0.1, np.nan, 2])}
    pd.DataFrame({"features": features, **columns}).to_parquet("a.parquet")
    cells = FeatureReader(file="a.parquet").read().columns.cells
    assert cells == {"size_bytes": ["1", "2", "3"], "depth": ["0.1", "", "2"]}


@pytest.mark.parametrize(
    ("stamps", "time"),
    [
        ({"taken": "2026:03:04 24:04:20"}, "2026-03-04 00:04:20"),
        ({"edited": "2030:01:01 00:00:00"}, ""),
        (
            {"taken": "    :  :     :  :  ", "digitized": "2026:03:04 10:00:00"},
            "2026-03-04 10:00:00",
        ),
        ({"taken": "0000:00:00 00:00:00"}, ""),
        ({"taken": "soon"}, ""),
    ],
)
def test_exif_gives_the_time_of_capture_or_none(stamps, time):
    assert time_of_capture(with_exif("a.jpg", Image.new("RGB", (4, 4)), **stamps)) == time


def test_times_that_are_corrected_in_place_count_once_and_the_answers_stay(tiny_model):
    paths = sorted(write_framed(Path("week"), {"red": 6, "blue": 6}).rglob("*.png"))

    def stamp(year):
        for path in paths:
            with_exif(
                path, Image.open(path).copy(), "2030:01:01 00:00:00", taken=f"{year}:03:04 10:00:00"
            )

    stamp(2001)
    assert run_command("data=folder", "data.unlabeled=week", *tiny_model, "hydra.run.dir=run") == 0
    project = Project.open("run")
    project.answer({paths[0]: "mine"})
    stamp(2026)
    assert project.add("week").num_images == 0
    assert project.counts("year").groupby("year")["images"].sum().to_dict() == {"2026": 12}
    assert project.add("week").num_images == 0
    rows = read_rows(project.export("all.csv", "csv"))
    assert len(rows) == 12
    assert [row["id"] for row in rows if row["source"] == "confirmed"] == [str(paths[0].absolute())]

    # Another picture under an old name is another image.
    Image.open(paths[-1]).rotate(90).point(lambda value: 255 - value).save(paths[1])
    assert project.add("week").num_images == 1


def test_a_spreadsheets_dates_give_the_same_weeks():
    save_table("a.csv", [{"row": row, "date": f"{row + 13}/03/2026"} for row in range(4)])
    frame = pd.DataFrame({"row": range(4), "date": pd.date_range("2026-03-13", periods=4)})
    frame.to_excel("a.xlsx", index=False)
    np.save("a.npy", np.random.default_rng(0).normal(size=(4, 8)))
    for table in ("a.csv", "a.xlsx"):
        columns = FeatureReader(file="a.npy", labels=table).read().columns
        assert Breakdown(columns).cells("week") == ["2026-03-09"] * 3 + ["2026-03-16"]
