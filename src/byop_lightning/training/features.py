"""A backbone's features of the training images, and what `ClassDiscovery` finds in them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.clustering.fit_result import FitResult, tell_count, weakness_warning
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.data.batches import unaugmented
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.utils.blocks import rows_of
from byop_lightning.utils.errors import require

log = logging.getLogger(__name__)

MIN_UNLABELED = 2
"""The heads cannot train on fewer unlabelled images."""


@contextmanager
def evaluating(backbone: Backbone) -> Iterator[None]:
    """Inside this block, `backbone` runs in evaluation mode, in float32 and without gradient."""
    was_training = backbone.training
    backbone.eval()
    with torch.no_grad(), torch.autocast(backbone.mean.device.type, enabled=False):
        yield
    backbone.train(was_training)


def extract_features(backbone: Backbone, inputs: Tensor, rows: np.ndarray) -> np.ndarray:
    """Run `backbone` on `inputs[rows]`, and return float32 [len(rows), D]. One rank does it all."""
    features = np.empty((len(rows), backbone.feature_dim), np.float32)
    start = 0
    with evaluating(backbone):
        for batch in unaugmented(inputs, rows, backbone.mean.device):
            features[start : start + len(batch)] = backbone(batch).cpu().numpy()
            start += len(batch)
    return features


class FeatureClusters(NamedTuple):
    """What the features say, between pretraining and discovery."""

    findings: dict[str, Any]
    """The `count`, `num_novel`, `labels` and `fit`, as plain data that a checkpoint can hold."""
    clusters: np.ndarray | None
    """The cluster of each image that is still unlabelled, if the heads are to learn just these."""


def cluster_features(
    backbone: Backbone, data: DiscoveryDataModule, model: ClassDiscovery, is_adaptive: bool
) -> FeatureClusters:
    """Fit `model`, to find the pool's known images, the clusters and their number.

    Args:
        is_adaptive: The heads are only to learn these clusters, and find none of their own.
    """
    log.info("Looking for the classes.")
    features = features_of(backbone, data, np.arange(len(data.labels)))
    model.fit(features, data.labels, data.groups)
    labels = model.closest_labels_
    is_fixed = data.inputs.dim() == 2
    is_novel = labels >= data.num_base
    tell_count(model, num_unlabeled=len(data.truth))
    warning = weakness_warning(model)
    if warning and is_fixed:
        log.warning("%s", warning)
    is_final = (is_adaptive and is_fixed) or bool(is_novel.sum() < MIN_UNLABELED)
    if is_novel.sum() < MIN_UNLABELED:
        by_doubt = np.lexsort((model.confidence_, ~is_novel, data.labels >= 0))
        is_novel[by_doubt[:MIN_UNLABELED]] = True

    findings: dict[str, Any] = {}
    if model.open_pool:
        findings["labels"] = np.where(is_novel, -1, labels).tolist()
    if model.count_:
        findings |= {"count": model.count_._asdict(), "num_novel": max(1, model.num_novel_)}
    if is_final or is_fixed:
        fit = FitResult.of(model, is_final=is_final, has_fixed_features=is_fixed)
        findings["fit"] = fit.packed()
    # A trained backbone's features are cut again, since a given count makes the better cut.
    clusters = (labels[is_novel] - data.num_base).clip(0) if is_fixed else None
    return FeatureClusters(findings, clusters)


def find_clusters(backbone: Backbone, data: DiscoveryDataModule, count: int) -> np.ndarray:
    """Return the cluster of each unlabelled image."""
    # Labels that the first clustering has filled in are guesses, so their rows are left out.
    rows = np.r_[: data.num_labeled, np.flatnonzero(data.labels < 0)]
    model = ClassDiscovery(count, open_pool=False, accelerator=backbone.mean.device.type)
    model.fit(features_of(backbone, data, rows), data.labels[rows], data.groups[rows])
    return model.closest_labels_[data.num_labeled :] - data.num_base


def features_of(backbone: Backbone, data: DiscoveryDataModule, rows: np.ndarray) -> np.ndarray:
    """Return the features of `rows`. Fixed ones are as they were given, and not centred."""
    if data.inputs.dim() == 2:
        features = rows_of(data.inputs.cpu().numpy(), rows)
    else:
        features = extract_features(backbone, data.inputs, rows)
    return with_direction(features)


def with_direction(features: np.ndarray) -> np.ndarray:
    """Make sure that each of a network's `features` [N, D] has a direction."""
    is_finite = np.isfinite([features.min(), features.max()]).all()
    require(is_finite, "The backbone's features are not finite. Lower lr.")
    # A network can map an image to zeros, which have no direction. Such images are all alike.
    features[~features.any(axis=1)] = 1
    return features


def open_pool_sizes(backbone: Backbone, data: DiscoveryDataModule, count: int) -> np.ndarray:
    """Return how many unlabelled images each known class has, and then each of `count` clusters."""
    model = ClassDiscovery(count, open_pool=True, accelerator=backbone.mean.device.type)
    model.fit(features_of(backbone, data, np.arange(len(data.labels))), data.labels, data.groups)
    return np.bincount(model.closest_labels_[data.labels < 0], minlength=data.num_base + count)
