"""What a person can do with a project, and the files that follow."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import read_rows
from reviewing import (
    BLUE,
    DARK,
    JUNK,
    RED,
    YELLOW,
    ids_of,
    kind_of,
    labels_in,
    labels_of,
    num_actions,
    run_on,
)

from byop_lightning import InputError, Project, predict_images


def test_names_reach_the_tables_the_report_and_predict(project):
    before = Path("run/assignments.csv").read_bytes()
    project.name(YELLOW, "<i>sun</i>")
    project.name(BLUE, "GRÜN")
    project.answer(dict.fromkeys(ids_of(project, "dark")[:2], DARK))
    assert Path("run/assignments-before-review.csv").read_bytes() == before
    assert labels_in("run/assignments.csv", "name") == {
        "yellow": {"<i>sun</i>"},
        "blue": {"grün"},
        "dark": {""},
        "red": {"'=red <b>"},
    }
    assert labels_in("run/assignments.csv", "cluster") == {
        "yellow": {"1"},
        "dark": {"2"},
        "blue": {""},
        "red": {""},
    }
    prior = [(row["cluster"], row["estimated"]) for row in read_rows("run/prior.csv")]
    assert prior == [("1", "0.6"), ("2", "0.4")]
    sources = Counter(row["source"] for row in read_rows("run/dataset.csv"))
    assert sources == {"given": 20, "confirmed": 2, "guessed": 113}
    assert "&lt;i&gt;sun&lt;/i&gt;" in project.write_report().read_text()
    found = predict_images("run", np.eye(24)[[0, 1, 2, 20]])
    places = [(image.name, image.cluster) for image in found[:3]]
    assert places == [("grün", None), ("<i>sun</i>", 1), (None, 2)]
    assert [image.fits_nothing for image in found] == [False, False, False, True]


def test_every_action_can_be_undone_and_redone_after_a_restart(project):
    blue = ids_of(project, "blue")
    steps = [
        lambda: project.answer(dict.fromkeys(blue[:3], "sky")),
        lambda: project.reject({ids_of(project, "red")[0]: RED}),
        lambda: project.answer({project.table()["id"][0]: JUNK, blue[5]: JUNK}),
        lambda: project.split(YELLOW),
        lambda: project.merge(DARK, into=RED),
        lambda: project.name(RED, "rose"),
    ]

    def look():
        return Project.open("run").table()[["label", "source"]].to_csv()

    seen = [look()]
    for step in steps:
        step()
        seen.append(look())
    assert len(set(seen)) == 7
    for expected in seen[-2::-1]:
        Project.open("run").undo()
        assert look() == expected
    with pytest.raises(InputError, match="nothing to undo"):
        project.undo()
    for expected in seen[1:]:
        Project.open("run").redo()
        assert look() == expected


def test_a_refit_overrules_no_answer_and_moves_no_number(project):
    blue = ids_of(project, "blue")
    yellow = ids_of(project, "yellow")
    given = project.table()["id"][0]
    project.answer(dict.fromkeys(blue[1:40], BLUE) | dict.fromkeys(yellow[1:20], YELLOW))
    project.answer({yellow[0]: RED})
    project.reject({blue[0]: BLUE, given: RED})
    labels = labels_of(project)
    assert labels[blue[0]] != BLUE
    assert labels[given] != RED
    assert labels[yellow[0]] == RED
    assert set(labels[blue[1:]]) == {BLUE}
    assert set(labels[yellow[1:]]) == {YELLOW}


def test_the_answer_to_a_question_names_a_cluster(project):
    questions = project.suggest(6)
    project.answer({image: kind_of(image) for image in questions if kind_of(image) != "red"})
    names = labels_in("run/dataset.csv")
    assert all(names[kind] == {kind} for kind in ("blue", "yellow", "dark"))


def test_a_merge_is_split_again_and_a_pair_that_differs_is_not_suggested_twice(project):
    project.merge(DARK, into=YELLOW)
    assert project.split(YELLOW) == [YELLOW, "cluster_003"]
    assert sorted(project.members("cluster_003")) == sorted(ids_of(project, "dark"))
    pair = project.suggest_merges(1)[0]
    project.keep_apart(*pair)
    assert set(pair) not in map(set, project.suggest_merges())


def test_a_check_corrects_the_shares(project):
    project.name(BLUE, "blue")
    project.name(DARK, "blue")
    project.name(YELLOW, "yellow")
    sample = project.start_check()
    assert project.check() is None
    result = project.check({image: kind_of(image).replace("red", RED) for image in sample})
    assert result.accuracy.value == pytest.approx(95 / 115)
    shares = {row["label"]: float(row["true_share"]) for row in read_rows("run/counts.csv")}
    assert (shares["blue"], shares["dark"]) == pytest.approx((50 / 115, 20 / 115), abs=1e-4)
    assert result.shares["dark"].value == pytest.approx(20 / 115)
    assert "the accuracy was 82.6%" in project.write_report().read_text()


@pytest.mark.parametrize("name", ["", " ", "a\nb", "x" * 201, "Cluster 99", "-1"])
def test_an_unusable_name_is_refused(project, name):
    with pytest.raises(InputError, match="A name"):
        project.name(BLUE, name)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda project, image: project.answer({image: "a", "gone.png": "b"}), "no image 'gone"),
        (lambda project, image: project.answer({image: float("nan")}), "is nan"),
        (lambda project, image: project.reject({image: "heron"}), "no class or cluster 'heron'"),
        (lambda project, image: project.merge(BLUE, into="heron"), "no class or cluster 'heron'"),
        (lambda project, image: project.check({image: "a"}), "not all of one check"),
        (lambda project, image: project.split(BLUE, parts=1), "parts"),
    ],
)
def test_a_slip_changes_nothing(project, slip, message):
    with pytest.raises(InputError, match=message):
        slip(project, ids_of(project, "blue")[0])
    assert num_actions() == 0


def test_two_objects_see_each_others_actions(project):
    other = Project.open("run")
    project.name(BLUE, "sky")
    other.name(YELLOW, "sun")
    assert {"sky", "sun"} <= set(labels_of(project))
    assert project.undo() == "Name cluster_001 as sun"
    assert "sun" not in set(labels_of(other))


def test_an_edited_table_and_a_review_are_never_replaced(project, squares, capsys):
    Path("run/dataset.csv").write_text("mine")
    project.name(BLUE, "sky")
    assert Path("run/dataset-edited.csv").read_text() == "mine"
    assert run_on(squares, "run", "overwrite=true") == 2
    assert "previous=" in capsys.readouterr().err
    assert "sky" in set(labels_of(Project.open("run")))


def test_an_open_project_notices_that_its_folder_has_moved(project):
    shutil.move("run", "elsewhere")
    with pytest.raises(InputError, match="has moved"):
        project.name(BLUE, "sky")
    assert not Path("run").exists()


def test_a_finished_run_prints_the_command(squares, capsys):
    assert run_on(squares, "again") == 0
    assert f"byop_lightning.review run={Path('again').absolute()}" in "".join(capsys.readouterr())
    assert len(read_rows("again/assignments.csv")) == 115
