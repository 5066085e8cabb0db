"""Running `ClassDiscovery` on a backbone's features of the training images."""

import logging
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.data.module import DiscoveryDataModule
from byop_lightning.networks.backbones import Backbone
from byop_lightning.training.features import extract_features
from byop_lightning.utils.errors import require

log = logging.getLogger(__name__)


class Survey(NamedTuple):
    """What the features say, between pretraining and discovery."""

    findings: dict[str, Any]
    """Plain data, which a checkpoint can hold. With an open pool, `labels` are those of the data
    with the pool's known images filled in. An estimated `count` has a `CountEstimate`'s fields."""
    clusters: np.ndarray
    """The cluster of each image that is still unlabelled."""


def survey(
    backbone: Backbone, data: DiscoveryDataModule, num_novel: int | None, open_pool: bool, seed: int
) -> Survey:
    """Find the pool's known images, the number of classes unless it is given, and the clusters."""
    log.info("Looking for the classes.")
    model = _fitted(backbone, data, np.arange(len(data.labels)), num_novel, open_pool, seed)
    labels, findings = model.closest_labels_, {}
    is_novel = labels >= data.num_base
    if open_pool:
        findings["labels"] = np.where(is_novel, -1, labels).tolist()
        log.info("%d of the %d unlabelled images look novel.", is_novel.sum(), len(data.truth))
        require(
            is_novel.sum() >= 2,
            f"Only {is_novel.sum()} unlabelled images look unlike the known classes, too few to "
            "discover classes in. Use open_pool=false.",
        )
    if count := model.count_:
        findings["count"] = count._asdict()
        span = f" {count.low} to {count.high} are plausible." if count.low < count.high else ""
        log.info("The estimated number of novel classes is %d.%s", count.best, span)
    return Survey(findings, labels[is_novel] - data.num_base)


def find_clusters(
    backbone: Backbone, data: DiscoveryDataModule, count: int, seed: int
) -> np.ndarray:
    """Return the cluster of each unlabelled image."""
    # The labels that a survey has filled in are guesses, and so teach the estimator nothing.
    rows = np.r_[: data.num_labeled, np.flatnonzero(data.labels < 0)]
    model = _fitted(backbone, data, rows, count, False, seed)
    return model.closest_labels_[data.num_labeled :] - data.num_base


def _fitted(
    backbone: Backbone,
    data: DiscoveryDataModule,
    rows: np.ndarray,
    num_novel: int | None,
    open_pool: bool,
    seed: int,
) -> ClassDiscovery:
    features = extract_features(backbone, data.inputs, rows)
    require(np.isfinite(features).all(), "The backbone's features are not finite. Lower lr.")
    # A network can map an image to zeros, which have no direction. Such images are all alike.
    features[~features.any(axis=1)] = 1
    model = ClassDiscovery(
        num_novel or "auto", open_pool=open_pool, random_state=seed, verbose=True
    )
    return model.fit(features, data.labels[rows])
