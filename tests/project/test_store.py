"""The store keeps what a person saw, through reopening, undo, failures and lost files."""

import os
import re
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, read_rows
from reviewing import BLUE, KINDS, ids_of, labels_of, run_on, save_table, write_batch

from byop_lightning import InputError, Project
from byop_lightning.project.project import workspace_of
from byop_lightning.project.store.database import FORMAT_VERSION, Database
from byop_lightning.review.server import make_app
from byop_lightning.review.session import Session
from byop_lightning.utils.storage import drafting
from experiments.twins import is_killed_at

DATABASE = Path("run/byop-project/project.sqlite")


def batch(kind, size=10, seed=0):
    return np.eye(24)[kind] + np.random.default_rng(seed).normal(0, 0.06, (size, 24))


def test_a_project_inherits_nothing_and_all_that_is_public_is_documented(project):
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert Project.__bases__ == (object,)
    public = [name for name in dir(project) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"[`.]{name}[`(]", manual)] == []


def test_a_correction_of_columns_is_what_undo_takes_back(project):
    def add_sites(site):
        workspace = workspace_of(project)
        ids = workspace.labels.catalog.ids
        np.savez("sites.npz", features=workspace.features, id=ids, site=[site] * len(ids))
        project.add("sites.npz")

    add_sites("north")
    project.answer({ids_of(project, "blue")[0]: "jay"})
    before = project.table()
    add_sites("south")
    assert set(project.table()["site"]) == {"south"}
    assert project.undo() == "Correct the columns of 135 images"
    assert Project.open("run").table().equals(before)


def test_what_was_undone_can_be_said_again(project):
    blue = ids_of(project, "blue")
    other = Project.open(shutil.copytree("run", "other"))
    other.answer(dict.fromkeys(blue[:5], "jay"))
    project.accept(BLUE, blue[:20])
    project.undo()
    rows = read_rows(project.export("table.csv", "csv"))
    for row in rows:
        row["source"] = "confirmed" if row["id"] in blue[:20] else row["source"]
    save_table("table.csv", rows)

    for _ in range(2):
        project.read_answers("table.csv")
        assert (project.table()["source"] == "confirmed").sum() == 20
        project.undo()
        project.join("other")
        assert (project.table()["source"] == "confirmed").sum() == 5
        project.undo()


def test_a_table_of_an_undone_batch_confirms_nothing_of_the_next(project):
    project.add(batch(0))
    rows = read_rows(project.export("table.csv", "csv"))
    for row in rows[-10:]:
        row["label"] = "jay"
    save_table("table.csv", rows)
    project.undo()
    project.add(batch(1))
    with pytest.raises(InputError, match="whose adding was undone"):
        project.read_answers("table.csv")


def test_the_page_never_takes_a_new_image_for_one_of_an_undone_batch(project):
    def add_and_get_number(kind):
        Path(kind).mkdir()
        write_batch(Path(kind), {kind: 5}, batch=kind[0])
        project.add(Path(kind, "features.npz"))
        return int(workspace_of(project).labels.catalog.numbers[-1])

    client = make_app(Session(Project.open("run")), "token").test_client()
    first = add_and_get_number("white")
    picture = client.get(f"/token/images/small/{first}").data
    project.undo()
    second = add_and_get_number("dark")
    assert client.get(f"/token/images/small/{second}").data != picture
    assert client.get(f"/token/images/small/{first}").status_code == 400
    reply = client.post("/token/api/do/reply", json={"row": first, "target": "swan"})
    assert reply.status_code == 400
    assert "confirmed" not in set(project.table()["source"])


def test_showing_a_question_starts_no_refit(project):
    session = Session(project)
    session.refit()
    client = make_app(session, "token").test_client()
    assert "questions" in client.get("/token/api/question").json
    assert not client.get("/token/api/status").json["refitting"]


def test_a_failed_add_leaves_the_undone_batch_whole(project, monkeypatch):
    project.add(batch(0))
    before = project.table()
    features = workspace_of(project).features.copy()
    project.undo()
    with monkeypatch.context() as patch:
        patch.setattr(Database, "commit", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            project.add(batch(1))
    again = Project.open("run")
    again.redo()
    assert again.table().equals(before)
    assert np.array_equal(workspace_of(again).features, features)
    assert len(list(DATABASE.with_name("blobs").glob("*.npy"))) == 2


def test_opening_finishes_what_a_killed_page_and_a_killed_export_left(project):
    client = make_app(Session(project), "token").test_client()
    client.post("/token/api/do/answer", json={"rows": [30], "target": "jay"})

    def die_in_an_export():
        with drafting(Path("run/exports/export-1")) as draft:
            draft.mkdir()
            os._exit(0)

    is_killed_at(10**9, die_in_an_export)
    assert list(Path("run/exports").iterdir())
    Project.open("run")
    assert read_rows("run/dataset.csv")[30]["label"] == "jay"
    assert not list(Path("run/exports").iterdir())


def test_an_export_into_the_runs_folder_outlives_an_answer_elsewhere(project, monkeypatch):
    copy = shutil.copyfile
    other = threading.Thread(target=lambda: Project.open("run").name(BLUE, "sky"))

    def copy_while_another_acts(*paths, **options):
        if other.ident is None:
            other.start()
            other.join()
        return copy(*paths, **options)

    monkeypatch.setattr(shutil, "copyfile", copy_while_another_acts)
    assert len(list(project.export("run/sorted").rglob("*.png"))) == 135
    assert "sky" in set(labels_of(project))


def test_a_copy_with_its_images_uses_its_own():
    Path("study/photos").mkdir(parents=True)
    write_batch(Path("study/photos"), KINDS)
    assert run_on(Path("study/photos"), "study/run") == 0
    shutil.copytree("study", "copy")
    Project.open("copy/run").name(BLUE, "sky")
    shutil.rmtree("study")
    project = Project.open("copy/run")
    assert project.file(project.members("sky")[0]).parent == Path("copy/photos").absolute()
    assert len(list(project.export("out").rglob("*.png"))) == 135


@pytest.mark.parametrize("harm", ["deleted", "overwritten"])
def test_a_lost_database_comes_back_from_its_backup(project, harm, caplog):
    project.name(BLUE, "sky")
    project.add(batch(5))
    project.undo()
    before = project.table()
    if harm == "overwritten":
        DATABASE.write_bytes(b"no database" * 100)
        with pytest.raises(InputError, match=r"damaged.*backup\.sqlite"):
            Project.open("run")
    DATABASE.unlink()
    restored = Project.open("run")
    assert "is restored from backup.sqlite" in caplog.text
    assert restored.table().equals(before)
    assert restored.redo() == "Add batch 2"


def test_a_project_without_database_and_backup_is_refused_and_keeps_its_table(project):
    project.name(BLUE, "sky")
    table = Path("run/dataset.csv").read_bytes()
    for file in DATABASE.parent.glob("*.sqlite"):
        file.unlink()
    with pytest.raises(InputError, match="backup"):
        Project.open("run")
    assert Path("run/dataset.csv").read_bytes() == table


@pytest.mark.parametrize(
    ("pragma", "message"),
    [(f"user_version = {FORMAT_VERSION + 1}", "Upgrade"), ("application_id = 1", "no project's")],
)
def test_a_later_or_a_foreign_database_is_refused(squares, pragma, message):
    with closing(sqlite3.connect(DATABASE)) as database:
        database.execute(f"PRAGMA {pragma}")
    with pytest.raises(InputError, match=message):
        Project.open("run")


def test_a_damaged_index_is_built_again_and_damaged_features_are_named(project):
    questions = project.suggest(5)
    (index,) = DATABASE.with_name("blobs").glob("*.npz")
    index.write_bytes(index.read_bytes()[:500])
    assert Project.open("run").suggest(5) == questions
    (features,) = DATABASE.with_name("blobs").glob("*.npy")
    features.write_bytes(features.read_bytes()[:500])
    with pytest.raises(InputError, match=f"{features.name} is missing or damaged"):
        Project.open("run").suggest(5)


def test_a_small_batch_stores_little_beside_its_features(project):
    def stored_guesses():
        with closing(sqlite3.connect(DATABASE)) as database:
            return [size for (size,) in database.execute("SELECT length(packed) FROM guesses")]

    project.add(batch(0, size=2000))
    project.add(batch(0, size=5, seed=1))
    _, large, small = stored_guesses()
    assert small < large / 5
    assert len(list(DATABASE.with_name("blobs").glob("*.npz"))) == 2
