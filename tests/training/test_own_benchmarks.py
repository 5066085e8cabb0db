"""Any class folders or file of features, as a benchmark."""

from pathlib import Path

import numpy as np
import pytest
from blobs import blobs
from helpers import read_metrics, run_command
from PIL import Image

from byop_lightning import (
    ClassFeaturesDataModule,
    ClassFoldersDataModule,
    InputError,
    Project,
    predict_images,
)

FEATURES, CLASSES = blobs([50, 100, 30, 20, 100, 60])
BRIEF = ["ir=4", "pretrain_epochs=2", "epochs=3", "hydra.run.dir=run"]
PROTOCOLS = {"traditional/novel", "aware/base", "aware/novel", "agnostic/all", "prior/tv"}


def sizes_of(image_set):
    return np.bincount(image_set.classes).tolist()


def test_the_split_is_the_largest_that_the_classes_allow():
    np.savez("x.npz", features=FEATURES, classes=CLASSES, label=np.where(CLASSES < 1, 0, -1))
    catalog = ClassFeaturesDataModule("x.npz", ir=4).listing
    assert (catalog.base_names, catalog.novel_names) == (["1", "0", "2"], ["4", "5", "3"])
    # Class 3 has 16 images left for training, which is a quarter of 67.
    assert sizes_of(catalog.labeled) == sizes_of(catalog.unlabeled)[3:] == [67, 33, 16]
    assert sizes_of(catalog.test) == [20, 10, 6, 20, 12, 4]
    parts = (catalog.labeled, catalog.unlabeled, catalog.test)
    rows = np.concatenate([part.features for part in parts])
    assert len(np.unique(rows, axis=0)) == len(rows)
    natural = ClassFeaturesDataModule("x.npz", ir=None, novel_classes=[0, 2]).listing
    assert sizes_of(natural.unlabeled)[4:] == [40, 24]


def test_a_column_of_splits_and_a_table_of_classes_are_followed():
    is_test = np.arange(len(CLASSES)) % 10 == 0
    np.savez("x.npz", features=FEATURES, split=np.where(is_test, "Test", "train"))
    Path("t.csv").write_text("\n".join(["species", *(f"c{each}" for each in CLASSES)]))
    catalog = ClassFeaturesDataModule("x.npz", labels="t.csv", ir=None).listing
    assert sizes_of(catalog.test) == [10, 5, 3, 10, 6, 2]


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({}, {}, "no column of classes"),
        ({"label": CLASSES, "species": CLASSES // 2}, {}, "several columns"),
        ({"label": CLASSES}, {"num_base": 6}, "base and novel"),
        ({"label": CLASSES}, {"novel_classes": ["cat"]}, "'cat'"),
        ({"label": CLASSES}, {"ir": 1000}, "would get none"),
        ({"label": CLASSES}, {"head_size": 90}, "needs 90"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(arrays, settings, message):
    np.savez("x.npz", features=FEATURES, **arrays)
    with pytest.raises(InputError, match=message):
        ClassFeaturesDataModule("x.npz", **settings).setup()


def test_features_give_the_three_protocols_and_predict():
    np.savez("x.npz", features=FEATURES, classes=CLASSES)
    assert run_command("data=class_features", "data.file=x.npz", *BRIEF, "experiment=adaptive") == 0
    assert min(read_metrics("run")[key] for key in PROTOCOLS - {"prior/tv"}) > 0.8
    assert [each.cluster for each in predict_images("run", np.eye(48)[[4, 5, 3]])] == [0, 1, 2]
    project = Project.open("run")
    project.name("cluster_000", "four")
    assert project.counts()["images"].tolist() == [67, 33, 16]


@pytest.mark.parametrize(
    ("splits", "recipe"), [([""], ["recipe=quick", "data.side=8"]), (["train", "val"], [])]
)
def test_class_folders_give_the_three_protocols(splits, recipe, tiny_model):
    random = np.random.default_rng(0)
    for split in splits:
        for name in ("blue", "green", "red", "white"):
            Path("set", split, name).mkdir(parents=True)
            for number in range(10):
                image = Image.new("RGB", (9, 9), name)
                image.putpixel((0, 0), tuple(random.integers(0, 255, 3)))
                image.save(Path("set", split, name, f"{number}.png"))
    assert run_command("data=class_folders", "data.folder=set", *BRIEF, *tiny_model, *recipe) == 0
    assert set(read_metrics("run")) >= PROTOCOLS
    test = ClassFoldersDataModule("set", ir=4).listing.test
    assert sizes_of(test) == [10 if "val" in splits else 2] * 4
