"""Pretraining without labels: tell by how many quarter turns an image was rotated."""

import torch
from torch import Tensor, nn

from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import Loss, Objective, Outputs


class RotationPretraining(Objective):
    handed_on = ("backbone",)

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.angle_head = nn.Linear(backbone.feature_dim, 4)

    def forward(self, views: Tensor) -> Outputs:
        """Logits [4 angles, B, 4] of the first view."""
        turned = torch.stack([views[0].rot90(turns, dims=(-2, -1)) for turns in range(4)])
        return {"angle": self.angle_head(self.features(turned))}

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        return Loss(-outputs["angle"].log_softmax(dim=-1).diagonal(dim1=0, dim2=2).mean())
