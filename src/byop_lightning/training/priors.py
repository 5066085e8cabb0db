"""Priors that do not come from the heads: the true sizes, or clusters of the features."""

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from byop_lightning.byop.labeler import PseudoLabeler
from byop_lightning.byop.prior import find_labeler
from byop_lightning.clustering.groups import k_means, one_hot
from byop_lightning.clustering.neighbors import centered
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.data.module import DiscoveryDataModule, data_of
from byop_lightning.training.features import extract_features, find_clusters, open_pool_sizes
from byop_lightning.training.methods.labelers import PartitionLabeler
from byop_lightning.utils.errors import require
from byop_lightning.utils.ranks import from_first_rank


class KMeansPriorCallback(Callback):
    """Sets the prior to the sizes of k-means clusters, as BaCon does (Bai et al., NeurIPS 2023).

    All that it finds is kept in the labeler's buffers, so it has no state of its own to save.

    Args:
        refresh_every: Epochs between two clusterings. Frozen features are clustered only once.
    """

    def __init__(self, refresh_every: int = 10, seed: int = 0) -> None:
        require(refresh_every >= 1, f"refresh_every must be at least 1, not {refresh_every}.")
        self.refresh_every = refresh_every
        self.seed = seed

    def cluster(
        self, backbone: Backbone, data: DiscoveryDataModule, rows: np.ndarray, count: int
    ) -> np.ndarray:
        return k_means(centered(extract_features(backbone, data.inputs, rows)), count, self.seed)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        backbone = pl_module.get_submodule("objective.backbone")
        epoch = trainer.current_epoch
        assert isinstance(backbone, Backbone)
        if epoch % self.refresh_every or (epoch and not list(backbone.parameters())):
            return
        self._refresh(pl_module, backbone, data_of(trainer), find_labeler(pl_module))

    def _refresh(
        self,
        module: LightningModule,
        backbone: Backbone,
        data: DiscoveryDataModule,
        labeler: PseudoLabeler,
    ) -> None:
        rows = np.flatnonzero(data.labels < 0)
        count = len(labeler.prior)
        clusters = from_first_rank(lambda: self.cluster(backbone, data, rows, count))
        if isinstance(labeler, PartitionLabeler):
            clusters = _renumbered(clusters, labeler.clusters.cpu().numpy()[rows], count)
            labeler.clusters[rows] = torch.from_numpy(clusters).to(labeler.clusters)
        labeler.prior.copy_(shares(np.bincount(clusters, minlength=count)))


class GraphPriorCallback(KMeansPriorCallback):
    """Sets the clusters and their sizes to those that `ClassDiscovery` finds in the features.

    Attributes:
        first_clusters: The first clusters, if the run has found them already.
    """

    first_clusters: np.ndarray | None = None

    def cluster(
        self, backbone: Backbone, data: DiscoveryDataModule, rows: np.ndarray, count: int
    ) -> np.ndarray:
        clusters = self.first_clusters
        self.first_clusters = None
        return find_clusters(backbone, data, count) if clusters is None else clusters

    def _refresh(
        self,
        module: LightningModule,
        backbone: Backbone,
        data: DiscoveryDataModule,
        labeler: PseudoLabeler,
    ) -> None:
        is_sorted = (data.labels[data.num_labeled :] >= 0).any()
        if labeler.base_prior is None or is_sorted or not getattr(module, "open_pool", False):
            super()._refresh(module, backbone, data, labeler)
            return
        # The method sorts the pool itself, so it gets the sizes of the known classes too.
        sizes = from_first_rank(lambda: open_pool_sizes(backbone, data, len(labeler.prior)))
        labeler.base_prior.copy_(shares(sizes[: data.num_base] + 1))
        labeler.prior.copy_(shares(sizes[data.num_base :] + 1))


def _renumbered(clusters: np.ndarray, earlier: np.ndarray, count: int) -> np.ndarray:
    """Number `clusters` like the `earlier` ones that they overlap, which the heads have learnt."""
    overlap = (one_hot(clusters, count).T @ one_hot(earlier, count)).toarray()
    return linear_sum_assignment(overlap, maximize=True)[1][clusters]


class OraclePriorCallback(Callback):
    """Sets the prior to the true class sizes, for ablations. It learns no image's label."""

    def check(self, data: "DiscoveryDataModule", num_novel: int | None) -> None:
        require(
            len(data.novel_sizes) == num_novel,
            "prior=oracle needs the true classes, and num_novel equal to their count. "
            "Use prior=estimated.",
        )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = data_of(trainer)
        labeler = find_labeler(pl_module)
        self.check(data, len(labeler.prior))
        labeler.prior.copy_(shares(np.sort(data.novel_sizes)[::-1]))


def shares(sizes: np.ndarray) -> Tensor:
    return torch.from_numpy(sizes / sizes.sum()).float()
