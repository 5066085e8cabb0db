import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from blobs import blobs, first_labels
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from byop_lightning import ClassDiscovery, InputError

KINDS = np.repeat(range(5), [60, 50, 30, 90, 45])
X = (np.eye(24)[KINDS] + np.random.default_rng(0).normal(0, 0.08, (275, 24))).astype(np.float32)
NUMBERS = np.where((KINDS < 2) & (np.arange(275) % 2 == 0), KINDS, -1)
NAMES = [{0: "auk", 1: "wren"}.get(each) for each in NUMBERS]
EXPECTED = np.array([0, 1, 4, 2, 3])[KINDS]  # Clusters are numbered by size.
EXCEPTIONS = {"check_estimators_dtypes": "Its integers leave a row of zeros, which we refuse."}


@pytest.fixture(scope="module")
def model():
    return ClassDiscovery().fit(X, NAMES)


@parametrize_with_checks([ClassDiscovery()], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_known_classes_come_first_and_then_clusters_by_size(model):
    assert model.classes_.tolist() == ["auk", "wren"]
    assert np.array_equal(model.labels_, EXPECTED)
    assert model.count_.low <= model.num_novel_ == 3 <= model.count_.high
    assert model.prior_ == pytest.approx(np.array([30, 25, 90, 45, 30]) / 220)


@pytest.mark.parametrize(
    "features",
    [
        X.tolist(),
        X.astype(np.float16),
        (X * 100).astype(np.int8),
        np.asfortranarray(X),
        X * 1e30,
        X * 1e-30,
        pd.DataFrame(X),
        pd.DataFrame(X).convert_dtypes(),
        torch.tensor(X, requires_grad=True),
        torch.tensor(X).bfloat16(),
    ],
)
def test_every_form_of_x_gives_the_same_labels(features):
    assert np.array_equal(ClassDiscovery(3).fit_predict(features, NAMES), EXPECTED)


@pytest.mark.parametrize(
    "y",
    [
        NUMBERS,
        NUMBERS[:, None],
        torch.tensor(NUMBERS),
        np.where(NUMBERS < 0, np.nan, NUMBERS),
        pd.Series(NAMES, index=range(7, 282)),
        pd.Series(NAMES, dtype="string"),
        pd.Categorical(NAMES),
        pd.Series(NUMBERS, dtype="Int64").mask(NUMBERS < 0),
        [name or -1 for name in NAMES],
        np.array([name or np.nan for name in NAMES]),
    ],
)
def test_every_form_of_y_gives_the_same_labels(y):
    assert np.array_equal(ClassDiscovery(3).fit_predict(X, y), EXPECTED)


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "NaN"), (np.inf, "infinite"), (0, "zeros")])
def test_a_row_without_a_direction_is_named(value, fault, model):
    broken = X.copy()
    broken[17] = value
    for call in (ClassDiscovery().fit, model.predict, model.novelty):
        with pytest.raises(InputError, match=f"Row 17 of X .*{fault}"):
            call(broken)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, NAMES[:-2], "275 rows and y has 273, so row 273"),
        ({}, [*NAMES[:-1], 4], "a number in row 274"),
        ({}, NUMBERS / 2 + 1, "Row 1 of y is 0.5"),
        ({"num_novel": 0}, None, "needs classes in y"),
        ({"num_novel": 276}, None, "more classes than the 275"),
        ({"num_novel": "3"}, None, "num_novel must be"),
        ({"granularity": 0}, None, "granularity must be"),
    ],
)
def test_bad_labels_and_settings_are_named(settings, y, message):
    with pytest.raises(InputError, match=message):
        ClassDiscovery(**settings).fit(X, y)


def test_a_given_label_is_never_overruled():
    model = ClassDiscovery().fit(X, [*NAMES[:-1], "auk"])
    assert (model.labels_[-1], model.confidence_[-1]) == (0, 1)


def test_the_settings_say_which_labels_a_row_may_get():
    unlabeled = NUMBERS < 0
    assert set(ClassDiscovery(0).fit_predict(X, NAMES)) == {0, 1}
    closed = ClassDiscovery(open_pool=False).fit_predict(X, NAMES)[unlabeled]
    assert closed.min() == 2
    assert adjusted_rand_score(KINDS[unlabeled], closed) == 1
    counts = [ClassDiscovery(granularity=each).fit(X).num_novel_ for each in (0.5, 1, 2)]
    assert counts[0] < counts[1] == 5 < counts[2]


def test_new_rows_get_their_label_and_strangers_get_none(model):
    rows = np.eye(24)[[0, 1, 2, 3, 4, 20]]
    assert model.predict(rows).tolist() == [0, 1, 4, 2, 3, -1]
    assert model.predict_proba(rows).sum(axis=1) == pytest.approx(1)
    assert model.predict_proba(rows)[:5].argmax(axis=1).tolist() == [0, 1, 4, 2, 3]
    assert model.novelty(rows)[5] > model.novelty(rows)[:5].max()


def test_a_stray_row_fits_nothing_and_one_between_two_classes_is_unsure():
    model = ClassDiscovery(5).fit(np.r_[X, np.eye(24)[[20]], [X[:60].mean(0) + X[-45:].mean(0)]])
    assert model.labels_[-2] == -1
    assert model.confidence_[-2:].max() < np.median(model.confidence_)


def test_it_works_in_a_pipeline_and_survives_cloning_and_pickling(model):
    pipeline = clone(make_pipeline(PCA(12), ClassDiscovery(random_state=3)))
    assert np.array_equal(pipeline.fit_predict(X, NUMBERS), EXPECTED)
    assert pipeline.fit(X, NUMBERS).predict(np.eye(24, dtype=np.float32)[[3]]).tolist() == [2]
    assert np.array_equal(pickle.loads(pickle.dumps(model)).novelty(X), model.novelty(X))


def test_it_leaves_its_input_the_disk_and_the_random_state_alone(capsys):
    features = X.copy()
    before = (np.random.get_state()[1].copy(), torch.get_rng_state())
    ClassDiscovery(random_state=None).fit(features, NAMES).predict(features)
    assert np.array_equal(features, X)
    assert np.array_equal(before[0], np.random.get_state()[1])
    assert torch.equal(before[1], torch.get_rng_state())
    assert not list(Path().iterdir())
    assert capsys.readouterr() == ("", "")


def test_transduction_speaks_in_the_callers_own_labels():
    features, classes = blobs([60, 50, 40], seed=1)
    given = first_labels(classes, num_known=2)
    model = ClassDiscovery().fit(features, np.where(given < 0, -1, given + 1))
    found = [set(model.transduction_[classes == kind]) for kind in range(3)]
    assert found == [{1}, {2}, {"cluster_000"}]
    names = [{0: "wren", 1: "cluster_000"}.get(label) for label in given]
    found = ClassDiscovery().fit(features, names).transduction_
    assert found[[59, 109, 149]].tolist() == ["wren", "cluster_000", "cluster_001"]


@pytest.mark.parametrize(
    "disguise",
    [
        lambda y: np.array([None if label < 0 else label for label in y], dtype=str),
        lambda y: np.where(y < 0, np.nan, y).astype(str),
        lambda y: y.astype(np.uint8),
        lambda y: np.ma.masked_array(y.clip(0), mask=y < 0),
    ],
)
def test_a_missing_label_in_disguise_is_no_class(disguise):
    features, classes = blobs([60, 50, 40])
    given = first_labels(classes, num_known=2)
    model = ClassDiscovery().fit(features, disguise(given))
    assert len(model.classes_) == 2
    assert np.array_equal(model.labels_, ClassDiscovery().fit_predict(features, given))


@pytest.mark.parametrize("width", [1, 2, 3])
def test_coordinates_are_refused_since_rows_are_compared_by_direction(width):
    with pytest.raises(InputError, match="direction"):
        ClassDiscovery().fit(np.random.default_rng(0).normal(size=(600, width)))
