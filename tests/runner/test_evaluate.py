"""`evaluate` repeats a run's scores, and scores the run on other data."""

from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ONE_OF_EACH_KIND,
    SHORT,
    contents,
    folder_overrides,
    read_metrics,
    read_rows,
    run_command,
    short,
)
from sklearn.datasets import make_blobs

from byop_lightning import evaluate


def evaluated(run, *settings):
    assert evaluate.main([f"run={run}", "out=out", *map(str, settings)]) == 0
    return read_metrics("out"), np.load("out/outputs.npz")


@pytest.mark.parametrize("experiment", [*ONE_OF_EACH_KIND, "rs_plus"])
def test_a_run_gets_its_own_scores_again(experiment):
    assert run_command(*short(experiment), "epochs=2", "hydra.run.dir=run") == 0
    before = contents("run")
    assert evaluated("run")[0] == read_metrics("run")
    assert contents("run") == before
    for name in ("scores_by_head.csv", "scores_by_class.csv", "test_confusion.csv"):
        assert read_rows(f"out/{name}") == read_rows(f"run/{name}")


@pytest.mark.parametrize("experiment", ["adaptive", "uno_byop"])
@pytest.mark.parametrize("kind", ["benchmark", "own"])
def test_so_does_a_run_on_frozen_features(experiment, kind, photos, tiny_model):
    truth = [f"{path},{path.parent.name}" for path in (photos / "unlabeled").rglob("*.png")]
    Path("truth.csv").write_text("\n".join(["path,label", *truth]), encoding="utf-8")
    data = ["data.head_size=30", "data.test_size=5"]
    if kind == "own":
        data = [*folder_overrides(photos), "data.truth=truth.csv"]
    settings = ["recipe=frozen", f"experiment={experiment}", "epochs=2", *data, *tiny_model]
    assert run_command(*settings, "hydra.run.dir=run") == 0
    scores, outputs = evaluated("run")
    assert scores == read_metrics("run")
    assert {"traditional/novel", "label_free/score"} <= scores.keys()
    assert outputs["features"].shape == (len(outputs["classes"]), 24)


def test_the_outputs_give_the_assignments_and_the_scores(digits_run):
    scores, outputs = evaluated(digits_run)
    is_pool = outputs["split"] == "unlabeled"
    clusters = outputs["logits"][is_pool, 5:].argmax(axis=1)
    assigned = {row["id"]: int(row["cluster"]) for row in read_rows(digits_run / "assignments.csv")}
    assert dict(zip(outputs["ids"][is_pool], clusters, strict=True)) == assigned
    is_base_test = (outputs["split"] == "test") & (outputs["classes"] < 5)
    hits = outputs["logits"][is_base_test, :5].argmax(axis=1) == outputs["classes"][is_base_test]
    assert hits.mean() == pytest.approx(scores["aware/base"])
    assert outputs["head_logits"].shape == (len(is_pool), 4, 5)
    assert outputs["class_names"].tolist() == list("0123456789")


def test_another_ratio_changes_the_pool_and_not_the_test_set(digits_run):
    scores, outputs = evaluated(digits_run, "ir=1")
    assert (outputs["split"] == "unlabeled").sum() == 150
    assert scores["traditional/one_cluster"] == 0.2
    assert scores["aware/all"] == read_metrics(digits_run)["aware/all"]
    assert "prior/tv" not in scores


def test_other_data_is_matched_to_the_base_classes_by_name(digits_run):
    own = evaluated(digits_run)[0]
    scores, outputs = evaluated(digits_run, "data.novel_classes=[0,8,9]")
    assert outputs["class_names"].tolist() == list("0123489")
    assert scores["aware/base"] == own["aware/base"]


def test_images_of_another_size_and_other_classes_get_novel_scores_alone(digits_run, photos):
    folder = f"data.folder={photos / 'unlabeled/more'}"
    scores, outputs = evaluated(digits_run, "data=class_folders", folder, "ir=2")
    assert "aware/novel" in scores
    assert "aware/base" not in scores
    assert set(outputs["split"]) == {"unlabeled", "test"}


def test_bad_requests_are_refused_and_nothing_is_lost(digits_run, capsys):
    features, classes = make_blobs(200, n_features=8, centers=4, random_state=0)
    np.savez("blobs.npz", features=features, classes=classes)
    Path("mine").mkdir()
    Path("mine/metrics.json").write_text("mine")
    refusals = {
        f"out={digits_run}": "holds a run",
        "out=mine": "is in the way",
        "out=out data=class_features data.file=blobs.npz": "no pixels",
        "out=out ir=0": "ir must be",
        "out=out data.nothing=1": "nothing",
        "out=out epochs=3": "Unknown argument",
    }
    for settings, message in refusals.items():
        assert evaluate.main([f"run={digits_run}", *settings.split()]) == 2
        assert message in capsys.readouterr().err
    assert Path("mine/metrics.json").read_text() == "mine"
    assert not Path("out").exists()


def test_changed_data_is_not_passed_off_as_the_runs_own(capsys):
    features, classes = make_blobs(200, n_features=8, centers=4, random_state=0)
    np.savez("blobs.npz", features=features, classes=classes)
    data = ["data=class_features", "data.file=blobs.npz"]
    assert run_command(*SHORT, *data, "epochs=1", "hydra.run.dir=run") == 0
    np.savez("blobs.npz", features=features + 1, classes=classes)
    assert evaluate.main(["run=run", "out=out"]) == 2
    assert "have changed" in capsys.readouterr().err
    assert "prior/tv" not in evaluated("run", *data, "data.head_size=30", "data.test_size=10")[0]
