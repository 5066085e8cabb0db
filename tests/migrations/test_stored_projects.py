"""Projects as earlier code wrote them. They must open whole, so never renew them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from framed import KINDS, write_framed
from helpers import STORED, contents, read_rows
from reviewing import kind_of, labels_of, save_table

from byop_lightning import InputError, Project, export, predict, predict_images
from byop_lightning.project.answers import learning
from byop_lightning.project.project import workspace_of
from byop_lightning.project.store.guesses import LEARNER_VERSION
from byop_lightning.utils.text import as_typed

RELEASE = STORED / "release_e8b8c8f"
LATEST = STORED / "release_e0e5ae5"
PROJECTS = sorted(x.parent.relative_to(STORED).as_posix() for x in STORED.rglob("dataset.csv"))


@pytest.fixture(autouse=True)
def photos_and_model(in_empty_folder):
    shutil.copytree(RELEASE / "photos", "photos")
    shutil.copytree(RELEASE / "model", "model")


def rows_of(table):
    return [{name: row[name] for name in row.keys() - {"written_from"}} for row in read_rows(table)]


@pytest.mark.parametrize("name", PROJECTS)
def test_a_stored_project_opens_whole_and_stays_as_it_was(name):
    shutil.copytree(STORED / name, "run")
    before = contents("run")
    assert export.main(["run=run", "format=csv", "out=table.csv"]) == 0
    assert rows_of("table.csv") == rows_of("run/dataset.csv")
    counts = Project.open("run").counts()
    stored = read_rows("run/counts.csv")
    assert counts["images"].tolist() == [int(row["images"]) for row in stored]
    # Some releases let shares sum to more than 1, so today's may differ by that excess.
    shares = np.array([float(row["true_share"] or "nan") for row in stored])
    excess = max(0, np.nansum(shares) - 1) + 1 / counts["images"].sum()
    assert counts["true_share"].astype(float).tolist() == pytest.approx(
        shares, abs=excess, nan_ok=True
    )
    assert contents("run") == before


@pytest.mark.parametrize("name", PROJECTS)
def test_the_first_change_writes_todays_format_and_changes_no_other_label(name):
    shutil.copytree(STORED / name, "run")
    project = Project.open("run")
    before = project.table()
    image = before["id"].iloc[-1]
    project.skip([image])
    assert Path("run/byop-project/project.sqlite").exists()
    assert rows_of("run/dataset.csv") == rows_of(STORED / name / "dataset.csv")
    Project.open("run").undo()
    assert Project.open("run").table().equals(before)

    # Nor does today's learner rewrite the labels, once an answer makes it guess again.
    project.answer({before["id"][0]: before["label"][0]})
    assert project.table()["label"].equals(before["label"])
    project.undo()
    assert project.table().equals(before)


def test_an_undo_past_the_upgrade_says_that_it_guesses_again(caplog):
    shutil.copytree(LATEST / "run", "run")
    project = Project.open("run")
    before = project.table()
    with caplog.at_level("INFO", "byop_lightning"):
        project.undo()
    assert "worked out again" in caplog.text
    project.redo()
    assert project.table().equals(before)


@pytest.mark.parametrize("name", ["project_1", "release_e0e5ae5/undone_batch", "review_1"])
@pytest.mark.parametrize("loss", ["guesses", "review"])
def test_an_older_project_that_has_lost_a_part_has_the_labels_of_its_table(name, loss):
    shutil.copytree(STORED / name, "run")
    if loss == "review":
        Path("run/review.sqlite").unlink()
    else:
        with closing(sqlite3.connect("run/review.sqlite")) as database, database:
            database.execute("UPDATE derived SET arrays = 'damaged'")
    table = Project.open("run").table()
    stored = read_rows("run/dataset.csv")
    assert table["label"].tolist() == [as_typed(row["label"]) for row in stored]
    assert table["source"].tolist() == [row["source"] for row in stored]


def test_an_upgraded_project_never_falls_back_on_its_older_files():
    shutil.copytree(STORED / "project_1", "run")
    Project.open("run").redo()
    for file in Path("run/byop-project").glob("*.sqlite"):
        file.unlink()
    with pytest.raises(InputError, match="and so is its backup"):
        Project.open("run")


def test_the_last_release_keeps_its_checks_its_sides_its_groups_and_its_predictions():
    shutil.copytree(LATEST, "study")
    project = Project.open("study/run")
    found = project.predict("study/week3", model=STORED / "chosen_features/model")
    assert [each.name for each in found] == [x["name"] for x in read_rows("study/predicted.csv")]
    out = project.export("out", split=0.9)
    ours = {row["key"]: row["side"] for row in read_rows(out / "manifest.csv")}
    assert ours == {row["key"]: row["side"] for row in read_rows("study/manifest.csv")}
    assert len(set(workspace_of(project).labels.catalog.groups)) == 44
    assert project.redo() == "Rename yellow to canary"
    checks = [row | {"where": ""} for row in read_rows(LATEST / "run/checks.csv")]
    assert read_rows("study/run/checks.csv") == checks


def test_a_table_of_the_last_release_says_only_what_its_editor_changed():
    shutil.copytree(LATEST, "study")
    project = Project.open("study/run")
    project.undo()  # The table has this answer as confirmed.
    before = project.table().set_index("id")["source"]
    rows = read_rows("study/table.csv")
    edited = next(row for row in rows if row["source"] == "guessed")
    edited["source"] = "confirmed"
    save_table("edited.csv", rows)
    project.read_answers("edited.csv")
    after = project.table().set_index("id")["source"]
    assert after.index[after != before].tolist() == [edited["id"]]


def test_a_batch_that_the_last_release_had_undone_is_redone():
    shutil.copytree(LATEST / "undone_batch", "run")
    project = Project.open("run")
    assert [project.redo(), project.redo()] == ["Add batch 2", "Mark 1 image as owl"]
    columns = ["id", "label", "source", "site"]
    assert project.table()[columns].to_numpy().tolist() == [
        [row[name] for name in columns] for row in read_rows(LATEST / "redone.csv")
    ]


def test_a_stored_project_keeps_its_batches_and_its_actions():
    shutil.copytree(STORED / "project_1", "run")
    project = Project.open("run", images="photos")
    assert project.table()["batch"].value_counts().to_dict() == {1: 69, 2: 21}
    assert project.check().size == 8
    assert "goldfinch" in project.redo()
    assert all(project.file(image).exists() for image in project.members("goldfinch"))
    said = project.table().query("source == 'confirmed'")
    answers = {
        Path(image).stem: label for image, label in zip(said["id"], said["label"], strict=True)
    }
    assert answers.items() >= {"dark_a0": "crow", "blue_a3": "(junk)"}.items()


def test_a_stored_review_of_features_goes_on():
    shutil.copytree(STORED / "review_1", "run")
    project = Project.open("run")
    assert project.check().size == 5
    assert workspace_of(project).labels.excluded[:, 0].tolist() == [56]
    project.redo()
    names = [image.name for image in predict_images("run", np.eye(16)[:4])]
    assert names == ["auk", "wren", "tern", "owl"]


def test_a_stored_review_of_images_takes_a_batch_as_its_release_did():
    shutil.copytree(RELEASE / "reviewed", "run")
    project = Project.open("run", images="photos")
    assert project.check().size == 8
    assert "canary" in project.redo()
    project.undo()
    project.add("photos/pool")
    ours = {Path(image).name: label for image, label in labels_of(project).items()}
    theirs = {
        Path(row["id"]).name: row["label"].lstrip("'")
        for row in read_rows(RELEASE / "batch/dataset.csv")
    }
    assert ours == theirs
    assert {"jay", "redbreast"} <= {folder.name for folder in project.export("out").iterdir()}


@pytest.mark.parametrize(
    ("name", "images"),
    [("reviewed", "labeled"), ("frozen", "pool/week1"), ("pixels", "pool/week1")],
)
def test_a_stored_run_predicts_as_its_release_did(name, images):
    shutil.copytree(RELEASE / name, "run")
    shutil.rmtree("model")  # Its checkpoint holds the weights.
    assert predict.main(["run=run", f"images=photos/{images}", "out=new.csv"]) == 0
    for ours, theirs in zip(read_rows("new.csv"), read_rows(RELEASE / f"{name}.csv"), strict=True):
        assert (ours["cluster"], ours["known_class"]) == (theirs["cluster"], theirs["known_class"])
        assert (ours["fits_nothing"] == "1") == (theirs["fits_nothing"] == "1")
        assert ours["name"] == theirs["name"] or ours["fits_nothing"] == "1"
        assert float(ours["confidence"]) == pytest.approx(float(theirs["confidence"]), abs=0.02)


def test_a_stored_project_keeps_the_features_that_it_chose_again():
    shutil.copytree(STORED / "chosen_features", "stored")
    project = Project.open("stored/project_2")
    images = write_framed(Path("new"), dict.fromkeys(KINDS, 3), seed=5)
    found = project.predict(images, model="stored/model")
    assert [each.name for each in found] == [kind_of(each.id) for each in found]
    assert project.undo() == "Choose the features center_5"
    assert workspace_of(project).embedder().extraction.merging == "light"


def test_a_stored_checkpoint_keeps_the_features_that_it_trained_on():
    shutil.copytree(STORED / "chosen_features", "stored")
    images = write_framed(Path("pool"), dict.fromkeys(KINDS, 14), seed=1)
    found = predict_images("stored/checkpoint_4", images, model="stored/model")
    rows = read_rows("stored/checkpoint_4/assignments.csv")
    assert [each.cluster for each in found] == [int(row["cluster"]) for row in rows]


def test_stored_runs_in_8_bits_keep_their_pass_and_their_snapshot():
    shutil.copytree(STORED / "int8", "stored")
    model = STORED / "chosen_features/model"
    images = write_framed(Path("pool"), dict.fromkeys(KINDS, 14), seed=1)
    found = predict_images("stored/checkpoint_5", images, model=model)
    rows = read_rows("stored/checkpoint_5/assignments.csv")
    assert [each.cluster for each in found] == [int(row["cluster"]) for row in rows]
    for run in ("checkpoint_5", "survey"):
        assert workspace_of(Project.open(f"stored/{run}")).embedder().extraction.is_int8
    Project.open("stored/survey", at="march").export("again.csv", "counts", by="site,week")
    assert read_rows("again.csv") == read_rows("stored/reported.csv")


def test_a_stored_project_of_format_1_stays_with_the_models_own_output():
    shutil.copytree(STORED / "project_1", "run")
    assert workspace_of(Project.open("run")).embedder().extraction.is_plain


def test_a_stored_project_keeps_its_columns_and_its_sides():
    shutil.copytree(STORED / "project_3", "stored")
    project = Project.open("stored/run", images="stored/images")
    table = project.table()
    assert set(table["site"]) == {"007", "north"}
    assert table["depth"].min() == -1.5
    out = project.export("out", split=0.9)
    ours = {row["key"]: row["side"] for row in read_rows(out / "manifest.csv")}
    assert ours == {row["key"]: row["side"] for row in read_rows("stored/manifest.csv")}


def test_the_learner_guesses_as_its_version_did():
    """If this fails, raise LEARNER_VERSION, and point this test at a new stored project."""
    workspace = workspace_of(Project.open(shutil.copytree(STORED / "int8/survey", "run")))
    labels = workspace.labels
    assert workspace.store.guessed[labels.guessed_at].learner == LEARNER_VERSION
    guesses = learning.refit(workspace.index, labels)
    assert np.array_equal(guesses.best, labels.guesses.best)
    assert guesses.confidence == pytest.approx(labels.guesses.confidence, abs=0.002)


def test_a_project_of_another_learner_keeps_its_labels_through_an_answer():
    shutil.copytree(STORED / "project_4", "run")
    with closing(sqlite3.connect("run/byop-project/project.sqlite")) as database, database:
        database.execute("UPDATE guesses SET learner = -1")
    project = Project.open("run")
    before = labels_of(project)
    project.answer({before.index[-1]: before.iloc[-1]})
    assert labels_of(project).equals(before)
    project.undo()
    assert project.undo() == "Mark 4 images as jay"
    assert workspace_of(project).labels.is_current
