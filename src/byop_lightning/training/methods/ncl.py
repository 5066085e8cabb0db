"""NCL (Zhong et al., CVPR 2021): RS, with contrast against the neighbours in two queues."""

import math
from typing import Any

import torch
from torch import Tensor

from byop_lightning.byop.batches import Fifo
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import Outputs, masked_mean
from byop_lightning.training.methods.rs import RS
from byop_lightning.training.networks.heads import unit
from byop_lightning.utils.errors import require

CONTRAST_TEMPERATURE = 0.05
LABELED_WEIGHT = 0.1
KEY_WEIGHT = 0.2
NEIGHBORS_FROM_EPOCH = 1
HARD_NEGATIVES_FROM_EPOCH = 3
MIXING_ROUNDS = 5


class NCL(RS):
    """Trains NCL: RS, with its arguments, plus contrastive losses against two queues of Q images.

    Args:
        threshold: A pair is positive above this cosine. None keeps RS's ranking statistics.
        queue_size: Of the labelled queue, and of the unlabelled one.
        hard_negatives: How many are made for each unlabelled image. 0 turns them off.
        easy_negatives: How many entries they are mixed from.
    """

    def __init__(
        self,
        backbone: Backbone,
        num_base: int,
        num_novel: int,
        threshold: float | None = 0.95,
        queue_size: int = 2000,
        hard_negatives: int = 400,
        easy_negatives: int = 400,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, num_base, num_novel, **kwargs)
        require(1 <= easy_negatives <= queue_size, "easy_negatives must lie in 1 to queue_size.")
        self.threshold = threshold
        self.easy_negatives = easy_negatives
        self.hard_negatives = min(hard_negatives, 2 * MIXING_ROUNDS * easy_negatives)
        self.num_neighbors = max(1, queue_size // (2 * num_novel))
        shape = (queue_size, backbone.feature_dim)
        bound = math.sqrt(3 / backbone.feature_dim)
        self.labeled_queue = Fifo(torch.empty(shape).uniform_(-bound, bound))
        self.unlabeled_queue = Fifo(torch.empty(shape).uniform_(-bound, bound))
        self.label_queue = Fifo(torch.full((queue_size, 1), -1))

    def pairs(self, features: Tensor) -> Tensor:
        if self.threshold is None:
            return super().pairs(features)
        directions = unit(features)
        return directions @ directions.T > self.threshold

    def extra_loss(self, outputs: Outputs, labels: Tensor) -> Tensor:
        require(len(outputs["features"]) == 2, "NCL takes exactly 2 views.")
        queries, keys = unit(outputs["features"])
        own = (queries * keys.detach()).sum(dim=-1, keepdim=True)
        # Copies, because the queues change before the backward pass reads them.
        labeled = self.labeled_queue.contents.clone()
        unlabeled = self.unlabeled_queue.contents.clone()
        to_labeled = queries @ labeled.T
        to_unlabeled = queries @ unlabeled.T

        same_label = self.label_queue.contents[:, 0] == labels[:, None]
        positives = torch.cat([torch.ones_like(own), same_label], dim=-1)
        supervised = _contrast(
            torch.cat([own, to_labeled], dim=-1), positives / positives.sum(-1, True)
        )

        cosines = torch.cat([own, to_unlabeled], dim=-1)
        nearest = cosines.detach().topk(self.num_neighbors, sorted=False).indices
        weights = torch.zeros_like(cosines).scatter_(
            1, nearest, (1 - KEY_WEIGHT) / self.num_neighbors
        )
        weights[:, 0] = KEY_WEIGHT
        if self.hard_negatives:
            hard = self._mixtures(to_unlabeled, to_labeled, unlabeled, labeled)
            hard = torch.where(self.epoch >= HARD_NEGATIVES_FROM_EPOCH, hard, -1e4)
            cosines = torch.cat([cosines, hard], dim=-1)
        neighborhood = _contrast(cosines, weights) * (self.epoch >= NEIGHBORS_FROM_EPOCH)

        has_label = labels >= 0
        self.labeled_queue.push(queries, has_label)
        self.label_queue.push(labels[:, None], has_label)
        self.unlabeled_queue.push(queries, ~has_label)
        return LABELED_WEIGHT * masked_mean(supervised, has_label) + masked_mean(
            neighborhood, ~has_label
        )

    def draw_partners(self, num_queries: int) -> Tensor:
        """Slots of the labelled queue [B, rounds, easy_negatives], distinct within a round."""
        shape = (num_queries, MIXING_ROUNDS, self.labeled_queue.size)
        return torch.rand(shape, device=self.epoch.device).topk(self.easy_negatives).indices

    def _mixtures(
        self, to_unlabeled: Tensor, to_labeled: Tensor, unlabeled: Tensor, labeled: Tensor
    ) -> Tensor:
        """Each query's highest cosines [B, hard_negatives] with mixtures of the two queues.

        A cosine with a u + b v follows from dot products alone, so no mixture is ever formed.

        Args:
            to_unlabeled: The queries' dot products with that queue, [B, Q].
            to_labeled: Likewise.
            unlabeled: The queue, [Q, D].
            labeled: Likewise.
        """
        query_u, easy = (x[:, None] for x in to_unlabeled.topk(self.easy_negatives, largest=False))
        partners = self.draw_partners(len(easy))
        query_v = to_labeled.gather(1, partners.flatten(1)).view_as(partners)
        uu = unlabeled.square().sum(dim=-1)[easy]
        vv = labeled.square().sum(dim=-1)[partners]
        uv = (unlabeled @ labeled.T)[easy, partners]
        cosines = [
            (a * query_u + b * query_v)
            / (a * a * uu + b * b * vv + 2 * a * b * uv).clamp_min(1e-12).sqrt()
            for a, b in ((1, 2), (2, 1))
        ]
        return torch.cat(cosines, dim=1).flatten(1).topk(self.hard_negatives, sorted=False).values


def _contrast(cosines: Tensor, weights: Tensor) -> Tensor:
    """Each row's loss [B]. Columns of `cosines` beyond those of `weights` are negatives."""
    log_odds = (cosines / CONTRAST_TEMPERATURE).log_softmax(dim=-1)
    return -(weights * log_odds[:, : weights.shape[1]]).sum(dim=-1)
