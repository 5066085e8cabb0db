"""The user's own columns, from their table to the counts and the exports."""

import json
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from framed import write_framed
from helpers import read_rows, run_command
from PIL import ExifTags, Image
from reviewing import save_table

from byop_lightning import Project, export, predict
from byop_lightning.io.own_columns import OwnColumns
from byop_lightning.io.readers import FeatureReader, TableReader
from byop_lightning.io.sources import read_source, source_of
from byop_lightning.project.project import workspace_of

SIZES = {"red": 8, "green": 8, "blue": 8}


def rows_for(folder, first_day):
    return [
        {
            "path": str(path),
            "site": ["007", "NA", "=2+2 <b>"][number % 3],
            "date": f"2026-03-{first_day + number % 2:02d}",
            "latitude": f"-33.{number}1",
            "birds": str(number) if number else "",
            "source": "camera",
        }
        for number, path in enumerate(sorted(Path(folder).rglob("*.png")))
    ]


@pytest.fixture
def week1():
    write_framed(Path("week1"), SIZES)
    rows = rows_for("week1", first_day=1)
    for number, row in enumerate(rows):
        row["label"] = "red" if "red" in row["path"] and number % 2 else ""
    save_table("week1.csv", rows[::-1])
    return rows


@pytest.fixture
def surveyed(week1, tiny_model):
    assert run_command("data=table", "data.file=week1.csv", *tiny_model, "hydra.run.dir=run") == 0
    return Project.open("run")


def in_order_of(rows, table):
    return table.set_index("id").loc[[str(Path(row["path"]).absolute()) for row in rows]]


def test_columns_reach_the_table_as_the_values_that_they_were(surveyed, week1):
    table = in_order_of(week1, surveyed.table())
    assert table["site"].tolist() == [row["site"] for row in week1]
    assert table["date"].tolist() == [row["date"] for row in week1]
    assert table["latitude"].tolist() == [float(row["latitude"]) for row in week1]
    assert table["birds"].tolist() == [pd.NA, *range(1, 24)]
    assert set(table["own_source"]) == {"camera"}
    assert set(table["source"]) == {"given", "guessed"}
    assert set(table["folder"]) == {"week1/red", "week1/green", "week1/blue"}


def test_columns_reach_every_export(surveyed, week1):
    for kind in ("csv", "folders", "fiftyone", "label_studio"):
        surveyed.export(kind, kind)
    for file in ("csv", "folders-manifest.csv", "run/dataset.csv"):
        rows = read_rows(file)
        assert {row["site"] for row in rows} == {"007", "NA", "'=2+2 <b>"}
        assert {row["latitude"] for row in rows} <= {row["latitude"] for row in week1}
    assert all(
        Path("folders", x["exported_as"]).is_file() for x in read_rows("folders-manifest.csv")
    )
    labels = json.loads(Path("fiftyone/labels.json").read_text())["labels"]
    tasks = json.loads(Path("label_studio").read_text())
    for facts in ([x["attributes"] for x in labels.values()], [x["data"] for x in tasks]):
        assert {each["site"] for each in facts} == {"007", "NA", "=2+2 <b>"}
        assert all(each["latitude"] < -33 for each in facts)


def test_our_own_table_brings_the_same_columns_into_a_new_run(surveyed):
    listing = TableReader(file="run/dataset.csv").read()
    ours = workspace_of(surveyed).labels.catalog
    assert listing.ids == ours.ids
    assert listing.columns.cells == ours.columns.cells


def test_a_run_that_trains_keeps_the_columns(week1, tiny_model):
    settings = ["data=table", "data.file=week1.csv", "experiment=uno", "num_novel=2", *tiny_model]
    assert run_command(*settings, "epochs=2", "hydra.run.dir=run") == 0
    table = in_order_of(week1, Project.open("run").table())
    assert table["site"].tolist() == [row["site"] for row in week1]


def test_the_next_table_needs_no_labels_and_may_bring_other_columns(surveyed):
    write_framed(Path("week2"), SIZES, seed=1)
    rows = [{"path": x["path"], "Site": "east", "date": x["date"]} for x in rows_for("week2", 10)]
    save_table("week2.csv", rows)
    surveyed.add("week2.csv")
    table = Project.open("run").table()
    later = table[table["batch"] == 2]
    assert set(later["site"]) == {"east"}
    assert set(later["source"]) == {"guessed"}
    assert later["latitude"].isna().all()

    counts = surveyed.counts("site,week")
    assert list(counts) == ["label", "site", "week", "images", "guessed", "estimate", "low", "high"]
    # The first of March is a Sunday.
    weeks = {"2026-02-23": 12, "2026-03-02": 12, "2026-03-09": 24}
    assert counts.groupby("week")["images"].sum().to_dict() == weeks
    by_site = counts.groupby(["label", "site"])["images"].sum()
    assert by_site[by_site > 0].to_dict() == table.groupby(["label", "site"]).size().to_dict()
    assert counts["guessed"].sum() == (table["source"] == "guessed").sum()
    assert export.main(["run=run", "format=counts", "by=site,week", "out=counts.csv"]) == 0
    assert [int(row["images"]) for row in read_rows("counts.csv")] == counts["images"].tolist()
    report = Path("run/report.html").read_text()
    assert "By site and week (date)" in report
    assert "=2+2 &lt;b&gt;" in report

    surveyed.undo()
    assert "east" not in set(surveyed.table()["site"])


def test_a_table_that_is_added_again_corrects_and_adds_columns(surveyed, week1):
    save_table("more.csv", [{"path": x["path"], "site": "north", "depth": 2} for x in week1[:5]])
    surveyed.add("more.csv", label_column="none")
    table = in_order_of(week1, Project.open("run").table())
    assert table["site"].tolist() == ["north"] * 5 + [row["site"] for row in week1[5:]]
    assert table["depth"].count() == 5


def test_a_wrong_column_is_refused_with_the_right_ones(surveyed, capsys):
    assert export.main(["run=run", "format=counts", "by=sight", "out=counts.csv"]) == 2
    assert "no column sight. Choose from site, date" in capsys.readouterr().err
    assert not Path("counts.csv").exists()


def test_folders_and_times_of_capture_come_from_the_files(tiny_model):
    for week, day in [("week1", 3), ("week2", 10)]:
        for number, path in enumerate(sorted(write_framed(Path(week), SIZES, day).rglob("*.png"))):
            exif = Image.Exif()
            exif[ExifTags.Base.DateTime] = "2030:01:01 00:00:00"  # When it was edited.
            exif.get_ifd(ExifTags.IFD.Exif)[36867] = f"2026:03:{day:02d} {number:02d}:30:00"
            (path.parent / "camera 1").mkdir(exist_ok=True)
            Image.open(path).save(path.parent / "camera 1" / f"{path.stem}.jpg", exif=exif)
            path.unlink()
    assert run_command("data=folder", "data.unlabeled=week1", *tiny_model, "hydra.run.dir=run") == 0
    project = Project.open("run")
    project.add("week2")
    assert project.table()["captured"].max() == datetime(2026, 3, 10, 23, 30)
    counts = project.counts(["folder:1", "week"]).groupby(["folder:1", "week"])["images"].sum()
    weeks = ["2026-03-02", "2026-03-09"]
    assert counts.to_dict() == {(kind, week): 8 for kind in SIZES for week in weeks}


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_file_with_types_keeps_them(week1, suffix):
    frame = pd.DataFrame({"path": [row["path"] for row in week1], "label": None})
    frame = frame.assign(day=date(2026, 3, 1), flash=True, depth=1.5, plot="12")
    frame.to_parquet("a.parquet") if suffix == "parquet" else frame.to_excel("a.xlsx")
    columns = TableReader(file=f"a.{suffix}").read().columns
    first = {name: columns.values(name)[0] for name in columns.cells}
    plot = "12" if suffix == "parquet" else 12
    wanted = {"day": datetime(2026, 3, 1), "flash": True, "depth": 1.5, "plot": plot}
    assert first == wanted | {"folder": "week1/blue"}


def test_columns_follow_their_rows_of_features():
    features = np.random.default_rng(0).normal(size=(4, 8))
    np.savez("a.npz", features=features, id=list("abcd"), camera=["1", "2", "3", "4"])
    save_table("a.csv", [{"id": "d", "label": "owl", "site": "x"}, {"id": "b", "site": "y"}])
    listing = FeatureReader(file="a.npz", labels="a.csv").read()
    rows = zip(listing.ids, *map(listing.columns.values, ["camera", "site"]), strict=True)
    assert sorted(rows) == [("a", "1", None), ("b", "2", "y"), ("c", "3", None), ("d", "4", "x")]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "02"], ["1", "02"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1.50", "2", "NA"], [1.5, 2.0, None]),
        (["12E3", "1"], ["12E3", "1"]),
        (["1" * 25], ["1" * 25]),
        (["TRUE", "", "false"], [True, None, False]),
    ],
)
def test_a_column_becomes_numbers_only_if_that_loses_nothing(cells, values):
    found = OwnColumns(size=len(cells), cells={"a": cells}).values("a")
    assert [(type(x), x) for x in found] == [(type(x), x) for x in values]


def test_own_cells_stay_as_typed_and_mean_nothing_to_us(week1, tiny_model):
    cells = {"status": "confirmed", "side": "left", "own_side": "right", "tiny": "-0.0000001"}
    rows = [row | cells | {"label": "red" * ("red" in row["path"])} for row in week1]
    save_table("week1.csv", rows)
    assert run_command("data=table", "data.file=week1.csv", *tiny_model, "hydra.run.dir=run") == 0
    assert read_rows("run/dataset.csv")[0].items() >= cells.items()
    (first, *_) = read_rows(Project.open("run").export("out", split=0.3) / "manifest.csv")
    assert first["side"] in ("train", "val")
    assert set(first.values()) >= set(cells.values())


def test_every_command_takes_a_table_without_labels(surveyed, tiny_model):
    write_framed(Path("week2"), {"red": 3, "blue": 3}, seed=1)
    save_table("week2.csv", rows_for("week2", first_day=8))
    assert predict.main(["run=run", "images=week2.csv", "out=found.csv"]) == 0
    assert len(read_rows("found.csv")) == 6
    assert run_command("data=table", "data.file=week2.csv", *tiny_model, "hydra.run.dir=two") == 0


@pytest.mark.parametrize("form", ["tokens.npy", "parts.parquet"])
def test_features_are_read_as_models_and_spark_write_them(form):
    features = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    np.save("tokens.npy", features[:, None])
    Path("parts.parquet").mkdir()
    Path("parts.parquet/_SUCCESS").touch()
    for number, part in enumerate(np.split(features, 2)):
        pd.DataFrame({"features": list(part)}).to_parquet(f"parts.parquet/part-{number}.parquet")
    kind, arguments = source_of(form, None, None)
    assert np.array_equal(read_source(kind, arguments, {}).features, features)
