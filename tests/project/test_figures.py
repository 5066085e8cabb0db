import numpy as np
import pytest
from blobs import blobs
from sklearn.metrics import silhouette_score

from byop_lightning.clustering.inputs import unit_rows
from byop_lightning.project.report.figures import embed_in_plane


def test_the_map_keeps_classes_apart():
    features, classes = blobs([40, 30, 20])
    assert silhouette_score(embed_in_plane(unit_rows(features)), classes) > 0.5


@pytest.mark.parametrize("features", [np.eye(4)[:2], np.eye(4)[:3], np.eye(4)[[0] * 9]])
def test_a_tiny_or_uniform_pool_has_a_map(features):
    points = embed_in_plane(features.astype(np.float32))
    assert points.shape == (len(features), 2)
    assert np.isfinite(points).all()
