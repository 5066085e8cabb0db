"""Large pools, with the limits lowered so that small ones take their path."""

import numpy as np
import pytest
from helpers import (
    folder_overrides,
    read_metrics,
    read_rows,
    run_command,
)
from sklearn.metrics import adjusted_rand_score

from byop_lightning import ClassDiscovery, InputError, predict_images
from byop_lightning.clustering import index, neighbors
from byop_lightning.clustering.copies import find_copies
from byop_lightning.clustering.estimator import fitted_rows
from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.clustering.neighbors import IVFIndex, nearest_of_each, search
from byop_lightning.utils import blocks

KINDS = np.random.default_rng(0).permutation(np.repeat(range(6), [9000, 6000, 4000, 900, 30, 30]))
X = np.eye(32)[KINDS] + np.random.default_rng(0).normal(0, 0.12, (len(KINDS), 32))
Y = np.where((KINDS < 2) & (np.arange(len(KINDS)) < 100), KINDS, -1)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(index, "MAX_EXACT", 2000)
    monkeypatch.setattr(index, "SAMPLE", 600)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 3000)
    monkeypatch.setattr(blocks, "MAX_BYTES_IN_MEMORY", 1000)


def test_cells_find_nearly_all_true_neighbours():
    points = unit_rows(X[:6000])
    for queries in (None, unit_rows(X[-500:])):
        nearest, similarities = IVFIndex(points).search(10, queries)
        exact = search(points, 10, queries)[0]
        assert (nearest[:, :, None] == exact[:, None]).any(axis=1).mean() > 0.9
        asking = points if queries is None else queries
        wanted = np.einsum("nd,nkd->nk", asking, points[nearest])
        np.testing.assert_allclose(similarities, wanted, atol=1e-5)


def test_a_cell_with_too_few_points_looks_everywhere():
    points = unit_rows(X[:900])
    nearest = IVFIndex(points).search(600, probes=1)[0]
    assert (np.sort(nearest) == np.sort(search(points, 600)[0])).mean() > 0.99


def test_neighbours_without_the_junk_are_those_of_a_new_search():
    features = unit_rows(np.r_[X[:300], -np.ones((1, 32))])
    built = index.build_index(features, np.full(301, -1))
    assert 300 in built.rows[built.is_junk]
    assert np.array_equal(built.voter_neighbors[0], search(built.points[~built.is_junk], 30)[0])


def test_copies_are_found_among_many_rows():
    jitter = np.random.default_rng(1).normal(0, 1e-3, (200, 32))
    originals = find_copies(unit_rows(np.r_[X[:5000], X[:200] + jitter, X[:9]])).originals
    assert originals.tolist() == [*range(5000), *range(200), *range(9)]


@pytest.mark.parametrize(("count", "open_pool"), [("auto", True), (4, True), (6, False)])
def test_thinning_spares_classes_that_an_even_sample_would_miss(count, open_pool, small_limits):
    model = ClassDiscovery(count, open_pool=open_pool).fit(X, Y)
    assert fitted_rows(model).is_voter.sum() < 800
    assert adjusted_rand_score(KINDS[Y < 0], model.labels_[Y < 0]) > 0.99
    for kind in (4, 5):
        label = np.bincount(model.closest_labels_[kind == KINDS]).argmax()
        assert (KINDS[model.labels_ == label] == kind).mean() > 0.9
        assert model.predict(np.eye(32)[[kind]]).tolist() == [label]
    assert np.array_equal(model.labels_[Y >= 0], Y[Y >= 0])
    assert (model.labels_[Y < 0] == 0).any() == open_pool


def test_a_thinned_pool_takes_answers(small_limits):
    y = Y.copy()
    model = ClassDiscovery(warm_start=True).fit(X, Y)
    for _ in range(3):
        rows = model.suggest(10)
        y[rows] = KINDS[rows]
        model.fit(X, y)
    assert (model.labels_ == KINDS).mean() > 0.98


def test_a_large_run_streams_its_features(small_limits, capsys):
    np.save("x.npy", X.astype(np.float16))
    np.save("y.npy", Y)
    np.save("truth.npy", KINDS)
    files = ["data.file=x.npy", "data.labels=y.npy", "data.truth=truth.npy"]
    assert run_command("data=features", *files, "hydra.run.dir=run") == 0
    assert "it was thinned" in capsys.readouterr().out
    scores = read_metrics("run")
    assert scores["traditional/novel"] == scores["traditional/novel_final"] > 0.99
    assert scores["prior/tv"] < 0.01
    assert len(read_rows("run/history.csv")) == 1
    rows = read_rows("run/assignments.csv")[:50]
    found = predict_images("run", X[[int(row["id"]) for row in rows]])
    assert [each.known_class or "" for each in found] == [row["known_class"] for row in rows]


def test_too_many_images_are_refused(photos, monkeypatch, capsys):
    monkeypatch.setattr(blocks, "MAX_ROWS", 50)
    with pytest.raises(InputError, match="over 50 rows"):
        ClassDiscovery().fit(X)
    assert run_command(*folder_overrides(photos), "model.name=never/loaded") == 2
    assert "over 50 images" in capsys.readouterr().err


def test_neighbours_are_exact_across_blocks(monkeypatch):
    points = neighbors.centered(np.random.default_rng(0).normal(size=(103, 7)))
    monkeypatch.setattr(neighbors, "BLOCK_ENTRIES", 1030)
    by_similarity = np.argsort(-points @ points.T, axis=1)
    assert np.array_equal(nearest_of_each(points, 5), by_similarity[:, 1:6])


def test_a_large_cell_may_improve_no_list_of_neighbours():
    columns, highest = neighbors.top_k(np.zeros((0, 5000)), 10)
    assert columns.shape == highest.shape == (0, 10)


def test_a_class_that_thinning_spared_does_not_swallow_the_rows_around_it(small_limits):
    kinds = np.repeat(range(4), [9000, 6000, 60, 60])
    features = np.eye(32)[kinds] + np.random.default_rng(0).normal(0, 0.22, (len(kinds), 32))
    labels = ClassDiscovery(4).fit(features).closest_labels_
    assert np.sort(np.bincount(labels))[:2] == pytest.approx([60, 60], abs=8)
