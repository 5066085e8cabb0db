"""`model.features=auto`, from the run's choice to the choice after a review."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from framed import KINDS, framed, write_framed
from helpers import contents, read_rows, run_command
from reviewing import kind_of, labels_of

from byop_lightning import InputError, PretrainedBackbone, Project, embed, predict_images
from byop_lightning.cli import review
from byop_lightning.embedding import choosing, trials
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.project.project import workspace_of

pytestmark = pytest.mark.xdist_group("features")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("framed")
    write_framed(home / "labeled", {"red": 12, "green": 12}, seed=0)
    write_framed(home / "pool", dict.fromkeys(KINDS, 30), seed=1)
    write_framed(home / "later", dict.fromkeys(KINDS, 5), seed=2)
    return home


@pytest.fixture
def run(home, deep_model):
    def run(*overrides, labeled=True, folder="run"):
        data = [f"data.unlabeled={home / 'pool'}", f"model.name={deep_model}", "precision=float32"]
        data += [f"data.labeled={home / 'labeled'}"] * labeled
        return run_command("data=folder", *data, f"hydra.run.dir={folder}", *overrides)

    return run


def purity(labels):
    """The share of the images whose label is the commonest of their kind, and of no other kind."""
    by_kind = labels.groupby(labels.index.map(kind_of)).agg(lambda x: x.mode()[0])
    by_kind = by_kind.drop_duplicates()
    return (labels == labels.index.map(kind_of).map(by_kind)).mean()


def features_of(project):
    return workspace_of(project).embedder().extraction.features


def assert_new_images_get_the_same_features(project, home):
    before = labels_of(project)
    label_of = before.groupby(before.index.map(kind_of)).agg(lambda x: x.mode()[0])
    predicted = project.predict(home / "later")
    names = [x.name or f"cluster_{x.cluster:03d}" for x in predicted]
    assert np.mean(np.equal(names, [label_of[kind_of(x.id)] for x in predicted])) >= 0.9
    assert project.add(home / "later").num_images == 20
    assert purity(labels_of(project)) > 0.9


def test_the_labels_choose_and_later_images_follow(run, home, capsys):
    assert run() == 0
    (line,) = [x for x in capsys.readouterr().out.splitlines() if x.startswith("Features:")]
    project = Project.open("run")
    assert f"the centre patches of block {features_of(project)[-1]}" in line
    assert features_of(project) in Path("run/report.html").read_text()
    assert purity(labels_of(project)) > 0.9
    assert_new_images_get_the_same_features(project, home)
    with pytest.raises(InputError, match="give it the images"):
        project.predict(np.ones((3, 16)))

    assert run("previous=run", "model.features=pooled", folder="next") == 2
    assert "Leave model.features out" in capsys.readouterr().err
    assert run("previous=run", folder="next") == 0
    assert features_of(Project.open("next")) == features_of(project)


def test_a_dry_run_finds_what_a_shorter_pass_has_cached(run, capsys):
    assert run("cache_dir=cache", "model.features=center_3", "model.merging=strong") == 0
    assert run("cache_dir=cache", "dry_run=true", folder="again") == 0
    assert "About 100% of the images are in the cache" in capsys.readouterr().out


def test_pooled_is_what_embed_gives(run, deep_model):
    assert run("model.features=pooled") == 0
    project = Project.open("run")
    assert purity(labels_of(project)) < 0.6
    features = embed(
        workspace_of(project).labels.catalog.ids, model=deep_model, precision="float32"
    )
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    np.testing.assert_allclose(workspace_of(project).features, features, atol=1e-3)
    assert project.choose_features().features.startswith("center")
    assert purity(labels_of(project)) > 0.9


def test_a_run_that_trains_chooses_too(run, home):
    assert (
        run("experiment=uno", "num_novel=4", "epochs=1", "pretrain_epochs=0", "open_pool=false")
        == 0
    )
    assert features_of(Project.open("run")).startswith("center")
    found = {x.id: x.cluster for x in predict_images("run", home / "pool")}
    assert found == {x["id"]: int(x["cluster"]) for x in read_rows("run/assignments.csv")}


def test_two_ranks_choose_and_embed_as_one_does(run):
    assert run("model.merging=light", "cache_dir=one") == 0
    assert run("model.merging=light", "cache_dir=two", "devices=2", folder="ranks") == 0
    np.testing.assert_array_equal(
        workspace_of(Project.open("ranks")).features, workspace_of(Project.open("run")).features
    )


def test_a_model_without_an_inside_is_pooled(run, monkeypatch):
    monkeypatch.setattr("byop_lightning.embedding.taps._block_names", lambda backbone: [])
    assert run() == 0
    assert features_of(Project.open("run")) == "pooled"


@pytest.mark.parametrize("setting", ["features=centre", "features=center_9", "merging=true"])
def test_a_bad_setting_is_refused_and_leaves_nothing(run, capsys, setting):
    assert run(f"model.{setting}") == 2
    assert "center_" in capsys.readouterr().err or setting.startswith("merging")
    assert not Path("run").exists()


@pytest.fixture
def reviewed(run):
    """A run that began without labels, with answers of every sort."""
    assert run(labeled=False) == 0
    project = Project.open("run")
    assert features_of(project) == "pooled"
    ids = workspace_of(project).labels.catalog.ids
    project.answer({image: kind_of(image) for image in ids[::4]})
    project.answer({ids[1]: "(junk)"})
    project.reject({ids[2]: kind_of(ids[2])})
    return project


def test_choosing_again_keeps_every_answer_and_can_be_undone(reviewed, home, caplog):
    before = reviewed.table()
    files = contents("run")
    advice = reviewed.choose_features(dry_run=True)
    assert (advice.current, advice.features[:6]) == ("pooled", "center")
    assert 0.1 < advice.gain < 1
    assert contents("run") == files

    with caplog.at_level(logging.INFO, "byop_lightning"):
        reviewed.choose_features()
    assert f"{100 * advice.gain:.0f} points" in caplog.text
    project = Project.open("run")
    after = project.table()
    is_said = before["source"] != "guessed"
    assert after[is_said][["label", "source"]].equals(before[is_said][["label", "source"]])
    assert after["label"][2] != kind_of(after["id"][2])
    right = [(x["label"] == x["id"].map(kind_of)).mean() for x in (before, after)]
    assert right[1] > 0.9 > right[0] + 0.15
    assert project.choose_features().gain == 0

    assert "features" in project.undo()
    assert features_of(project) == "pooled"
    assert project.table()["label"].equals(before["label"])
    project.redo()
    assert project.table()["label"].equals(after["label"])
    assert_new_images_get_the_same_features(project, home)
    assert workspace_of(Project.open("run")).features.shape == (140, 16)


def test_a_named_cluster_outlasts_the_choice(reviewed):
    _, part = reviewed.split("red")
    reviewed.name(part, "odd one")
    reviewed.choose_features()
    assert "odd one" in set(reviewed.table()["label"])


def test_the_command_chooses_or_says_why_it_cannot(reviewed, home, squares_run, capsys):
    moved = shutil.move(home / "pool", "moved")
    try:
        assert review.main(["run=run", "model.features=auto"]) == 2
        assert "images=DIR" in capsys.readouterr().err
        assert review.main(["run=run", "model.features=auto", "images=moved"]) == 0
    finally:
        shutil.move(moved, home / "pool")
    assert features_of(Project.open("run")).startswith("center")
    assert review.main([f"run={squares_run}", "model.features=auto"]) == 2
    assert "was given its features" in capsys.readouterr().err


@pytest.fixture
def squares_run(_squares, in_empty_folder):
    return shutil.copytree(_squares / "run", "of_features")


@pytest.mark.parametrize(
    ("most_change", "settings", "count", "expected"),
    [
        ((9, 9), {}, 60, "strong"),
        ((9, 0), {}, 60, "light"),
        ((0, 9), {}, 60, "none"),
        ((9, 9), {}, 49, "none"),
        ((9, 9), {"features": "pooled"}, 60, "none"),
        ((9, 9), {"merging": "none"}, 60, "none"),
        ((0, 0), {"merging": "light"}, 10, "light"),
    ],
)
def test_patches_are_merged_only_where_a_trial_shows_no_harm(
    deep_model, monkeypatch, most_change, settings, count, expected
):
    monkeypatch.setattr(trials, "MIN_IMAGES", 50)
    monkeypatch.setattr(trials, "MIN_GRID", 8)
    monkeypatch.setattr(trials, "MAX_CHANGE", {"light": most_change[0], "strong": most_change[1]})
    random = np.random.default_rng(0)
    images = [framed("red", random) for _ in range(count)]
    encoder = FeatureEncoder(PretrainedBackbone(str(deep_model)), None, "cpu", "float32")
    model = {"features": "auto", "merging": "auto"} | settings
    encoder = encoder.extracting(choosing.unsettled(model, "float32"))
    assert trials.quickest_pass(encoder, model, images, False).extraction.merging == expected


def test_a_shift_that_all_features_share_is_no_harm():
    full, noise = np.random.default_rng(0).normal(size=(2, 48, 200))
    assert trials.change_between(full, full + 0.1 * noise) == pytest.approx(0.01, rel=0.1)
    assert trials.change_between(full, full + 0.1) < 0.001
