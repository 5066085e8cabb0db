"""Which features the labels favour."""

import numpy as np
import pytest

from byop_lightning.embedding import choosing
from byop_lightning.embedding.choosing import choose_features, sample_for_choice

LABELS = np.r_[np.arange(60) % 6, np.full(60, -1)]
TRUTH = np.arange(120) % 6
ALONE = np.arange(120)


def features(signal, seed, classes=TRUTH):
    random = np.random.default_rng(seed)
    return signal * np.eye(32)[classes] + random.normal(size=(len(classes), 32))


def test_the_best_of_the_clearly_better_wins():
    candidates = {"own": features(2, 0), "good": features(5, 1), "best": features(9, 2)}
    choice = choose_features(candidates, LABELS, ALONE, current="own")
    assert choice.best == "best"
    assert choice.accuracy["best"] > 0.95 > 0.6 > choice.accuracy["own"]
    assert choose_features(candidates, LABELS, ALONE, current="best").best == "best"


@pytest.mark.parametrize(("signal", "most_wins"), [(3, 3), (2.5, 0)], ids=["as good", "worse"])
def test_a_candidate_seldom_wins_by_luck(signal, most_wins):
    def wins(seed):
        candidates = {"own": features(3, seed), "other": features(signal, 1000 + seed)}
        return choose_features(candidates, LABELS, ALONE, current="own").best == "other"

    assert sum(map(wins, range(60))) <= most_wins


def test_features_that_only_know_the_burst_do_not_win():
    bursts = np.arange(120) // 5
    classes = bursts % 6
    candidates = {"own": features(3, 0, classes), "backdrop": features(20, 1, bursts)}
    assert choose_features(candidates, classes, ALONE, current="own").accuracy["backdrop"] == 1
    choice = choose_features(candidates, classes, bursts, current="own")
    assert choice.best == "own"
    assert choice.accuracy["backdrop"] < 0.4


@pytest.mark.parametrize("dull", [np.ones((120, 8)), np.zeros((120, 8))])
def test_features_that_are_all_alike_do_not_win(dull):
    candidates = {"own": features(1, 0), "dull": dull}
    assert choose_features(candidates, np.sort(LABELS), ALONE, current="own").best == "own"


@pytest.mark.parametrize(
    "labels", [[], [0] * 30, range(30), [0, 1] * 4], ids=["none", "one class", "singles", "few"]
)
def test_too_few_labels_choose_nothing(labels):
    labels = np.array([*labels, *[-1] * (120 - len(labels))])
    candidates = {"own": features(0, 0), "best": features(9, 1)}
    assert len(sample_for_choice(labels, ALONE)) == 0
    assert choose_features(candidates, labels, ALONE, current="own").best == "own"


def test_the_sample_does_not_grow_with_the_data():
    labels = np.r_[np.zeros(20_000, int), np.arange(50) % 5 + 1, np.full(20_000, -1)]
    sampled = labels[sample_for_choice(labels, np.arange(len(labels)))]
    assert (sampled > 0).sum() == 50
    assert len(sampled) <= choosing.MAX_LABELED + choosing.MAX_UNLABELED
