"""The next batch: in place with `add`, and in a copy with `previous=`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import folder_overrides, read_metrics, read_rows, run_command
from PIL import Image
from reviewing import (
    BLUE,
    DARK,
    JUNK,
    RED,
    ids_of,
    kind_of,
    labels_in,
    labels_of,
    run_on,
    save_table,
    write_batch,
)
from safetensors.torch import load_file, save_file

from byop_lightning import InputError, Project, add, predict_images
from byop_lightning.embedding import encoders
from byop_lightning.project.estimates.familiarity import unseen_clusters
from byop_lightning.project.project import workspace_of
from byop_lightning.review import views


@pytest.fixture
def home(squares):
    """A copy of the images, with a second batch among them."""
    home = Path("home").absolute()
    shutil.copytree(squares, home, ignore=shutil.ignore_patterns("run"))
    write_batch(home, {"dark": 60, "white": 25, "red": 5}, batch="b")
    return home


def take_batch(way, home, folder, earlier):
    if way == "previous":
        assert run_on(home, folder, f"previous={earlier}") == 0
    else:
        shutil.copytree(earlier, folder)
        assert add.main([f"run={folder}", f"images={home / 'features.npz'}"]) == 0
    return Project.open(folder)


@pytest.mark.parametrize("way", ["add", "previous"])
def test_a_later_batch_keeps_names_numbers_and_answers_by_content(project, home, way):
    blue = ids_of(project, "blue")
    project.name(DARK, "night")
    project.name(RED, "rose")
    project.answer(dict.fromkeys(blue[:9], BLUE) | {blue[0]: JUNK})
    later = take_batch(way, home, "next", earlier="run")

    table = later.table()
    odd = table.set_index(table["id"].map(lambda image: Path(image).name)).loc[Path(blue[0]).name]
    assert (odd["label"], odd["source"]) == (JUNK, "confirmed")
    names = labels_in("next/dataset.csv")
    found = [names[kind] for kind in ("dark", "red", "yellow", "white")]
    assert found == [{"night"}, {"rose"}, {"cluster_001"}, {"cluster_003"}]
    assert labels_in("next/assignments.csv", "cluster")["dark"] == {"2"}
    counts = {
        row["label"]: (row["batch_1"], row["batch_2"]) for row in read_rows("next/counts.csv")
    }
    assert (counts["night"], counts["cluster_003"]) == (("20", "60"), ("0", "25"))
    assert all("_b" in image for image in later.suggest())
    assert predict_images("next", np.eye(24)[[2]])[0].name == "night"
    assert run_command("resume=next", "export=links") == 0
    assert len(list(Path("next/clusters/night").iterdir())) == 80

    write_batch(home, {"red": 5}, batch="c")
    take_batch(way, home, "third", earlier="next")
    assert labels_in("third/dataset.csv")["red"] == {"rose"}
    assert read_rows("third/dataset.csv")[-1]["batch"] == "3"


@pytest.mark.parametrize("way", ["add", "previous"])
def test_console_page_and_report_count_the_same_new_classes(home, way, capsys):
    capsys.readouterr()
    later = take_batch(way, home, "next", earlier="run")
    console = "".join(capsys.readouterr())
    for text in (
        console,
        views.overview(workspace_of(later))["headline"],
        Path("next/report.html").read_text(),
    ):
        assert set(re.findall(r"(\d+) more cluster", text)) == {"1"}


def test_the_scores_of_a_later_batch_are_those_of_its_table(project, home):
    project.merge(DARK, into=BLUE)
    paths = np.load(home / "features.npz")["path"]
    kinds = {"red": RED, "green": "grün"}
    save_table(
        "truth.csv", [{"path": x, "label": kinds.get(kind_of(x), kind_of(x))} for x in paths]
    )
    assert run_on(home, "next", "previous=run", "data.truth=truth.csv") == 0
    assert labels_in("next/dataset.csv")["dark"] == {BLUE}
    # Blue and dark are one cluster in the table, so the 50 blue ones of 185 count as wrong.
    assert read_metrics("next")["traditional/novel_final"] == pytest.approx(135 / 185)
    later = Project.open("next")
    later.split(BLUE)
    assert read_metrics("next")["traditional/novel_final"] == 1
    assert later.scores() == read_metrics("next")


def test_a_batch_is_taken_once_and_can_be_undone(project, home):
    before = labels_of(project)
    assert project.add(home / "features.npz") == (90, ["cluster_003"])
    assert project.add(home / "features.npz") == (0, [])
    assert labels_of(project)[:135].equals(before)
    assert project.undo() == "Add batch 2"
    assert labels_of(Project.open("run")).equals(before)
    assert len(read_rows("run/dataset.csv")) == 135
    project.redo()
    assert len(Project.open("run").table()) == 225


def test_a_batch_may_be_one_row_but_needs_the_projects_width(project):
    assert project.add(np.eye(24)[[0]]) == (1, [])
    assert labels_of(project).iloc[-1] == BLUE
    with pytest.raises(InputError, match="5 columns"):
        project.add(np.eye(5))


@pytest.mark.parametrize("previous", ["missing", "run"])
def test_a_bad_previous_is_refused(squares, previous, capsys):
    assert run_on(squares, "run", f"previous={previous}", "overwrite=true") == 2
    assert "previous" in capsys.readouterr().err
    assert Path("run/metrics.json").exists()


@pytest.fixture
def without_yellow(photos, tiny_model):
    shutil.move(photos / "unlabeled/more/yellow", "yellow")
    shutil.copytree(tiny_model[0].partition("=")[2], "model")
    model = ["model.name=model", tiny_model[1]]
    assert run_command(*folder_overrides(photos), *model, "hydra.run.dir=run") == 0
    return Project.open("run")


def test_only_the_new_images_are_embedded(without_yellow, photos, monkeypatch):
    decoded = []
    decode = encoders.decode

    def counting(image, *arguments, **options):
        decoded.append(image)
        return decode(image, *arguments, **options)

    monkeypatch.setattr(encoders, "decode", counting)
    shutil.move("yellow", photos / "unlabeled")
    shutil.rmtree(photos / "labeled")
    added = without_yellow.add(photos / "unlabeled", cache_dir="cold")
    assert (added.num_images, len(added.new_classes)) == (16, 1)
    assert [image.parent.name for image in decoded] == ["yellow"] * 16


def test_other_weights_are_refused_and_a_moved_model_is_found(without_yellow):
    shutil.copytree("model", "moved")
    weights = load_file("model/model.safetensors")
    weights["layernorm.bias"] = weights["layernorm.bias"] + 1
    save_file(weights, "changed.safetensors")
    shutil.move("changed.safetensors", "model/model.safetensors")
    for use in (without_yellow.add, without_yellow.predict):
        with pytest.raises(InputError, match="weights"):
            use("yellow")
    assert without_yellow.add("yellow", model="moved").num_images == 16
    assert len(Project.open("run").predict("yellow")) == 16


def test_a_batch_with_no_readable_image_changes_nothing(without_yellow, capsys):
    Path("bad").mkdir()
    Path("bad/a.png").write_bytes(b"")
    assert add.main(["run=run", "images=bad"]) == 2
    assert "None of the images" in capsys.readouterr().err
    Image.new("RGB", (9, 9), "blue").save("bad/b.png")
    assert add.main(["run=run", "images=bad"]) == 0
    assert [Path(row["id"]).name for row in read_rows("run/skipped.csv")] == ["a.png"]


def test_only_a_kind_that_no_earlier_image_resembles_is_called_new(capsys):
    def save(name, centers):
        noise = np.random.default_rng(len(centers)).normal(0, 0.06, (60 * len(centers), 24))
        np.savez(name, features=np.repeat(centers, 60, axis=0) + noise)

    save("first.npz", np.eye(24)[:2])
    save("second.npz", np.eye(24)[:3])
    assert run_command("data=features", "data.file=first.npz", "hydra.run.dir=run") == 0
    assert "2 clusters in 120 unlabelled images" in capsys.readouterr().out
    Project.open("run").add("second.npz")
    report = Path("run/report.html").read_text()
    assert "1 of them unlike any earlier image" in report
    assert not re.search(r"\d new class", report)

    # The second half of a kind is in a cluster of its own, but is not new.
    workspace = workspace_of(Project.open("run"))
    is_new = workspace.labels.catalog.batch == 2
    class_ids = np.r_[np.repeat([1, 2], 60), np.repeat([1, 4, 3], 60)]
    assert unseen_clusters(workspace.index, class_ids, is_new) == [3]
