"""Running `ClassDiscovery` on a backbone's features of the training images."""

import logging
from typing import Any, NamedTuple

import numpy as np

from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.features import extract_features
from byop_lightning.training.verdict import Verdict
from byop_lightning.utils.blocks import rows_of
from byop_lightning.utils.errors import require

log = logging.getLogger(__name__)
LEAST_UNLABELED = 2
"""The heads cannot train on fewer unlabelled images."""


class Survey(NamedTuple):
    """What the features say, between pretraining and discovery."""

    findings: dict[str, Any]
    """Plain data, which a checkpoint can hold. docs/runs.md lists its keys."""
    clusters: np.ndarray
    """The cluster of each image that is still unlabelled."""


def survey(
    backbone: Backbone, data: DiscoveryDataModule, model: ClassDiscovery, is_adaptive: bool
) -> Survey:
    """Fit `model`, to find the pool's known images, the clusters and their number.

    Args:
        is_adaptive: The heads are only to learn these clusters, and find none of their own.
    """
    log.info("Looking for the classes.")
    model.fit(features_of(backbone, data, np.arange(len(data.labels))), data.labels)
    labels = model.closest_labels_
    is_fixed = data.inputs.dim() == 2
    is_novel = labels >= data.num_base
    _tell(model, is_novel.sum(), data)
    is_final = (is_adaptive and is_fixed) or bool(is_novel.sum() < LEAST_UNLABELED)
    if is_novel.sum() < LEAST_UNLABELED:
        by_doubt = np.lexsort((model.confidence_, ~is_novel, data.labels >= 0))
        is_novel[by_doubt[:LEAST_UNLABELED]] = True

    findings: dict[str, Any] = {}
    if model.open_pool:
        findings["labels"] = np.where(is_novel, -1, labels).tolist()
    if model.count_:
        findings |= {"count": model.count_._asdict(), "num_novel": max(1, model.num_novel_)}
    if is_final or is_fixed:
        findings["verdict"] = Verdict.of(model, is_final, is_fixed).packed()
    return Survey(findings, (labels[is_novel] - data.num_base).clip(0))


def find_clusters(backbone: Backbone, data: DiscoveryDataModule, count: int) -> np.ndarray:
    """Return the cluster of each unlabelled image."""
    # The labels that a survey has filled in are guesses, and so teach the estimator nothing.
    rows = np.r_[: data.num_labeled, np.flatnonzero(data.labels < 0)]
    model = ClassDiscovery(count, open_pool=False, accelerator=data.inputs.device.type)
    model.fit(features_of(backbone, data, rows), data.labels[rows])
    return model.closest_labels_[data.num_labeled :] - data.num_base


def features_of(backbone: Backbone, data: DiscoveryDataModule, rows: np.ndarray) -> np.ndarray:
    """Return the features of `rows`. Fixed ones are as they were given, and not centred."""
    if data.inputs.dim() == 2:
        features = rows_of(data.inputs.cpu().numpy(), rows)
    else:
        features = extract_features(backbone, data.inputs, rows)
    is_finite = np.isfinite([features.min(), features.max()]).all()
    require(is_finite, "The backbone's features are not finite. Lower lr.")
    # A network can map an image to zeros, which have no direction. Such images are all alike.
    features[~features.any(axis=1)] = 1
    return features


def _tell(model: ClassDiscovery, num_novel_images: int, data: DiscoveryDataModule) -> None:
    if model.open_pool:
        log.info("%d of the %d unlabelled images look novel.", num_novel_images, len(data.truth))
    count = model.count_
    if count:
        span = f" {count.low} to {count.high} are plausible." if count.low < count.high else ""
        log.info("The estimated number of novel classes is %d.%s", count.best, span)
    elif model.num_novel_ != model.num_novel:
        log.warning(
            "Without copies and images that fit nothing, the pool fills only %d of %s clusters.",
            model.num_novel_,
            model.num_novel,
        )
