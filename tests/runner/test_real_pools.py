"""Whole runs on pools as users have them: with known classes, junk, copies and wrong labels."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import folder_overrides, read_metrics, read_rows, run_command

from byop_lightning import ClassDiscovery, predict, predict_images
from byop_lightning.config.composing import compose
from byop_lightning.project.export.tables import anchors_of

KINDS = np.repeat(range(5), [80, 40, 70, 45, 25])
FEATURES = np.eye(32)[KINDS] + np.random.default_rng(0).normal(0, 0.06, (260, 32))
LABELS = [
    ["auk", "wren"][kind] if row % 40 < 12 and kind < 2 else "" for row, kind in enumerate(KINDS)
]


def run_on(features, labels, *overrides, folder="run"):
    ids = [f"{row}.jpg" for row in range(len(features))]
    np.savez("x.npz", features=features, label=labels, id=ids)
    settings = ["data=features", "data.file=x.npz", "epochs=2", "pretrain_epochs=1", *overrides]
    assert run_command(*settings, f"hydra.run.dir={folder}") == 0
    return {row["id"]: row for row in read_rows(f"{folder}/assignments.csv")}


def places(rows):
    return Counter(row["known_class"] or int(row["cluster"]) for row in rows.values())


def report():
    return Path("run/report.html").read_text()


@pytest.mark.parametrize("data", ["folder", "table", "features", "_arrays"])
def test_own_data_is_an_open_pool_for_every_method_that_can(data):
    def is_open(*overrides):
        return compose([f"data={data}", *overrides])["open_pool"]

    assert all(is_open(f"experiment={each}") for each in ("adaptive", "comex_byop", "rs_plus"))
    assert not any(map(is_open, ("experiment=rs", "experiment=ncl", "open_pool=false")))
    assert not compose(["experiment=adaptive"])["open_pool"]


def test_a_run_gives_the_estimators_answer():
    rows = run_on(FEATURES, LABELS)
    model = ClassDiscovery().fit(FEATURES, LABELS)
    assert places(rows) == {"auk": 56, "wren": 28, 0: 70, 1: 45, 2: 25}
    confidences = [float(row["confidence"]) for row in rows.values()]
    assert confidences == pytest.approx(model.confidence_[np.equal(LABELS, "")], abs=1e-3)
    shares = [float(row["estimated"]) for row in read_rows("run/prior.csv")]
    assert shares == pytest.approx(np.array([70, 45, 25]) / 140)
    assert "<b>wren</b> · 28 images" in report()


def test_the_settings_close_the_pool_and_make_clusters_finer():
    assert places(run_on(FEATURES, LABELS, "open_pool=false")).keys() == set(range(5))
    finer = run_on(FEATURES, LABELS, "granularity=2", folder="finer")
    assert places(finer).keys() == {"auk", "wren", *range(6)}


@pytest.mark.parametrize("experiment", ["adaptive", "uno_byop"])
def test_a_pool_of_known_classes_has_no_cluster(experiment, capsys):
    Path("truth.csv").write_text("label\n" + "auk\n" * 80 + "wren\n" * 40)
    rows = run_on(FEATURES[:120], LABELS[:120], f"experiment={experiment}", "data.truth=truth.csv")
    assert places(rows) == {"auk": 56, "wren": 28}
    assert read_rows("run/prior.csv") == []
    assert read_metrics("run")["traditional/known_final"] == 1
    assert "collapsed" not in "".join(capsys.readouterr()) + report()
    assert {each.known_class for each in predict_images("run", FEATURES)} == {"auk", "wren"}


@pytest.mark.parametrize("features", [FEATURES[:60], np.ones((40, 8))])
@pytest.mark.parametrize("count", ["auto", 1])
def test_one_class_is_one_cluster_in_every_file(features, count, capsys):
    assert places(run_on(features, [""] * len(features), f"num_novel={count}")) == {
        0: len(features)
    }
    assert read_rows("run/prior.csv") == [{"cluster": "0", "estimated": "1.0"}]
    assert "1 cluster in" in report()
    assert "collapsed" not in "".join(capsys.readouterr())


def test_a_count_that_copies_cannot_fill_is_named(capsys):
    assert places(run_on(np.ones((40, 8)), [""] * 40, "num_novel=3")) == {0: 40}
    assert len(read_rows("run/prior.csv")) == 1
    assert "only 1 of 3 clusters" in "".join(capsys.readouterr())


@pytest.mark.parametrize("experiment", ["adaptive", "uno"])
def test_junk_copies_and_a_wrong_label_are_marked(experiment, capsys):
    features = np.r_[FEATURES, np.eye(32)[[20]], FEATURES[[3, 130]]]
    labels = [*LABELS[:5], "wren", *LABELS[6:], "", "", ""]
    rows = run_on(features, labels, f"experiment={experiment}")
    assert [name for name, row in rows.items() if row["fits_nothing"] == "1"] == ["260.jpg"]
    assert float(rows["260.jpg"]["confidence"]) == 0
    assert all(bool(row["cluster"]) != bool(row["known_class"]) for row in rows.values())
    copies = {name: row["copy_of"] for name, row in rows.items() if row["copy_of"]}
    assert copies == {"261.jpg": "3.jpg", "262.jpg": "130.jpg"}
    assert "<td>5.jpg</td><td>wren</td><td>auk</td>" in report()
    assert "3.jpg<br>261.jpg<br>" in report()
    assert "Labels that look wrong: 1" in "".join(capsys.readouterr())


def test_predict_flags_unseen_kinds_and_counts_each_class(capsys):
    rows = run_on(FEATURES, LABELS)
    kinds = np.repeat([1, 3, 20, 21], [7, 9, 15, 15])
    np.save("new.npy", np.eye(32)[kinds] + np.random.default_rng(1).normal(0, 0.05, (46, 32)))
    capsys.readouterr()
    assert predict.main(["run=run", "images=new.npy", "out=new.csv"]) == 0
    said = " ".join("".join(capsys.readouterr()).split())
    assert "wren 7 cluster 1 9 fits nothing 30" in said
    found = read_rows("new.csv")
    assert [row["fits_nothing"] for row in found] == ["0"] * 16 + ["1"] * 30
    assert found[7]["anchor"] == rows["200.jpg"]["anchor"]
    assert all(
        each.cluster is not None for each in predict_images("run", "new.npy", open_pool=False)
    )


def test_anchors_last_when_numbers_move():
    more = np.eye(32)[3] + np.random.default_rng(1).normal(0, 0.06, (1, 32))
    even = np.r_[FEATURES[165:215], more]
    before, after = (run_on(x, [""] * len(x), folder=f"r{len(x)}") for x in (even[:-1], even))
    for name in ("0.jpg", "49.jpg"):
        assert before[name]["cluster"] != after[name]["cluster"]
        assert before[name]["anchor"] == after[name]["anchor"]
        assert after[after[name]["anchor"]]["cluster"] == after[name]["cluster"]


def test_most_anchors_survive_a_tenth_more_images_in_another_folder():
    random = np.random.default_rng(0)
    clusters = random.integers(0, 100, 5500)
    confidences = random.random(5500)
    before, after = (
        anchors_of([f"{folder}/{n}" for n in range(size)], clusters[:size], confidences[:size])
        for folder, size in [("a", 5000), ("b", 5500)]
    )
    assert sum(before[cluster][1:] == after[cluster][1:] for cluster in range(100)) >= 85


def test_a_network_from_scratch_may_find_nothing_new(photos):
    for folder in ("blue", "more"):
        (photos / "unlabeled" / folder).rename(photos / folder)
    for number in range(3):
        red = photos / f"labeled/=red <b>/{number}.png"
        (photos / f"unlabeled/{number}.png").write_bytes(red.read_bytes())
    settings = ["recipe=quick", "data.side=8", "epochs=1", "pretrain_epochs=1", "batch_size=8"]
    assert run_command(*folder_overrides(photos), *settings, "hydra.run.dir=run") == 0
    assert {row["known_class"] for row in read_rows("run/assignments.csv")} == {"'=red <b>"}
    assert all(each.known_class for each in predict_images("run", photos / "blue"))
