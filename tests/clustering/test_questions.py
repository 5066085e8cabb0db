"""Questions and warm refits."""

import pickle

import numpy as np
import pytest
from blobs import blobs, first_labels
from sklearn.metrics import adjusted_rand_score

from byop_lightning import ClassDiscovery, InputError
from byop_lightning.clustering import estimator, spreading

X, KINDS = blobs([120, 60, 200, 80, 30, 15])
Y = first_labels(KINDS, 2)


@pytest.mark.parametrize("count", ["auto", 0])
def test_the_first_questions_find_each_new_class(count):
    rows = ClassDiscovery(count).fit(X, Y).suggest(8)
    assert len(set(rows)) == 8
    assert set(KINDS[rows]) >= {2, 3, 4, 5}
    assert (Y[rows] == -1).all()


def test_no_row_is_suggested_twice_or_for_its_copy():
    model = ClassDiscovery().fit(np.r_[X, X[[0, 300]]], np.r_[Y, -1, -1], junk=[301])
    assert sorted(model.suggest(10_000)) == [row for row in np.flatnonzero(Y < 0) if row != 301]
    assert len(model.suggest(0)) == 0


@pytest.mark.parametrize("count", ["auto", 0])
@pytest.mark.parametrize("y", [Y, np.full(len(Y), -1)])
def test_a_few_answers_name_everything_without_a_second_search(count, y, monkeypatch):
    y, model = y.copy(), ClassDiscovery(warm_start=True).fit(X, y)
    monkeypatch.setattr(estimator, "first_fit", None)
    for _ in range(3):
        rows = model.suggest(4)
        y[rows] = KINDS[rows]
        model.set_params(num_novel=count).fit(X, y)
    assert (model.num_novel_, model.classes_.tolist()) == (0, list(range(6)))
    assert (model.labels_ == KINDS).mean() > 0.99
    assert model.predict(np.eye(48)[:6]).tolist() == list(range(6))


def test_a_warm_refit_keeps_the_clusters_that_nobody_spoke_of():
    names = [{0: "wren", 1: "owl"}.get(each) for each in Y]
    model = ClassDiscovery(warm_start=True).fit(X, names)
    before = model.labels_
    assert np.array_equal(model.fit(X, names).labels_, before)
    names[np.argmax(model.confidence_ * (KINDS == 3))] = "auk"
    model.fit(X, names)
    assert (model.num_novel_, model.count_.best) == (3, 3)
    assert adjusted_rand_score(before, model.labels_) == 1
    assert set(model.labels_[KINDS == 3]) == {0}


def test_other_rows_or_fewer_classes_start_afresh():
    model = ClassDiscovery(warm_start=True).fit(X, Y)
    for features, y in [(X[::-1], Y[::-1]), (X[::-1], Y[::-1].clip(max=0))]:
        assert np.array_equal(
            model.fit(features, y).labels_, ClassDiscovery().fit_predict(features, y)
        )


@pytest.mark.parametrize("count", ["auto", 0])
def test_no_answer_is_overruled(count):
    y = Y.copy()
    model = ClassDiscovery(count, warm_start=True).fit(X, y)
    y[50] = 1
    model.fit(X, y, excluded=[(60, 0)], junk=[70])
    assert (model.labels_[50], model.labels_[70]) == (1, -1)
    assert model.labels_[60] != 0
    assert (model.labels_[:120] == 0).mean() > 0.9
    assert model.suspects_ == [(50, 0)]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"junk": [0]}, "Row 0 is in junk"),
        ({"junk": [-1]}, "rows of X are 0 to 504"),
        ({"excluded": [(0, 0)]}, "both in and not in"),
        ({"excluded": [(50, "auk")]}, "not in y"),
    ],
)
def test_answers_that_make_no_sense_are_named(answers, message):
    with pytest.raises(InputError, match=message):
        ClassDiscovery().fit(X, Y, **answers)


def test_a_row_that_is_in_no_class_fits_nothing():
    assert ClassDiscovery(0).fit_predict(X, Y, excluded=[(60, 0), (60, 1)])[60] == -1


def test_a_refit_does_not_depend_on_the_refits_before_it(monkeypatch):
    y = first_labels(KINDS, 6, each=3)
    busy = ClassDiscovery(0, warm_start=True).fit(X, Y)
    fresh = pickle.loads(pickle.dumps(busy))
    busy.fit(X, first_labels(KINDS, 5, each=2))
    assert np.array_equal(busy.fit(X, y).confidence_, fresh.fit(X, y).confidence_)
    monkeypatch.setattr(spreading, "BLOCK", 100)
    in_blocks = pickle.loads(pickle.dumps(fresh)).fit(X, y)
    assert in_blocks.confidence_ == pytest.approx(busy.confidence_, abs=1e-3)


def test_scoring_only_some_rows_gives_nearly_the_same_labels(monkeypatch):
    y = first_labels(KINDS, 6, each=3)
    whole = ClassDiscovery(0).fit_predict(X, y)
    monkeypatch.setattr(spreading, "MAX_SCORED", len(X) // 4)
    assert np.mean(ClassDiscovery(0).fit_predict(X, y) == whole) > 0.97
