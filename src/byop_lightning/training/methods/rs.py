"""RS and RS+ (Han et al., ICLR 2020): images whose features rank alike should share a cluster."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import (
    Loss,
    Method,
    Outputs,
    Prediction,
    masked_cross_entropy,
    masked_mean,
)
from byop_lightning.utils.errors import require


class RS(Method):
    """Trains RS: cross-entropy on labelled images, a pairwise loss on the rest, and consistency.

    Args:
        top_k: A pair is positive if this many of the largest entries of its features coincide.
        consistency: The weight of the two views' agreement, once it has ramped up.
        ramp_epochs: How long that takes.
    """

    is_task_agnostic = False

    def __init__(
        self,
        backbone: Backbone,
        num_base: int,
        num_novel: int,
        top_k: int = 5,
        consistency: float = 5,
        ramp_epochs: int = 50,
    ) -> None:
        super().__init__(backbone, num_base, num_novel)
        require(1 <= top_k <= backbone.feature_dim, f"top_k={top_k} does not fit the features.")
        require(ramp_epochs >= 1, f"ramp_epochs must be at least 1, not {ramp_epochs}.")
        self.top_k = top_k
        self.consistency = consistency
        self.ramp_epochs = ramp_epochs
        with warnings.catch_warnings(action="ignore"):  # There may be no base class.
            self.base_head = nn.Linear(backbone.feature_dim, num_base)
        self.novel_head = nn.Linear(backbone.feature_dim, num_novel)

    @property
    def ramp(self) -> Tensor:
        return torch.exp(-5 * (1 - self.epoch / self.ramp_epochs).clamp_min(0).square())

    def forward(self, views: Tensor) -> Outputs:
        features = self.features(views)
        logits = {"base": self.base_head(features), "novel": self.novel_head(features)}
        return {"features": features, **logits}

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        unlabeled = labels < 0
        base = outputs["base"].softmax(dim=-1)
        novel = outputs["novel"].softmax(dim=-1)
        agreement = novel[0] @ novel[1].T
        is_pair = self.pairs(outputs["features"][0].detach())
        likelihood = torch.where(is_pair, agreement, (1 - agreement).clamp_min(0))
        pairwise = -masked_mean((likelihood + 1e-7).log(), unlabeled[:, None] & unlabeled)
        gaps = [(p[0] - p[1]).square().sum() / max(1, p[0].numel()) for p in (base, novel)]
        total = (
            masked_cross_entropy(outputs["base"][0], labels, ~unlabeled)
            + pairwise
            + self.consistency * self.ramp * (gaps[0] + gaps[1])
            + self.extra_loss(outputs, labels)
        )
        return Loss(total, novel_logits=outputs["novel"][:, None])

    def pairs(self, features: Tensor) -> Tensor:
        """Which pairs [B, B] of `features` [B, D] are of one class. Ties go to the lower entry."""
        top = features.argsort(dim=-1, descending=True, stable=True)[:, : self.top_k]
        top = top.sort(dim=-1).values
        return (top[:, None] == top).all(dim=-1)

    def extra_loss(self, outputs: Outputs, labels: Tensor) -> Tensor | float:
        """Return the terms that a subclass adds to RS's loss."""
        return 0.0

    def predict(self, outputs: Outputs) -> Prediction:
        return Prediction(outputs["base"][0], outputs["novel"][:1], None)


class RSPlus(RS):
    """Trains RS+: RS, with its arguments, plus a base head that also learns the clusters.

    Args:
        incremental: The weight with which the wide head learns the novel head's choices.
    """

    is_task_agnostic = True

    def __init__(
        self,
        backbone: Backbone,
        num_base: int,
        num_novel: int,
        incremental: float = 0.05,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, num_base, num_novel, **kwargs)
        self.incremental = incremental
        self.base_head = nn.Linear(backbone.feature_dim, num_base + num_novel)

    def inherit(self, weights: dict[str, Tensor]) -> None:
        """Widen the supervised stage's head. The new classes start below all the old ones."""
        weight = weights.get("base_head.weight")
        bias = weights.get("base_head.bias")
        fresh = self.base_head.weight.detach()
        if bias is not None and weight is not None and weight.shape == fresh[: self.num_base].shape:
            weights = weights | {
                "base_head.weight": torch.cat([weight, fresh[self.num_base :]]),
                "base_head.bias": torch.cat([bias, (bias.min() - 1).expand(self.num_novel)]),
            }
        super().inherit(weights)

    def extra_loss(self, outputs: Outputs, labels: Tensor) -> Tensor:
        chosen = self.num_base + outputs["novel"][0].argmax(dim=-1)
        loss = masked_cross_entropy(outputs["base"][0], chosen, labels < 0)
        return self.incremental * self.ramp * loss

    def predict(self, outputs: Outputs) -> Prediction:
        # As published, the novel columns compete even for an image known to be of a base class.
        return Prediction(outputs["base"][0], outputs["novel"][:1], outputs["base"][:1])
