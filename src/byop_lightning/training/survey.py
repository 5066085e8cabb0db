"""What is settled between pretraining and discovery, from the features alone."""

import logging
from typing import Any

import numpy as np

from byop_lightning.clustering.adaptive import estimate_count, find_known
from byop_lightning.data.module import DiscoveryDataModule
from byop_lightning.networks.backbones import Backbone
from byop_lightning.training.features import graph_points
from byop_lightning.utils.errors import require

log = logging.getLogger(__name__)


def survey(
    backbone: Backbone, data: DiscoveryDataModule, num_novel: int | None, open_pool: bool, seed: int
) -> dict[str, Any]:
    """Return plain data, which a checkpoint can hold.

    Returns:
        With an open pool, `labels`: those of `data`, with the pool's known images filled in.
        Without `num_novel`, `count`: the fields of a `CountEstimate`.
    """
    findings: dict[str, Any] = {}
    labels = data.labels
    if open_pool:
        points = graph_points(backbone, data, np.arange(len(labels)))
        labels = find_known(points, labels)
        findings["labels"] = labels.tolist()
        num_left = int((labels < 0).sum())
        log.info("%d of the %d unlabelled images look novel.", num_left, len(data.truth))
        require(
            num_left >= max(2, num_novel or 0),
            f"Only {num_left} unlabelled images look unlike the known classes, too few to "
            "discover classes in. Lower num_novel, or use open_pool=false.",
        )
    if num_novel is None:
        log.info("Estimating the number of classes.")
        count = estimate_count(graph_points(backbone, data, np.flatnonzero(labels < 0)), seed)
        findings["count"] = count._asdict()
        span = f" {count.low} to {count.high} are plausible." * (count.low < count.high)
        log.info("The estimated number of novel classes is %d.%s", count.best, span)
    return findings
