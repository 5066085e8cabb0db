"""The choice among partitions, when the count is given."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize

from byop_lightning import ClassDiscovery, GraphClustering
from byop_lightning.clustering.graph import plain_graph
from byop_lightning.clustering.partitions import Partitioner
from byop_lightning.metrics import final_scores


def accuracy(clusters, classes):
    return final_scores(clusters, classes, num_base=0)["traditional/novel_final"]


def blobs(centers, sizes, spread, seed=0):
    places = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(0, spread, (len(places), centers.shape[1]))
    return normalize(centers[places] + noise).astype(np.float32), places


def digits_at(ratio):
    """Ones have two looks that share no neighbours, and the merge tree keeps those apart."""
    pixels, classes = load_digits(return_X_y=True)
    sizes = (170 * ratio ** -np.linspace(0, 1, 5)).astype(int)
    pairs = zip((0, 1, 4, 6, 7), sizes, strict=True)
    rows = np.concatenate([np.flatnonzero(classes == digit)[:size] for digit, size in pairs])
    return pixels[rows], np.repeat(np.arange(5), sizes)


def test_balanced_classes_are_found_though_one_has_two_looks():
    pixels, classes = digits_at(ratio=1)
    assert accuracy(ClassDiscovery(5).fit_predict(pixels), classes) > 0.95


def test_equal_sizes_are_not_forced_on_a_long_tail():
    pixels, classes = digits_at(ratio=10)
    clusters = ClassDiscovery(5).fit_predict(pixels)
    assert accuracy(clusters, classes) > 0.8
    assert np.mean(clusters == 0) == pytest.approx(np.mean(classes == 0), abs=0.02)


def test_two_large_classes_that_overlap_are_not_joined_for_a_knot_of_a_small_one():
    centers = np.eye(24)[[0, 0, 2, 2]]
    centers[1, 1] = 0.7
    centers[3, 3] = 0.6
    points, places = blobs(centers, [1500, 900, 150, 60], spread=0.16)
    classes = np.array([0, 1, 2, 2])[places]
    assert accuracy(GraphClustering(3).fit_predict(points), classes) > 0.9


def test_the_leak_equals_a_plain_count_of_links():
    points, clusters = blobs(np.eye(8)[:3], [40, 20, 10], spread=0.5)
    graph = plain_graph(points, 5)
    links = graph.toarray()
    leaving = [links[clusters == each][:, clusters != each].sum() for each in range(3)]
    totals = [links[clusters == each].sum() for each in range(3)]
    expected = 0.7 * np.mean(np.divide(leaving, totals)) + 0.3 * sum(leaving) / sum(totals)
    partitioner = Partitioner(link_weight=0.3)
    assert partitioner.leak(graph, clusters, count=3) == pytest.approx(expected, rel=1e-5)
    assert partitioner.leak(graph, clusters, count=4) == np.inf
