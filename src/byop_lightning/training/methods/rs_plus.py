"""RS+ (Han et al., ICLR 2020): RS, with a base head that also learns the novel classes."""

from typing import Any

import torch
from torch import Tensor, nn

from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import Outputs, Prediction, masked_cross_entropy
from byop_lightning.training.methods.rs import RS


class RSPlus(RS):
    """RS, with a base head that also learns the clusters. It takes RS's arguments too.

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
