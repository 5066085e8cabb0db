"""What the training modules ask of an objective and of a method.

Axes: V views, H heads, B images, D features, Cb base classes, Cn novel classes.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from byop_lightning.byop.labeler import PseudoLabeler
from byop_lightning.embedding.backbone import Backbone, check_fit
from byop_lightning.utils.blueprints import Rebuildable

Outputs = dict[str, Tensor]
"""Tensors [..., B, C] by name. B comes last but one, so that ranks can be joined along it."""


class Loss(NamedTuple):
    """Holds the loss of one training step. Only `total` is needed."""

    total: Tensor
    per_head: Tensor | None = None
    """[H]. The head whose loss is lowest over the last epoch makes the final predictions."""
    novel_logits: Tensor | None = None
    """[V, H, B, Cn], for the prior."""
    base_logits: Tensor | None = None
    """[V, B, Cb], for the prior, and for the accuracy that pretraining logs."""
    looks_known: Tensor | None = None
    """[B]. The unlabelled images that a method which sorts an open pool takes for known ones."""
    pseudo_labels: Tensor | None = None
    """[V, H, B, Cn]. Their accuracy is logged."""


class Prediction(NamedTuple):
    """Holds a method's predicted logits, with any temperature already applied."""

    base: Tensor
    """[B, Cb], for an image known to be of a base class. Any further columns count as wrong."""
    novel: Tensor
    """[H, B, Cn], for an image known to be of a novel class."""
    joint: Tensor | None
    """[H, B, Cb + Cn], for any image. None if the method cannot tell base from novel."""


class Objective(Rebuildable, nn.Module):
    """A network and a loss: all that one stage of training needs.

    Attributes:
        handed_on: The children whose weights the next stage starts from.
        epoch: The current epoch. It is a tensor, so that compiled code need not change with it.
    """

    handed_on: tuple[str, ...] = ("backbone", "base_head")
    epoch: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("epoch", torch.zeros(()), persistent=False)

    def features(self, views: Tensor) -> Tensor:
        """Run the backbone on all `views` [V, B, ...] in one pass, and return [V, B, D]."""
        return self.backbone(views.flatten(0, 1)).unflatten(0, views.shape[:2])

    def forward(self, views: Tensor) -> Outputs:
        """Run the network on this rank's `views`, [V, B, ...]."""
        raise NotImplementedError

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        """Score the float32 `outputs` of all ranks.

        Args:
            labels: The base class, or -1 for an unlabelled image, [B].
            index: Each image's place in the training set, [B].
        """
        raise NotImplementedError

    def direct_prototypes(self) -> list[nn.Parameter]:
        """Return the parameters that train at the backbone's `prototype_lr_scale`."""
        return []

    def handover(self) -> dict[str, Tensor]:
        state = self.state_dict()
        return {key: state[key].cpu() for key in state if key.partition(".")[0] in self.handed_on}

    def inherit(self, weights: dict[str, Tensor]) -> None:
        """Start from an earlier stage's `handover`. Each child that it names must fit exactly."""
        children = {key.partition(".")[0] for key in weights}
        own = {k: v for k, v in self.state_dict().items() if k.partition(".")[0] in children}
        check_fit(own, weights)
        self.load_state_dict(weights, strict=False)


class Method(Objective):
    """Defines a discovery method: an objective that trains, and that can also predict.

    Attributes:
        temperature: The softmax of `Loss.novel_logits` over this is the method's belief.
        is_task_agnostic: Whether `predict` gives joint logits.
    """

    labeler: PseudoLabeler | None
    temperature = 1.0
    is_task_agnostic = True

    def __init__(
        self,
        backbone: Backbone,
        num_base: int,
        num_novel: int,
        num_heads: int = 1,
        labeler: PseudoLabeler | None = None,
    ) -> None:
        super().__init__(backbone)
        self.num_base = num_base
        self.num_novel = num_novel
        self.num_heads = num_heads
        self.labeler = labeler

    def predict(self, outputs: Outputs) -> Prediction:
        """Turn the `outputs` of a single view into logits for evaluation."""
        raise NotImplementedError


def one_hot(labels: Tensor, num_classes: int) -> Tensor:
    """Turn `labels` [...] into one-hot floats [..., num_classes]. The label -1 gives zeros."""
    return (labels[..., None] == torch.arange(num_classes, device=labels.device)).float()


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask` is True, and 0 if it never is."""
    return (values * mask).sum() / mask.expand_as(values).sum().clamp_min(1)


def masked_cross_entropy(logits: Tensor, classes: Tensor, rows: Tensor) -> Tensor:
    """Cross-entropy of `logits` [..., B, C] against `classes` [B], over the masked `rows` [B]."""
    chosen = logits.log_softmax(dim=-1) * one_hot(classes, logits.shape[-1])
    return -masked_mean(chosen.sum(dim=-1), rows)
