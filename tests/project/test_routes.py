"""On real features, the same answers give the same labels by every route, and count once."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, read_rows, run_command
from reviewing import save_table

from byop_lightning import Project
from byop_lightning.project.project import workspace_of
from byop_lightning.review.server import make_app
from byop_lightning.review.session import Session

with np.load(ROOT / "tests/clustering/fashion_mnist.npz") as arrays:
    ORDER = np.random.default_rng(0).permutation(len(arrays["classes"]))
    FEATURES = arrays["features"][ORDER]
    TRUTH = {f"i{row}": f"kind {kind}" for row, kind in enumerate(arrays["classes"][ORDER])}
HALF = len(TRUTH) // 2


def save_rows(file, rows):
    np.savez(file, features=FEATURES[rows], id=list(TRUTH)[rows])
    return file


@pytest.fixture(scope="module")
def first_half(tmp_path_factory):
    home = tmp_path_factory.mktemp("fashion")
    file = save_rows(home / "first.npz", slice(HALF))
    assert run_command("data=features", f"data.file={file}", f"hydra.run.dir={home}/run") == 0
    return home / "run"


@pytest.fixture
def project(first_half):
    return Project.open(shutil.copytree(first_half, "run"))


def answer_questions(project, count):
    project.answer({image: TRUTH[image] for image in project.suggest(count)})


def on_the_page(project, answers):
    client = make_app(Session(project), "token").test_client()
    for image, label in answers.items():
        row = workspace_of(project).labels.catalog.row_of_id[image]
        assert client.post("/token/api/do/reply", json={"row": row, "target": label}).json


def in_a_spreadsheet(project, answers):
    rows = read_rows(project.export("table.csv", "csv"))
    save_table("table.csv", [row | {"label": answers.get(row["id"], row["label"])} for row in rows])
    project.read_answers("table.csv")


def over_several_days(project, answers):
    for image in answers:
        Project.open("copy").answer({image: answers[image]})


@pytest.mark.parametrize(
    "route", [Project.answer, on_the_page, in_a_spreadsheet, over_several_days]
)
def test_every_route_gives_the_labels_of_one_sitting(project, route):
    answers = {image: TRUTH[image] for image in project.suggest(15)}
    later = Project.open(shutil.copytree("run", "copy"))
    project.answer(answers)
    route(later, answers)
    columns = ["label", "source", "confidence"]
    assert later.table()[columns].equals(project.table()[columns])


def test_followers_outlast_the_sitting(project):
    answer_questions(project, 15)
    assert len(project.followers()) > 100
    assert Project.open("run").followers() == project.followers()


def test_an_answer_after_a_batch_does_not_count_the_earlier_ones_again(project):
    def first_guesses():
        return project.table().query("batch == 1 and source == 'guessed'")

    answer_questions(project, 30)
    before = first_guesses()["confidence"].mean()
    project.add(save_rows(Path("second.npz"), slice(HALF, None)))
    answer_questions(project, 1)
    assert first_guesses()["confidence"].mean() == pytest.approx(before, abs=0.03)
