"""Priors that do not come from the heads: the true sizes, or clusters of the features.

Axes: B images in a batch, N images, D features, Cn novel classes.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from byop_lightning.byop.batches import gather_ragged
from byop_lightning.byop.labeler import PseudoLabeler
from byop_lightning.byop.prior import find_labeler, may_be_endless, mean_per_row, unlabeled_rows
from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.clustering.groups import k_means, one_hot
from byop_lightning.clustering.neighbors import centered
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.data.batches import as_batch
from byop_lightning.training.data.module import DiscoveryDataModule, data_of
from byop_lightning.training.features import (
    evaluating,
    extract_features,
    find_clusters,
    open_pool_sizes,
    with_direction,
)
from byop_lightning.training.methods.base import Method
from byop_lightning.training.methods.labelers import PartitionLabeler
from byop_lightning.utils.errors import require
from byop_lightning.utils.ranks import from_first_rank


class KMeansPriorCallback(Callback):
    """Sets the prior to the sizes of k-means clusters, as BaCon does (Bai et al., NeurIPS 2023).

    It takes its features as `GraphPriorCallback` does, and has the same arguments.
    """

    def __init__(self, refresh_every: int = 10, seed: int = 0, max_rows: int = 10_000) -> None:
        require(refresh_every >= 1, f"refresh_every must be at least 1, not {refresh_every}.")
        require(max_rows >= 2, f"max_rows must be at least 2, not {max_rows}.")
        self.refresh_every = refresh_every
        self.seed = seed
        self.max_rows = max_rows
        self._labeler: PseudoLabeler | None = None
        self._collected: list[Tensor] = []
        self._is_due = False
        self._has_refreshed = False
        self._num_endless_epochs = 0

    @property
    def prior(self) -> Tensor | None:
        """The estimated share of each novel class, [Cn]. None before a fit."""
        return None if self._labeler is None else self._labeler.prior

    def cluster(self, features: np.ndarray, count: int) -> np.ndarray:
        """Return the cluster [N] of each of the unlabelled `features` [N, D]."""
        return k_means(centered(features), count, self.seed)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._labeler = find_labeler(pl_module)
        self._reads_steps = not (
            isinstance(getattr(trainer, "datamodule", None), DiscoveryDataModule)
            and isinstance(getattr(pl_module, "objective", None), Method)
        )
        require(
            not (self._reads_steps and isinstance(self._labeler, PartitionLabeler)),
            "PartitionLabeler needs a DiscoveryModule and one of our data modules. With your own, "
            "use SinkhornPseudoLabeler.",
        )

    # With our module and our data, every image is at hand, without augmentation.

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._collected = []
        self._is_due = trainer.current_epoch % self.refresh_every == 0
        if self._reads_steps or not self._is_due:
            return
        backbone = pl_module.get_submodule("objective.backbone")
        assert isinstance(backbone, Backbone)
        if trainer.current_epoch == 0 or list(backbone.parameters()):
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
        clusters = from_first_rank(lambda: self._cluster_images(backbone, data, rows, count))
        if isinstance(labeler, PartitionLabeler):
            clusters = _renumbered(clusters, labeler.clusters.cpu().numpy()[rows], count)
            labeler.clusters[rows] = torch.from_numpy(clusters).to(labeler.clusters)
        labeler.prior.copy_(shares(np.bincount(clusters, minlength=count)))

    def _cluster_images(
        self, backbone: Backbone, data: DiscoveryDataModule, rows: np.ndarray, count: int
    ) -> np.ndarray:
        return self.cluster(extract_features(backbone, data.inputs, rows), count)

    # With a user's module or loader, the features are collected from the training steps.

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not (self._reads_steps and self._is_due):
            return
        if outputs:  # A step that returns None has skipped its batch.
            features, unlabeled = _features_of_step(pl_module, outputs, batch)
            features, unlabeled, _ = gather_ragged(features, unlabeled)
            self._collected.append(features[unlabeled].cpu())

        is_full = sum(map(len, self._collected)) >= self.max_rows
        if is_full and may_be_endless(trainer):
            if self._num_endless_epochs % self.refresh_every == 0:
                self._refresh_from_steps(pl_module)
            self._num_endless_epochs += 1
            self._collected = []
        # A checkpoint may be written before `on_train_epoch_end` runs, so close the epoch here.
        elif is_full or trainer.is_last_batch:
            is_remainder = trainer.current_epoch == 0 and self._num_endless_epochs > 0
            if not is_remainder:
                self._refresh_from_steps(pl_module)
            self._is_due = False

    def _refresh_from_steps(self, module: LightningModule) -> None:
        prior = find_labeler(module).prior
        if sum(map(len, self._collected)) <= len(prior):
            return
        features = with_direction(torch.cat(self._collected)[: self.max_rows].numpy())
        clusters = from_first_rank(lambda: self.cluster(features, len(prior)))
        sizes = np.bincount(clusters, minlength=len(prior))
        prior.copy_(shares(np.sort(sizes)[::-1]))
        self._has_refreshed = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A fit that resumes within an epoch goes on without `on_train_epoch_start`.
        self._is_due = trainer.current_epoch % self.refresh_every == 0
        is_resumed = trainer.global_step > 0
        self._has_refreshed = is_resumed or not self._reads_steps

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._has_refreshed:
            warnings.warn(
                f"{type(self).__name__} never set the prior, because training ended before it had "
                f"the features of an epoch. Train for longer, or lower max_rows={self.max_rows}.",
                stacklevel=1,
            )

    def state_dict(self) -> dict[str, Any]:
        """Return the count of an endless loader's epochs. The prior is saved with the labeler."""
        return {"endless_epochs": self._num_endless_epochs} if self._num_endless_epochs else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._num_endless_epochs = state_dict["endless_epochs"]


class GraphPriorCallback(KMeansPriorCallback):
    """Sets the prior to the sizes of the clusters that `ClassDiscovery` finds in the features.

    The evidence is the graph of nearest neighbours, which the prior does not shape directly. So
    unlike BYOP's estimate, this one invents no tail on balanced data.

    In a module of your own, `training_step` must return a dict with:

    - `features`: [..., B, D]. Leading axes, such as views, are averaged.
    - `unlabeled`: a mask, [B]. Without it, every row is unlabelled.

    The features of all ranks are clustered as an epoch ends, or as soon as it has given `max_rows`.
    A `DiscoveryModule` on one of our data modules is asked for the features of all images instead,
    as an epoch starts, and a `PartitionLabeler` then gets the clusters themselves.

    Args:
        refresh_every: Epochs between two clusterings, from the first epoch on. Frozen features are
            clustered only once.
        seed: Of k-means in `KMeansPriorCallback`. The graph's clusters draw nothing at random.
        max_rows: Of an epoch's training steps, at most so many unlabelled rows are clustered. In an
            endless loader, that many count as an epoch.

    Attributes:
        first_clusters: The first clusters, if the run has found them already.

    Examples:
        >>> trainer = Trainer(callbacks=[GraphPriorCallback(refresh_every=5)], logger=False)
    """

    first_clusters: np.ndarray | None = None

    def cluster(self, features: np.ndarray, count: int) -> np.ndarray:
        return ClassDiscovery(count, open_pool=False).fit(features).closest_labels_

    def _cluster_images(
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


def _features_of_step(module: LightningModule, outputs: Any, batch: Any) -> tuple[Tensor, Tensor]:
    """Return the features [B, D] of this rank's batch, and the mask [B] of its unlabelled rows."""
    method = getattr(module, "objective", None)
    if isinstance(method, Method):
        views, labels, _ = as_batch(batch, needs_labels=True)
        with evaluating(method.backbone):
            return method.backbone(views[0]), (labels < 0) | (labels >= method.num_base)
    require(
        isinstance(outputs, Mapping) and "features" in outputs,
        "This prior is estimated from features, which the step did not give. Return them as "
        '"features" in the dict of your training_step.',
    )
    features = mean_per_row(outputs["features"].detach())
    return features, unlabeled_rows(outputs, like=features[:, 0])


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
