"""`ClassDiscovery` on real features, where a change of its rule would show.

`fashion_mnist.npz` holds the DINOv2-small features, rounded to 8 bits, of 900 test images of
Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017, MIT licence). Its ten classes have 30 to 200 images.
"""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import run_command

from byop_lightning import ClassDiscovery
from experiments.pools.splits import AMOUNTS, split_classes

RELEASED_SCORES = {"all": 0.688, "macro": 0.695}
"""The means over the splits, as release e8b8c8f scored them. Raise them when the rule improves."""


def split_at(seed, amount="usual", is_open=True):
    with np.load(Path(__file__).with_name("fashion_mnist.npz")) as stored:
        return split_classes(stored["features"], stored["classes"], seed, is_open, amount)


def mean_scores():
    scores = []
    for seed in range(8):
        split = split_at(seed)
        scores.append(split.score(ClassDiscovery().fit_predict(split.features, split.given)))
    return {name: float(np.mean([score[name] for score in scores])) for name in RELEASED_SCORES}


def test_no_score_has_lost_two_points():
    for name, score in mean_scores().items():
        assert score > RELEASED_SCORES[name] - 0.02


def test_known_classes_that_are_only_their_labels_do_not_make_the_new_ones_small():
    splits = [split_at(seed, is_open=False) for seed in range(6)]
    counts = [ClassDiscovery().fit(split.features, split.given).count_.best for split in splits]
    # There are five. Cut to the size of twenty labels, they would be ten.
    assert np.mean(counts) < 8.5


def test_many_labels_do_not_reach_far_into_the_new_classes(monkeypatch):
    monkeypatch.setitem(AMOUNTS, "many", (0.5, 100))
    shares = []
    for seed in range(8):
        split = split_at(seed, "many")
        labels = ClassDiscovery().fit_predict(split.features, split.given)
        shares.append(np.mean(labels[split.truth >= split.num_known] < split.num_known))
    # With the bar that suits twenty labels, it would be 11%.
    assert np.mean(shares) < 0.1


@pytest.mark.parametrize("amount", ["usual", "none"])
@pytest.mark.parametrize("has_groups", [False, True])
def test_the_order_of_the_rows_changes_nothing(amount, has_groups):
    split = split_at(0, amount)
    rows = np.r_[: len(split.given), :40]  # Some rows come twice.
    order = np.random.default_rng(0).permutation(len(rows))
    first, second = (
        ClassDiscovery().fit(split.features[x], split.given[x], x // 3 if has_groups else None)
        for x in (rows, rows[order])
    )
    assert np.array_equal(first.labels_[order], second.labels_)
    assert first.confidence_[order] == pytest.approx(second.confidence_, abs=1e-5)
    assert first.count_ == second.count_


UNDERCONFIDENT = pytest.mark.xfail(
    reason="With the usual labels, these clusters are right 14 points more often than they say.",
    raises=AssertionError,
    strict=True,
)


@pytest.mark.parametrize(
    ("seeds", "amounts"),
    [(range(4), list(AMOUNTS)), pytest.param(range(8), ["usual"], marks=UNDERCONFIDENT)],
)
def test_confidence_means_the_same_for_known_classes_and_for_clusters(seeds, amounts):
    gaps = {True: [], False: []}
    for seed, amount in product(seeds, amounts):
        split = split_at(seed, amount)
        model = ClassDiscovery().fit(split.features, split.given)
        is_new = model.labels_ >= split.num_known
        errors = model.confidence_ - split.hits_by_name(model.labels_)
        for is_cluster, found in gaps.items():
            found += list(errors[(split.given < 0) & (is_new == is_cluster)])
    assert abs(np.mean(gaps[True])) < 0.1
    assert abs(np.mean(gaps[False])) < 0.1


@pytest.mark.parametrize("noisiness", [2.5, 3.5])
def test_weak_features_are_named_and_widen_the_range(noisiness, capsys):
    split = split_at(1)
    deviation = noisiness * split.features.std()
    noise = np.random.default_rng(0).normal(0, deviation, split.features.shape)
    for name, features in [("good", split.features), ("weak", split.features + noise)]:
        np.savez(f"{name}.npz", features=features, label=split.given)
        assert run_command("data=features", f"data.file={name}.npz", f"hydra.run.dir={name}") == 0
        is_weak = name == "weak"
        assert ("features are weak" in "".join(capsys.readouterr())) == is_weak
        assert ("features are weak" in Path(name, "report.html").read_text()) == is_weak
        count = ClassDiscovery().fit(features, split.given).count_
        assert (count.high > 3 * count.low) == is_weak
