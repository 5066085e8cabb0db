"""The page, the tables, the report, the exports and `predict` all say the same."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import folder_overrides, read_rows, run_command
from PIL import Image
from reviewing import BLUE, JUNK, KINDS, RED, ids_of, labels_of, run_on, write_batch

from byop_lightning import Project, predict_images
from byop_lightning.project.project import workspace_of
from byop_lightning.review import views


def sizes_in(folder):
    return sorted(len(list(each.iterdir())) for each in Path(folder).iterdir())


def test_an_image_that_fits_nothing_is_in_no_class_anywhere():
    write_batch(Path(), KINDS | {"white": 1})
    assert run_on(Path(), "run", "export=links") == 0
    project = Project.open("run")
    counts = project.counts().set_index("label")["images"]
    assert counts.tolist() == [50, 30, 20, 15, 1]
    assert counts[JUNK] == 1
    assert sizes_in("run/clusters") == [15, 20, 30, 50]
    assert sizes_in(project.export("out")) == [10, 20, 25, 30, 50]
    # Like the export, the page also shows the 10 labelled images of each known class.
    assert [card["size"] for card in views.overview(workspace_of(project))["classes"]] == [
        50,
        30,
        25,
        20,
        10,
        1,
    ]
    report = Path("run/report.html").read_text()
    assert all(f"{size} images" in report for size in (50, 30, 20, 15))


def test_an_export_as_labels_shares_no_label_with_a_new_cluster(photos, tiny_model):
    (photos / "labeled/Vögel 鳥").rename(photos / "labeled/cluster_001")
    arguments = [*folder_overrides(photos), *tiny_model, "export=links"]
    assert run_command(*arguments, "hydra.run.dir=run") == 0
    project = Project.open("run")
    assert labels_of(project).nunique() == 5
    assert sizes_in(project.export("out")) == [6, 8, 12, 16, 30]


def test_a_later_class_may_be_called_what_a_cluster_is(project):
    np.savez("more.npz", features=np.eye(24)[[9, 9]] + [[0.01], [0.02]], label=[BLUE, BLUE])
    project.add("more.npz")
    labels = labels_of(project)
    assert (labels == BLUE).sum() == 2
    assert set(labels[ids_of(project, "blue")]) == {f"{BLUE} (new)"}


def test_only_given_and_confirmed_labels_of_a_dataset_table_count(project, squares, tiny_model):
    blue = ids_of(project, "blue")
    project.answer({blue[0]: "sky", blue[1]: "sky", blue[2]: JUNK})
    data = ["data=table", "data.file=run/dataset.csv", f"data.images={squares}"]
    assert run_command(*data, *tiny_model, "hydra.run.dir=again") == 0
    table = Project.open("again").table()
    given = table[table["source"] == "given"]["label"]
    assert given.value_counts().to_dict() == {RED: 10, "grün": 10, "sky": 2}
    assert table[table["source"] == "confirmed"]["label"].tolist() == [JUNK]


def test_predictions_have_every_column_and_name_the_closest_class_by_one_rule(project):
    project.name(BLUE, "sky")
    strangers = np.eye(24)[[20, 21]] + 0.4 * np.eye(24)[[0, 3]]
    frame = pd.DataFrame(predict_images("run", np.r_[np.eye(24)[[0, 3]], strangers]))
    assert list(frame) == list(read_rows("run/assignments.csv")[0])
    assert frame["fits_nothing"].tolist() == [False, False, True, True]
    assert frame["name"].tolist() == ["sky", RED, "sky", RED]


@pytest.mark.parametrize("recipe", [[], ["recipe=quick", "data.side=8", "pretrain_epochs=1"]])
def test_a_run_that_trains_fills_the_same_table(photos, tiny_model, recipe):
    settings = ["experiment=uno_byop", "epochs=8", "num_novel=3", *recipe]
    assert run_command(*folder_overrides(photos), *tiny_model, *settings, "hydra.run.dir=run") == 0
    before = predict_images("run", photos / "unlabeled")
    project = Project.open("run")
    project.name("cluster_000", "largest")
    after = predict_images("run", photos / "unlabeled")
    is_named = [image.name == "largest" for image in after]
    assert is_named == [image.cluster == 0 for image in before]
    assert is_named == (labels_of(project)[[image.id for image in after]] == "largest").tolist()
    assert any(is_named)


def test_deep_images_share_one_range_which_predict_uses(tiny_model):
    random = np.random.default_rng(0)
    Path("pool").mkdir()
    for kind, level in [("dim", 230), ("bright", 900)]:
        for number in range(15):
            pixels = random.normal(level, 20, (100, 100)).astype("u2")
            if (kind, number) == ("bright", 0):
                pixels[50, :20] = 1100
            Image.fromarray(pixels).save(f"pool/{kind}{number}.png")
    data = ["data=folder", "data.unlabeled=pool", "num_novel=2"]
    assert run_command(*data, *tiny_model, "hydra.run.dir=run") == 0
    clusters = {Path(row["id"]).stem: row["cluster"] for row in read_rows("run/assignments.csv")}
    assert clusters["bright0"] == clusters["bright1"] != clusters["dim0"]
    # By itself, a dim image would pass for a bright one of eight bits.
    (found,) = predict_images("run", [shutil.copy("pool/dim0.png", "alone.png")], cache_dir="cold")
    assert str(found.cluster) == clusters["dim0"]
