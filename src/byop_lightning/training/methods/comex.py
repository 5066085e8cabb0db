"""ComEx (Yang et al., CVPR 2022): UNO's class experts, and batch experts that see all classes."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from byop_lightning.byop.batches import Fifo
from byop_lightning.byop.loss import FixedTempCE
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import Loss, Outputs, Prediction
from byop_lightning.training.methods.uno import UNO, joint, joint_targets, other_views
from byop_lightning.training.networks.heads import Prototypes, unit


class ComEx(UNO):
    """Trains ComEx (Yang et al., CVPR 2022), with UNO's arguments and two more.

    Args:
        queue_size: How many earlier unlabelled images may vote on a pseudo-label.
        num_views: Each view has a queue of its own.

    Examples:
        >>> from byop_lightning import SmallConvNet
        >>> method = ComEx(SmallConvNet(mean=[0.5], std=[0.25], side=8), num_base=5, num_novel=3)
    """

    def __init__(
        self,
        backbone: Backbone,
        num_base: int,
        num_novel: int,
        *args: Any,
        queue_size: int = 500,
        num_views: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, num_base, num_novel, *args, **kwargs)
        self.fixed_criterion = FixedTempCE(self.temperature)
        self.batch_base_head = Prototypes(backbone.feature_dim, num_base + num_novel)
        self.batch_heads = self.build_heads(extra_columns=num_base)
        num_heads, _, projection_dim = self.head_shape
        self.votes = nn.ModuleDict(
            {
                name: NeighborVote((num_views, num_heads, queue_size), projection_dim, count)
                for name, count in self.cluster_counts.items()
            }
        )

    def forward(self, views: Tensor) -> Outputs:
        features = self.features(views)
        directions = unit(features)
        outputs = {
            "base": self.base_head(directions),
            "batch_base": self.batch_base_head(directions),
        }
        for name in self.cluster_counts:
            outputs[name], outputs[f"z_{name}"] = self.heads[name](features)
            outputs[f"batch_{name}"], outputs[f"z_batch_{name}"] = self.batch_heads[name](features)
        return outputs

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        unlabeled = labels < 0
        split = self.num_base
        is_novel = unlabeled[:, None]
        batch_base = outputs["batch_base"]
        stray = batch_base[..., split:] * ~is_novel
        norms = [torch.linalg.vector_norm(stray) * math.sqrt(self.num_heads)]
        losses = {}
        pseudo_labels = {}
        for name, count in self.cluster_counts.items():
            batch_novel = outputs[f"batch_{name}"]
            pseudo_labels[name] = self.pseudo_labels(outputs, name, unlabeled, index)
            targets = other_views(joint_targets(labels, pseudo_labels[name], split))
            padded = F.pad(batch_base, (0, count - self.num_novel))[:, None]
            class_logits = joint(outputs["base"], outputs[name])
            batch_logits = torch.where(is_novel, batch_novel, padded)
            by_class = torch.where(
                unlabeled,
                self.criterion(class_logits, targets, reduce=False),
                self.fixed_criterion(class_logits, targets, reduce=False),
            )
            by_batch = self.fixed_criterion(batch_logits, targets, reduce=False)
            losses[name] = (by_class + by_batch).mean(dim=(0, 2))
            norms.append(torch.linalg.vector_norm(batch_novel[..., :split] * is_novel))
        return Loss(
            total=torch.stack(list(losses.values())).mean() + torch.stack(norms).mean(),
            per_head=losses["novel"],
            novel_logits=outputs["novel"],
            base_logits=self.base_logits(outputs),
            pseudo_labels=pseudo_labels["novel"],
        )

    def pseudo_labels(
        self, outputs: Outputs, name: str, unlabeled: Tensor, index: Tensor | None
    ) -> Tensor:
        """Targets [V, H, B, C] for the heads called `name`, which are zero on labelled rows."""
        experts = torch.stack([outputs[name], outputs[f"batch_{name}"][..., self.num_base :]])
        assigned = self.labeler(experts, unlabeled, index)
        keys = unit(outputs[f"z_{name}"] + outputs[f"z_batch_{name}"])
        voted = self.votes[name](keys, assigned.mean(dim=0), unlabeled, self.temperature)
        # Averaging and voting both feed the largest cluster, so they fade as the prior steepens.
        evenness = self.labeler.prior.min() / self.labeler.prior.max()
        return torch.lerp(assigned[0], voted, evenness)

    def base_logits(self, outputs: Outputs) -> Tensor:
        """The sum of the two experts on base classes, [V, B, Cb]."""
        return outputs["base"] + outputs["batch_base"][..., : self.num_base]

    def predict(self, outputs: Outputs) -> Prediction:
        novel = outputs["novel"] + outputs["batch_novel"][..., self.num_base :]
        batch_experts = outputs["batch_base"][:, None] + outputs["batch_novel"]
        both = joint(outputs["base"], outputs["novel"]) + batch_experts
        logits = self.base_logits(outputs), novel, both
        return Prediction(*(each[0] / self.temperature for each in logits))


class NeighborVote(nn.Module):
    """Blends each pseudo-label with those of similar recent images, once its queue is full."""

    def __init__(self, queue_shape: tuple[int, int, int], dim: int, num_clusters: int) -> None:
        super().__init__()
        self.widths = [dim, num_clusters]
        self.queue = Fifo(torch.zeros(*queue_shape, dim + num_clusters))

    def forward(self, keys: Tensor, targets: Tensor, rows: Tensor, temperature: float) -> Tensor:
        """Refine `targets` [V, H, B, C] of the masked `rows` [B], by unit `keys` [V, H, B, P]."""
        self.queue.push(torch.cat([keys, targets], dim=-1), rows)
        past_keys, past_targets = self.queue.contents.split(self.widths, dim=-1)
        attention = ((keys / temperature) @ past_keys.transpose(-1, -2)).softmax(dim=-1)
        sharpened = (targets + attention @ past_targets).square()
        refined = sharpened / sharpened.sum(dim=-1, keepdim=True).clamp_min(1e-12)
        return torch.where(self.queue.is_full & rows[:, None], refined, targets)
