"""`ClassDiscovery` on real features, where a change of its rule would show.

`fashion_mnist.npz` holds the DINOv2-small features, rounded to 8 bits, of 900 test images of
Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017, MIT licence). Its ten classes have 30 to 200 images.
"""

from pathlib import Path

import numpy as np

from byop_lightning import ClassDiscovery
from experiments.pools.splits import split_classes

RELEASED_SCORES = {"all": 0.688, "macro": 0.695}
"""The means over the splits, as release e8b8c8f scored them. Raise them when the rule improves."""


def mean_scores():
    with np.load(Path(__file__).with_name("fashion_mnist.npz")) as stored:
        features = stored["features"].astype(np.float32)
        classes = stored["classes"]
    scores = []
    for seed in range(8):
        split = split_classes(features, classes, seed=seed)
        scores.append(split.score(ClassDiscovery().fit_predict(split.features, split.given)))
    return {name: float(np.mean([score[name] for score in scores])) for name in RELEASED_SCORES}


def test_no_score_has_lost_two_points():
    for name, score in mean_scores().items():
        assert score > RELEASED_SCORES[name] - 0.02
