"""Exports, and the tools that read them."""

import json
import ntpath
import os
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import read_rows, run_command
from PIL import Image
from reviewing import BLUE, DARK, JUNK, YELLOW, ids_of, kind_of
from torchvision.datasets import ImageFolder

from byop_lightning import InputError, Project, export
from byop_lightning.project.export import layouts


@pytest.fixture
def named(project):
    project.name(BLUE, "../sky")
    project.name(YELLOW, "..?sky")
    dark = ids_of(project, "dark")
    project.answer(dict.fromkeys(dark, DARK) | {dark[0]: JUNK})
    return {"=red <b>": 25, "grün": 10, "../sky": 50, "..?sky": 30, "cluster_002": 19}


def test_torchvision_reads_the_folders(named):
    assert export.main(["run=run", "format=folders", "out=out"]) == 0
    found = ImageFolder("out")
    assert sorted(Counter(found.targets).values()) == sorted(named.values())
    assert len({(kind_of(path), label) for path, label in found.samples}) == 5
    options = ["guessed=false", "links=true"]
    assert export.main(["run=run", "format=folders", "out=sure", *options]) == 0
    assert len(ImageFolder("sure")) == 39


def test_an_image_that_torchvision_would_pass_over_becomes_png():
    Image.new("RGB", (5, 3), "red").save("a.gif")
    item = layouts.Item(0, "a.gif", Path("a.gif").absolute(), "con", "given", 1, own={})
    layouts.write_folders(Path("out"), [item, item], links=False)
    assert [(image.size, label) for image, label in ImageFolder("out")] == [((5, 3), 0)] * 2


def test_fiftyones_layout_has_every_label(named):
    assert export.main(["run=run", "format=fiftyone", "out=out"]) == 0
    written = json.loads(Path("out/labels.json").read_text())
    assert {file.stem for file in Path("out/data").iterdir()} == written["labels"].keys()
    labels = [written["classes"][entry["label"]] for entry in written["labels"].values()]
    assert Counter(labels) == named


def test_label_studios_tasks_tell_guesses_from_answers(named, squares, capsys):
    assert export.main(["run=run", "format=label_studio", "out=tasks.json"]) == 0
    tasks = json.loads(Path("tasks.json").read_text())
    assert {file.parent for file in served_files(capsys)} == {squares}
    assert sum("annotations" in task for task in tasks) == 39
    verdicts = [(task.get("annotations") or task["predictions"])[0] for task in tasks]
    assert Counter(verdict["result"][0]["value"]["choices"][0] for verdict in verdicts) == named
    choices = ElementTree.parse("tasks-config.xml").iter("Choice")
    assert {choice.get("value") for choice in choices} == set(named)


def test_an_export_replaces_nothing(squares):
    Path("out").mkdir()
    Path("out/mine").touch()
    assert export.main(["run=run", "format=folders", "out=out"]) == 2
    assert export.main(["run=run", "format=csv", "out=run/review.sqlite"]) == 2


def test_the_runs_own_export_goes_by_the_names(project):
    project.name(BLUE, "sky")
    assert run_command("resume=run", "export=links") == 0
    sizes = {folder.name: len(list(folder.iterdir())) for folder in Path("run/clusters").iterdir()}
    assert (sizes["sky"], sizes[YELLOW], sizes[DARK], len(sizes)) == (50, 30, 20, 4)


@pytest.fixture
def with_own_images(squares):
    shutil.copytree(squares, "images", ignore=shutil.ignore_patterns("run"))
    return Project.open("run", images="images")


@pytest.mark.parametrize("layout", ["folders", "csv", "fiftyone", "label_studio"])
def test_a_file_that_now_holds_another_photo_is_named_and_left_out(with_own_images, layout, caplog):
    project = with_own_images
    image = ids_of(project, "blue")[0]
    project.answer({image: "sky"})
    Image.new("RGB", (9, 9), "pink").save(project.file(image))
    out = project.export("out", format=layout, guessed=False)
    assert image in caplog.text
    if layout == "csv":
        assert len(read_rows(out)) == 20
    elif layout == "label_studio":
        assert len(json.loads(out.read_text())) == 20
    else:
        assert len(list(out.rglob("*.png"))) == 20


def test_a_missing_file_is_left_out_only_on_request(with_own_images):
    project = with_own_images
    project.file(ids_of(project, "blue")[0]).unlink()
    with pytest.raises(InputError, match="images=DIR"):
        project.export("out")
    assert len(ImageFolder(project.export("out", skip_missing=True))) == 134


def served_files(capsys):
    """Follow the printed steps, and return the file that Label Studio would serve for each task."""
    printed = capsys.readouterr().out
    root = Path(shlex.split(re.search("DOCUMENT_ROOT=(.*)", printed)[1])[0])
    storage = Path(re.search("Its path is (.*)", printed)[1])
    assert root in storage.parents
    tasks = json.loads(Path("tasks.json").read_text())
    files = [root / unquote(task["data"]["image"].partition("=")[2]) for task in tasks]
    assert all(storage in file.parents for file in files)
    assert {Image.open(file).format for file in files} == {"PNG"}
    return files


@pytest.mark.parametrize("suffix", [".tif", ".ppm"])
def test_label_studio_gets_images_that_a_browser_shows(suffix, project, capsys):
    Image.new("RGB", (9, 9), "pink").save(f"odd{suffix}")
    np.savez("more.npz", features=np.eye(24)[[0]], path=[f"odd{suffix}"])
    project.add("more.npz")
    assert export.main(["run=run", "format=label_studio", "out=tasks.json"]) == 0
    assert len(set(served_files(capsys))) == 136


def test_label_studio_gets_images_that_lie_on_two_drives(project, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "commonpath", lambda _: ntpath.commonpath(["C:/a", "D:/b"]))
        assert export.main(["run=run", "format=label_studio", "out=tasks.json"]) == 0
    assert len(served_files(capsys)) == 135
