"""The check, and its statistics."""

from pathlib import Path

import numpy as np
import pytest
from helpers import read_rows
from reviewing import BLUE, DARK, RED, YELLOW, ids_of, kind_of, write_batch

from byop_lightning.project.estimates.check import accuracy_of, shares_of

RANDOM_TRUTH = np.random.default_rng(0).choice(4, 5000, p=[0.6, 0.25, 0.1, 0.05])
GUESSES = np.where(np.random.default_rng(1).random(5000) < 0.3, 1, RANDOM_TRUTH)


def truths(images):
    return {image: kind_of(image).replace("red", RED) for image in images}


@pytest.fixture
def named(project):
    """All is right but for the dark images, which are called blue."""
    project.name(BLUE, "blue")
    project.name(DARK, "blue")
    project.name(YELLOW, "yellow")
    return project


def test_a_checks_intervals_hold_the_truth_where_the_counts_do_not():
    random = np.random.default_rng(0)
    true = [np.mean(GUESSES == RANDOM_TRUTH), *np.bincount(RANDOM_TRUTH) / 5000]
    hits = []
    widths = []
    for _ in range(200):
        rows = random.permutation(5000)[:300]
        accuracy = accuracy_of((GUESSES == RANDOM_TRUTH)[rows], population=5000)
        shares = shares_of(np.bincount(GUESSES), GUESSES[rows], RANDOM_TRUTH[rows])
        intervals = [accuracy, *shares.values()]
        hits.append([x.low <= each <= x.high for x, each in zip(intervals, true, strict=True)])
        widths += [high - low for _, low, high in intervals]
    assert np.mean(hits, axis=0).min() > 0.9
    assert max(widths) < 0.11


def test_looking_at_an_unfinished_check_seldom_flatters_it():
    random = np.random.default_rng(0)
    is_right = GUESSES == RANDOM_TRUTH
    flattered = 0
    for _ in range(200):
        sample = random.permutation(is_right)[:300]
        looks = [accuracy_of(sample[:size], 5000, is_finished=False) for size in range(10, 300, 10)]
        flattered += any(each.low > is_right.mean() for each in looks)
    assert flattered <= 5


def test_shares_are_possible_ones():
    # The sample takes more from the second class than it has, and holds one image of it.
    guesses = np.array([0] * 7 + [1, 1, 1])
    shares = shares_of(np.array([95, 5]), guesses, truths=np.array([0] * 9 + [1]))
    assert sum(share.value for share in shares.values()) == pytest.approx(1)
    assert shares[1].low >= 0.01
    assert all(low <= value <= high <= 1 for value, low, high in shares.values())


def test_a_check_of_the_whole_pool_has_no_width(named):
    result = named.check(truths(named.start_check()))
    assert result.accuracy == pytest.approx([95 / 115] * 3)
    assert result.shares["dark"] == pytest.approx([20 / 115] * 3)


@pytest.mark.parametrize("way", ["move", "rename"])
def test_a_corrected_answer_corrects_the_check(named, way):
    answers = truths(named.start_check())
    mistyped = ids_of(named, "yellow")[:14]
    assert named.check(answers | dict.fromkeys(mistyped, "yelow")).accuracy.value == 81 / 115
    if way == "move":
        named.answer(dict.fromkeys(mistyped, "yellow"))
    else:
        named.name("yelow", "yellow")
    assert named.check().accuracy.value == 95 / 115
    assert named.check().shares["yellow"].value == pytest.approx(30 / 115)


def test_later_naming_does_not_move_the_accuracy(project):
    project.name(BLUE, "blue")
    before = project.check(truths(project.start_check(60))).accuracy
    project.name(YELLOW, "yellow")
    project.merge(DARK, into="dark")
    assert project.check().accuracy == before


def test_guesses_and_the_latest_batch_have_their_own_accuracy_and_checks_are_kept(named):
    named.answer(truths(ids_of(named, "blue") + ids_of(named, "red")))
    first = named.check(truths(named.start_check()))
    assert (first.of_guesses.value, first.of_latest_batch) == (30 / 50, None)

    Path("week2").mkdir()
    write_batch(Path("week2"), {"blue": 10, "white": 30}, batch="b")
    named.add("week2/features.npz")
    second = named.check(truths(named.start_check()))
    assert second.of_latest_batch.value == 10 / 40
    kept = [(row["batches"], row["guesses"]) for row in read_rows("run/checks.csv")]
    assert kept == [("1", "0.6"), ("2", "0.25")]
