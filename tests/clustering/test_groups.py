"""Bursts, patients and visits: a group weighs as one image."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from blobs import blobs, first_labels
from helpers import folder_overrides, run_command
from sklearn.metrics import adjusted_rand_score

from byop_lightning import ClassDiscovery, InputError, Project
from byop_lightning.clustering.groups import at_least, folds_of, number_groups
from byop_lightning.clustering.neighbors import centered, search
from byop_lightning.project.project import workspace_of


def with_bursts(seed=0):
    """Make three classes. Every sixth photo has 40 frames, which are too loose for copies."""
    features, classes = blobs([36, 36, 36], noise=0.13, seed=seed)
    photos = np.r_[:108, np.repeat(range(0, 108, 6), 39)]
    noise = np.random.default_rng(seed + 1).normal(0, 0.06, (len(photos), 48))
    return features[photos] + noise, classes[photos], photos


X, CLASSES, PHOTOS = with_bursts()


def test_bursts_are_no_classes_once_their_groups_are_given():
    assert ClassDiscovery().fit(X).num_novel_ > 10
    model = ClassDiscovery().fit(X, groups=PHOTOS)
    assert model.num_novel_ == 3
    assert adjusted_rand_score(CLASSES, model.closest_labels_) > 0.95


@pytest.mark.parametrize("num_groups", [2, 12, 60])
def test_the_rows_of_a_group_may_differ_in_class(num_groups):
    features, classes = blobs([200, 120, 60, 40])
    patients = np.arange(len(classes)) % num_groups
    labels = ClassDiscovery().fit_predict(features, first_labels(classes, 2), patients)
    assert (labels == classes).mean() > 0.98


def test_frames_do_not_vouch_for_each_other():
    # Each burst has a class that says nothing about its looks.
    given = np.where(PHOTOS % 6 == 0, PHOTOS // 6 % 2, -1)
    assert ClassDiscovery().fit(X, given).label_accuracy_ > 0.95
    assert ClassDiscovery().fit(X, given, PHOTOS).label_accuracy_ < 0.7
    alone, grouped = (ClassDiscovery(0).fit(X, given, x).confidence_ for x in (None, PHOTOS))
    assert grouped[given < 0].mean() < 0.7
    assert not np.allclose(alone, grouped, atol=0.05)


def test_a_burst_with_a_wrong_label_is_suspect():
    given = np.where(PHOTOS == 0, 1, np.where(PHOTOS % 2 == 0, CLASSES, -1))
    suspects = ClassDiscovery().fit(X, given, PHOTOS).suspects_
    assert {PHOTOS[row] for row, _ in suspects} == {0}


def test_a_group_has_one_place_among_the_neighbours():
    points = centered(X)
    nearest = search(points, 8, groups=PHOTOS)[0][5]
    by_similarity = np.argsort(-points @ points[5])[1:]
    firsts = np.sort(np.unique(PHOTOS[by_similarity], return_index=True)[1])
    assert nearest.tolist() == by_similarity[firsts[:8]].tolist()


def test_a_group_lies_in_one_fold():
    folds = folds_of(CLASSES, PHOTOS, 3)
    assert len(set(zip(PHOTOS, folds, strict=True))) == 108
    assert len(set(zip(CLASSES, folds, strict=True))) == 9


def test_few_groups_are_dealt_into_parts():
    assert at_least(4, np.array([0, 0, 0, 1, 1])).tolist() == [0, 1, 0, 2, 3]


@pytest.mark.parametrize(
    "groups",
    [
        ["b", None, "b", "", "a"],
        np.array([7, -1, 7, -1, 3]),
        pd.Series([7, np.nan, 7, np.nan, 3], index=range(5, 10)),
    ],
)
def test_a_row_without_a_group_is_alone(groups):
    assert number_groups(groups, 5).tolist() == [0, 1, 0, 2, 3]


def test_groups_of_another_length_are_refused():
    with pytest.raises(InputError, match="each of the 810 rows"):
        ClassDiscovery().fit(X, groups=PHOTOS[1:])


def save(name, features, photos):
    ids = [f"{name}/burst{photo}_{row}.jpg" for row, photo in enumerate(photos)]
    np.savez(f"{name}.npz", features=features, id=ids, shot=photos + 1000 * len(name))
    pd.DataFrame({"id": ids, "Burst Name": photos})[::-1].to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize(
    "settings",
    [
        ["data.group_column=shot"],
        ["data.labels=week.csv", "data.group_column=burst name"],
        [r"data.group_pattern=(\w+/burst\d{1,3})_"],
    ],
)
def test_a_run_reads_the_groups(settings):
    save("week", X, PHOTOS)
    assert run_command("data=features", "data.file=week.npz", *settings, "hydra.run.dir=run") == 0
    assert adjusted_rand_score(CLASSES, Project.open("run").table()["label"]) > 0.95


@pytest.mark.parametrize("setting", ["data.group_column=shot", r"data.group_pattern=^.*_"])
def test_the_next_batch_has_its_groups_found_likewise(setting):
    save("week", X, PHOTOS)
    features, _, photos = with_bursts(seed=5)
    save("later", features, photos)
    assert run_command("data=features", "data.file=week.npz", setting, "hydra.run.dir=run") == 0
    assert Project.open("run").add("later.npz").new_classes == []
    assert len(set(workspace_of(Project.open("run")).index.groups)) == 216


def test_a_table_of_images_has_its_groups_in_a_column(photos, tiny_model):
    images = sorted((photos / "unlabeled").rglob("*.png"))
    visits = [row // 2 for row in range(len(images))]
    pd.DataFrame({"path": images, "visit": visits}).to_csv("table.csv", index=False)
    settings = ["data=table", "data.file=table.csv", "data.group_column=visit"]
    assert run_command(*settings, *tiny_model, "hydra.run.dir=run") == 0
    catalog = workspace_of(Project.open("run")).labels.catalog
    found = dict(zip(map(Path, catalog.ids), map(int, catalog.groups), strict=True))
    assert found == dict(zip(images, visits, strict=True))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(", "no regular expression"), ("nowhere", "none of the images"), ("/", "the one group")],
)
def test_a_bad_pattern_is_refused_before_the_model_loads(pattern, message, photos, capsys):
    settings = [f"data.group_pattern={pattern}", "model.name=never/loaded"]
    assert run_command(*folder_overrides(photos), *settings) == 2
    assert message in capsys.readouterr().err


def test_a_missing_column_is_refused(capsys):
    save("week", X, PHOTOS)
    assert run_command("data=features", "data.file=week.npz", "data.group_column=site") == 2
    assert "has no column site" in capsys.readouterr().err
