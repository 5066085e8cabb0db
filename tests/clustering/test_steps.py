"""`Whitening`, `KnownOrNew` and `GraphClustering`, alone and together."""

import numpy as np
import pytest
from blobs import blobs, first_labels
from scipy import linalg
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from byop_lightning import ClassDiscovery, GraphClustering, InputError, KnownOrNew, Whitening
from byop_lightning.clustering import whitening
from byop_lightning.clustering.neighbors import centered, nearest_of_each
from byop_lightning.clustering.ridge import held_out_scores

X, CLASSES = blobs([120, 60, 40, 25])
Y = first_labels(CLASSES, 2)
EXCEPTIONS = {"check_estimators_dtypes": "Its integers leave a row of zeros, which we refuse."}


@pytest.mark.filterwarnings("ignore:Rows are compared")
@parametrize_with_checks(
    [Whitening(), KnownOrNew(), GraphClustering()], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_the_steps_compose():
    points = Whitening().fit_transform(X, Y)
    known = KnownOrNew().fit_predict(points, Y)
    assert np.array_equal(known, np.where(CLASSES < 2, CLASSES, -1))
    clustering = GraphClustering().fit(points, known)
    assert clustering.count_.best == 2
    assert adjusted_rand_score(np.where(CLASSES < 2, -1, CLASSES), clustering.labels_) == 1
    unlabeled = make_pipeline(Whitening(), GraphClustering()).fit_predict(X)
    assert adjusted_rand_score(CLASSES, unlabeled) == 1


def test_the_steps_have_fifteen_numbers_and_each_is_documented():
    names = set()
    for step in (Whitening, KnownOrNew, GraphClustering):
        assert all(f"{name}: " in step.__doc__ for name in step().get_params())
        names |= set(step().get_params())
    assert len(names - {"n_clusters", "granularity"}) <= 15


def test_class_discovery_uses_the_steps_that_it_is_given():
    clustering = GraphClustering(cost_per_row=1e-3, max_cost=1e-3)
    features = blobs([30] * 20, noise=0.2)[0]
    assert ClassDiscovery(clustering=clustering).fit(features).num_novel_ > 20
    assert not hasattr(clustering, "labels_")
    strict = ClassDiscovery(known=KnownOrNew(1e9, claim=9)).fit_predict(X, Y)
    assert (strict[Y < 0] >= 2).mean() > (ClassDiscovery().fit_predict(X, Y)[Y < 0] >= 2).mean()


@pytest.mark.parametrize(
    "step", [Whitening(0), KnownOrNew(n_folds=2.5), GraphClustering(spread="2"), GraphClustering(0)]
)
def test_a_bad_parameter_is_named(step):
    with pytest.raises(InputError, match="must be"):
        step.fit(X, Y)


def test_whitening_removes_what_varies_within_known_classes():
    features, classes = blobs([60] * 4, noise=0.02, width=64)
    features[:, -1] += np.random.default_rng(0).choice([-2, 2], 240)
    for num_known, is_found in [(2, True), (0, False)]:
        points = Whitening().fit_transform(features, np.where(classes < num_known, classes, -1))
        same = classes[120:][nearest_of_each(points[120:], 50)] == classes[120:, None]
        assert (same.mean() > 0.95) == is_found


def test_whitening_needs_no_labels_to_remove_what_varies_between_neighbours():
    features, classes = blobs([300] * 4, noise=0.05, width=64)
    features[:, -20:] *= 8

    def purity(points):
        return (classes[nearest_of_each(points, 200)] == classes[:, None]).mean()

    assert purity(Whitening().fit_transform(features)) > purity(centered(features)) + 0.1


def test_whitening_does_not_draw_the_labelled_rows_together():
    features, classes = blobs([200, 200], noise=0.1, width=300)
    given = first_labels(classes, 2, each=40)
    model = Whitening(neighbor_weight=20)

    def gap(points):
        """Return how much more alike a class's labelled rows are than its others."""
        labeled, others = (np.triu(x @ x.T, k=1).mean() for x in (points[:40], points[40:80]))
        return labeled - others

    assert abs(gap(model.fit_transform(features, given))) < gap(model.transform(features)) / 3


def test_wide_features_are_whitened_in_their_principal_directions(monkeypatch):
    monkeypatch.setattr(whitening, "MAX_DIRECTIONS", 30)
    mapping = Whitening().fit(X, Y).map_
    assert mapping.axes.shape == (48, 30)
    others = linalg.null_space(mapping.axes.T, rcond=1e-4)
    in_full = np.c_[X @ mapping.axes * mapping.scales, X @ others * mapping.other_scale]
    np.testing.assert_allclose(mapping(X) @ mapping(X).T, in_full @ in_full.T, rtol=1e-3, atol=0.1)
    assert np.array_equal(ClassDiscovery().fit_predict(X, Y), CLASSES)


@pytest.mark.parametrize("groups", [np.arange(12), np.arange(12) // 3])
def test_held_out_scores_are_those_of_a_fit_without_the_group(groups):
    features, classes = blobs([5, 4, 3], noise=0.3)
    points = centered(features)
    without_it = np.where(groups == groups[7], -1, classes)
    held_out, plain = (
        held_out_scores(points, labels, groups, sharpness=4, ridge=0.1)
        for labels in (classes, without_it)
    )
    assert held_out[7] == pytest.approx(plain[7], abs=1e-5)


def test_one_label_for_each_class_is_enough_to_name_it():
    assert np.array_equal(
        ClassDiscovery().fit_predict(X, first_labels(CLASSES, 2, each=1)), CLASSES
    )
