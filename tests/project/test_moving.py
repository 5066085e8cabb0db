"""A project's folder and its images may move, together or apart."""

import errno
import shutil
from pathlib import Path

import pytest
from helpers import folder_overrides, paint_photos, run_command
from reviewing import BLUE, labels_of, run_on

from byop_lightning import InputError, Project, export, predict


@pytest.fixture
def labels(tiny_model):
    photos = paint_photos(Path("study/photos"))
    assert run_command(*folder_overrides(photos), *tiny_model, "hydra.run.dir=study/run") == 0
    project = Project.open("study/run")
    project.name("cluster_000", "blue")
    return labels_of(project)


def test_images_that_move_with_the_folder_need_no_setting(labels):
    shutil.move("study", "sent")
    project = Project.open("sent/run")
    assert labels_of(project).equals(labels)
    assert len(list(project.export("out").glob("blue/*"))) == 30


def test_images_are_found_by_content_under_any_name_and_remembered(labels, capsys):
    Path("heap").mkdir()
    for number, file in enumerate(sorted(Path("study/photos").rglob("*.png"))):
        file.rename(f"heap/{number}.png")
    shutil.move("study/run", "run")
    assert export.main(["run=run", "format=folders", "out=out"]) == 2
    assert "images=DIR" in capsys.readouterr().err
    assert export.main(["run=run", "format=folders", "out=out", "images=heap"]) == 0
    assert len(list(Path("out/blue").iterdir())) == 30
    assert Project.open("run").file(labels.index[0]).parent.name == "heap"


def test_a_folder_without_any_of_the_images_is_refused(squares, photos):
    with pytest.raises(InputError, match="None of the project's images"):
        Project.open("run", images=photos)


def test_a_checkpoint_without_its_project_does_not_predict(photos, tiny_model, capsys):
    trains = ["experiment=uno", "epochs=1", "pretrain_epochs=0", "num_novel=3"]
    assert run_command(*folder_overrides(photos), *tiny_model, *trains, "hydra.run.dir=run") == 0
    shutil.copytree("run/checkpoints", "alone/checkpoints")
    assert predict.main(["run=alone", f"images={photos}", "out=new.csv"]) == 2
    assert "whole folder" in capsys.readouterr().err


def test_a_folder_opens_under_a_name_that_no_uri_takes(project):
    project.name(BLUE, "sky")
    # Like the path of a Windows share, this one is refused or misread in a URI.
    moved = Path("run").rename("50% ?x=#1")
    Project.open(f"/{moved.absolute()}").undo()
    assert BLUE in set(labels_of(Project.open(moved)))


def test_a_folder_unlocks_on_a_file_system_without_flock(squares, monkeypatch):
    def flock(*args):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    assert run_on(squares, "fresh") == 0
    for folder in ("fresh", "run"):  # The second was copied from a file system that has it.
        project = Project.open(folder)
        project.name(BLUE, "sky")
        assert project.undo()
