"""Projects as earlier code wrote them. They must open whole, so never renew them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from framed import KINDS, write_framed
from helpers import STORED, contents, read_rows
from reviewing import kind_of, labels_of

from byop_lightning import Project, export, predict, predict_images

RELEASE = STORED / "release_e8b8c8f"
REVIEWED = ["review_1", *(f"release_e8b8c8f/{name}" for name in ("reviewed", "batch", "pixels"))]


@pytest.fixture(autouse=True)
def photos_and_model(in_empty_folder):
    shutil.copytree(RELEASE / "photos", "photos")
    shutil.copytree(RELEASE / "model", "model")


@pytest.mark.parametrize(
    "name", [*REVIEWED, "project_1", "chosen_features/project_2", "project_3/run"]
)
def test_a_stored_review_opens_whole_and_stays_as_it_was(name):
    shutil.copytree(STORED / name, "run")
    before = contents("run")
    assert export.main(["run=run", "format=csv", "out=table.csv"]) == 0
    assert read_rows("table.csv") == read_rows("run/dataset.csv")
    counts = Project.open("run").counts()
    stored = read_rows("run/counts.csv")
    assert counts["images"].tolist() == [int(row["images"]) for row in stored]
    # Those releases let shares sum to more than 1, so today's may differ by that excess.
    shares = np.array([float(row["true_share"] or "nan") for row in stored])
    excess = max(0, np.nansum(shares) - 1) + 1 / counts["images"].sum()
    assert counts["true_share"].astype(float).tolist() == pytest.approx(
        shares, abs=excess, nan_ok=True
    )
    assert contents("run") == before


@pytest.mark.parametrize("name", REVIEWED)
def test_the_first_change_writes_todays_format_and_loses_nothing(name):
    shutil.copytree(STORED / name, "run")
    project = Project.open("run")
    before = project.table()
    state = project.history.state.copy()
    project.name(before["label"][0], "renamed")
    assert Path("run/byop-project/project.json").exists()
    again = Project.open("run")
    again.undo()
    assert again.history.state == state
    is_said = before["source"] != "guessed"
    assert again.table()[is_said].equals(before[is_said])
    assert (again.table()["label"] == before["label"]).mean() > 0.95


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
    assert project.labels.excluded[:, 0].tolist() == [56]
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
    assert project.embedder().extraction.merging == "light"


def test_a_stored_checkpoint_keeps_the_features_that_it_trained_on():
    shutil.copytree(STORED / "chosen_features", "stored")
    images = write_framed(Path("pool"), dict.fromkeys(KINDS, 14), seed=1)
    found = predict_images("stored/checkpoint_4", images, model="stored/model")
    rows = read_rows("stored/checkpoint_4/assignments.csv")
    assert [each.cluster for each in found] == [int(row["cluster"]) for row in rows]


def test_a_stored_project_of_format_1_stays_with_the_models_own_output():
    shutil.copytree(STORED / "project_1", "run")
    assert Project.open("run").embedder().extraction.is_plain


def test_a_stored_project_keeps_its_columns_and_its_sides():
    shutil.copytree(STORED / "project_3", "stored")
    project = Project.open("stored/run", images="stored/images")
    table = project.table()
    assert set(table["site"]) == {"007", "north"}
    assert table["depth"].min() == -1.5
    out = project.export("out", split=0.9)
    ours = {row["key"]: row["side"] for row in read_rows(out / "manifest.csv")}
    assert ours == {row["key"]: row["side"] for row in read_rows("stored/manifest.csv")}
