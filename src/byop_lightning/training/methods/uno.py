"""UNO (Fini et al., ICCV 2021): one cross-entropy over base and novel classes."""

import torch
from torch import Tensor, nn

from byop_lightning.byop.labeler import PseudoLabeler, SinkhornPseudoLabeler
from byop_lightning.byop.loss import FixedTempCE
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import Loss, Method, Outputs, Prediction, one_hot
from byop_lightning.training.networks.heads import ClusteringHeads, Prototypes, unit
from byop_lightning.utils.errors import require


class UNO(Method):
    """Trains UNO (Fini et al., ICCV 2021): each view learns the other's labels and pseudo-labels.

    Args:
        labeler: Sinkhorn by default.
        criterion: Cross-entropy at a fixed temperature by default.
        hidden_dim: Of each clustering head.
        projection_dim: Of each clustering head.
        overclustering: Above 1, adds H more heads with this many times Cn clusters.

    Examples:
        >>> from byop_lightning import DynamicTempCE, SmallConvNet
        >>> backbone = SmallConvNet(mean=[0.5], std=[0.25], side=8)
        >>> method = UNO(backbone, num_base=5, num_novel=3, criterion=DynamicTempCE())
        >>> method.labeler.prior
        tensor([0.3333, 0.3333, 0.3333])
    """

    labeler: PseudoLabeler

    def __init__(
        self,
        backbone: Backbone,
        num_base: int,
        num_novel: int,
        labeler: PseudoLabeler | None = None,
        criterion: FixedTempCE | None = None,
        num_heads: int = 4,
        hidden_dim: int = 2048,
        projection_dim: int = 256,
        overclustering: int = 1,
    ) -> None:
        labeler = labeler or SinkhornPseudoLabeler(num_novel)
        super().__init__(backbone, num_base, num_novel, num_heads, labeler)
        require(num_heads >= 1, f"num_heads must be at least 1, not {num_heads}.")
        self.criterion = criterion or FixedTempCE()
        self.temperature = self.criterion.temperature
        self.head_shape = (num_heads, hidden_dim, projection_dim)
        self.cluster_counts = {"novel": num_novel}
        if overclustering > 1:
            self.cluster_counts["over"] = overclustering * num_novel
        self.base_head = Prototypes(backbone.feature_dim, num_base)
        self.heads = self.build_heads(extra_columns=0)

    def build_heads(self, extra_columns: int) -> nn.ModuleDict:
        dim = self.backbone.feature_dim
        return nn.ModuleDict(
            {
                name: ClusteringHeads(dim, extra_columns + count, *self.head_shape)
                for name, count in self.cluster_counts.items()
            }
        )

    def forward(self, views: Tensor) -> Outputs:
        features = self.features(views)
        logits = {name: heads(features)[0] for name, heads in self.heads.items()}
        return {"base": self.base_head(unit(features)), **logits}

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        losses = {}
        pseudo_labels = {}
        for name in self.cluster_counts:
            pseudo_labels[name] = self.labeler(outputs[name], labels < 0, index)
            targets = joint_targets(labels, pseudo_labels[name], self.num_base)
            losses[name] = self.swapped_loss(joint(outputs["base"], outputs[name]), targets)
        return Loss(
            total=torch.stack(list(losses.values())).mean(),
            per_head=losses["novel"],
            novel_logits=outputs["novel"],
            base_logits=outputs["base"],
            pseudo_labels=pseudo_labels["novel"],
        )

    def swapped_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each head's loss [H], for `logits` and `targets` [V, H, B, C], over view pairs."""
        return self.criterion(logits, other_views(targets), reduce=False).mean(dim=(0, 2))

    def predict(self, outputs: Outputs) -> Prediction:
        base = outputs["base"] / self.temperature
        novel = outputs["novel"] / self.temperature
        return Prediction(base[0], novel[0], joint(base, novel)[0])


def other_views(targets: Tensor) -> Tensor:
    """For each view of `targets` [V, ...], the mean of the others.

    The loss is linear in its targets, so this gives the mean loss over all pairs of views.
    """
    num_views = len(targets)
    require(num_views > 1, "The swapped loss needs at least 2 views.")
    return targets.flip(0) if num_views == 2 else (targets.sum(0) - targets) / (num_views - 1)


def joint(base: Tensor, novel: Tensor) -> Tensor:
    """Put `base` [V, B, Cb] before each head's `novel` [V, H, B, C]."""
    return torch.cat([base[:, None].expand(-1, novel.shape[1], -1, -1), novel], dim=-1)


def joint_targets(labels: Tensor, pseudo_labels: Tensor, num_base: int) -> Tensor:
    """One-hot `labels` [B] before `pseudo_labels` [V, H, B, C], which are 0 on labelled rows."""
    return joint(one_hot(labels, num_base).expand(len(pseudo_labels), -1, -1), pseudo_labels)
