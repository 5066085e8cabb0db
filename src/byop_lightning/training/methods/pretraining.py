"""The objectives of pretraining: classifying the labelled images, or predicting rotations."""

import torch
from torch import Tensor, nn

from byop_lightning.byop.loss import FixedTempCE
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import (
    Loss,
    Objective,
    Outputs,
    masked_cross_entropy,
    one_hot,
)
from byop_lightning.training.networks.heads import Prototypes, unit


class CosinePretraining(Objective):
    """Pretrains a cosine base head by cross-entropy on every view, as UNO and ComEx start."""

    def __init__(self, backbone: Backbone, num_base: int, temperature: float = 0.1) -> None:
        super().__init__(backbone)
        self.base_head = Prototypes(backbone.feature_dim, num_base)
        self.criterion = FixedTempCE(temperature)

    def forward(self, views: Tensor) -> Outputs:
        return {"base": self.base_head(unit(self.features(views)))}

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        logits = outputs["base"]
        return Loss(self.criterion(logits, one_hot(labels, logits.shape[-1])), base_logits=logits)


class LinearPretraining(Objective):
    """Pretrains a linear base head by cross-entropy, as RS and NCL start."""

    def __init__(self, backbone: Backbone, num_base: int) -> None:
        super().__init__(backbone)
        self.base_head = nn.Linear(backbone.feature_dim, num_base)

    def forward(self, views: Tensor) -> Outputs:
        return {"base": self.base_head(self.features(views))}

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        logits = outputs["base"]
        return Loss(masked_cross_entropy(logits, labels, labels >= 0), base_logits=logits)


class RotationPretraining(Objective):
    """Pretrains without labels, by predicting how many quarter turns an image was rotated."""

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
