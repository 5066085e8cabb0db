"""No answer is lost or overruled: by an old table, a lost file or a fork."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read_rows
from reviewing import (
    BLUE,
    KINDS,
    YELLOW,
    ids_of,
    labels_of,
    run_on,
    save_table,
    write_batch,
)

from byop_lightning import Project
from byop_lightning.cli import review
from byop_lightning.project.project import workspace_of
from byop_lightning.utils.errors import InputError


def exported(project):
    return {row["id"]: row for row in read_rows(project.export("table.csv", "csv"))}


def read_back(project, rows):
    save_table("table.csv", list(rows.values()))
    project.read_answers("table.csv")


def said(project):
    table = project.table().query("source == 'confirmed'")
    return dict(zip(table["id"], table["label"], strict=True))


def test_an_untouched_table_undoes_no_later_work(project):
    blue = ids_of(project, "blue")
    project.accept(BLUE, blue[:10])
    rows = exported(project)
    project.reject(dict.fromkeys(blue[:5], BLUE))
    project.answer({blue[5]: "jay"})
    before = project.table()
    read_back(project, rows)
    assert project.table().equals(before)


@pytest.mark.parametrize(("column", "text"), [("label", "tit"), ("source", "confirmed")])
def test_an_edit_that_clashes_with_a_later_answer_is_reported(project, caplog, column, text):
    first, second = ids_of(project, "blue")[:2]
    rows = exported(project)
    project.answer({first: "jay"})
    rows[first][column] = text
    rows[second]["label"] = "wren"
    read_back(project, rows)
    assert said(project) == {first: "jay", second: "wren"}
    assert "another answer after the table was written: 22." in caplog.text


def test_an_old_table_may_use_a_name_that_has_changed(project):
    project.name(BLUE, "sky")
    rows = exported(project)
    project.name("sky", "azure")
    blue = ids_of(project, "blue")
    for image in blue[:12]:
        rows[image]["label"] = ""
    rows[ids_of(project, "dark")[0]]["label"] = "sky"
    read_back(project, rows)
    assert len(workspace_of(project).labels.excluded) == 12
    assert "azure" not in set(labels_of(project)[blue[:12]])
    assert list(said(project).values()) == ["azure"]


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [("label", "1", "class 001"), ("label", "hÃ©ron", "class héron"), ("source", "yes", "is yes")],
)
def test_a_cell_that_a_spreadsheet_has_changed_is_named(project, column, text, message):
    project.name(BLUE, "001")
    project.name(YELLOW, "héron")
    project.answer({ids_of(project, "blue")[0]: "001", ids_of(project, "yellow")[0]: "héron"})
    before = said(project)
    rows = exported(project)
    for row in rows.values():
        row["label"] = row["label"].replace("é", "Ã©").replace("001", "1")
        row["written_as"] = row["label"]
    read_back(project, rows)
    rows[ids_of(project, "dark")[0]][column] = text
    with pytest.raises(InputError, match=f"Line 102 .*{message}"):
        read_back(project, rows)
    assert said(project) == before


@pytest.fixture
def fork(project, squares):
    """Week 2, made from the project after one answer."""
    project.answer({ids_of(project, "dark")[0]: "crow"})
    Path("week2").mkdir()
    write_batch(Path("week2"), {"white": 15}, batch="b")
    assert run_on(Path("week2").absolute(), "fork", "previous=run") == 0
    return Project.open("fork")


def test_a_fork_is_not_overwritten_with_the_answers_that_it_carries(fork, squares):
    assert run_on(squares, "fork", "overwrite=true") == 2
    assert "crow" in said(Project.open("fork")).values()


def test_a_fork_is_told_of_later_answers_and_joins_them(project, fork, capsys):
    crow = ids_of(project, "dark")[0]
    first, second, third = ids_of(project, "yellow")[:3]
    project.name(BLUE, "sky")
    project.answer({crow: "raven", first: "sun", second: "sun"})
    project.reject({third: YELLOW})
    fork.answer({second: "lemon"})
    assert review.main(["run=fork", "join=run"]) == 0
    assert said(fork) == {crow: "raven", first: "sun", second: "lemon"}
    assert set(labels_of(fork)[ids_of(project, "blue")]) == {"sky"}
    assert labels_of(fork)[third] != YELLOW

    capsys.readouterr()
    Project.open("fork")
    assert not capsys.readouterr().err
    fork.undo()
    Project.open("fork")
    assert "join=" in capsys.readouterr().err


@pytest.mark.parametrize("folder", ["kiwi", "Kiwi"])
def test_a_later_label_goes_to_the_class_that_has_its_name_now(project, folder):
    project.name("grün", "kiwi")
    project.name("kiwi", "lime")
    project.name(BLUE, "kiwi")
    np.savez("more.npz", features=np.eye(24)[:1], label=[folder], id=["new"])
    project.add("more.npz")
    assert labels_of(project)["new"] == "kiwi"
    assert project.counts().set_index("label")["images"]["kiwi"] == 50


def test_features_that_differ_by_rounding_keep_their_answers(squares):
    arrays = np.load(squares / "features.npz")
    for name, error in [("first", 0), ("second", 1e-6)]:
        Path(name).mkdir()
        features = np.r_[arrays["features"] + error, np.eye(24)[5:6]][: 135 + bool(error)]
        labels = [*arrays["label"], "white"][: len(features)]
        ids = [f"i{row}" for row in range(len(features))]
        np.savez(f"{name}/features.npz", features=features, label=labels, id=ids)
    assert run_on(Path("first"), "one") == 0
    Project.open("one").answer({"i30": "jay"})
    # The only new image is labelled.
    assert run_on(Path("second"), "two", "previous=one") == 0
    second = Project.open("two")
    assert (len(second.table()), said(second)) == (136, {"i30": "jay"})


def test_the_report_keeps_its_pictures_when_the_images_have_moved():
    Path("photos").mkdir()
    write_batch(Path("photos"), KINDS)
    assert run_on(Path("photos"), "run") == 0
    report = Path("run/report.html").read_bytes()
    shutil.move("photos", "elsewhere")
    project = Project.open("run")
    project.name(BLUE, "sky")
    assert project.write_report().read_bytes() == report
    assert b"sky" in Project.open("run", images="elsewhere").write_report().read_bytes()
