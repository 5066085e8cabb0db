"""The optimiser and the learning rate of one stage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from byop_lightning.training.methods.base import Objective
from byop_lightning.utils.errors import require


@dataclass
class Optimization:
    """SGD, at a rate that is set once per epoch. The defaults are the paper's for discovery.

    Attributes:
        warmup_epochs: The rate climbs in a line from `min_lr` to `lr` over these, and then follows
            a cosine back down.
        milestones: If given, the rate instead starts at `lr`, and is multiplied by `decay` at each
            of these epochs.
        last_stage_only: Keep all of the backbone but its last stage fixed.
    """

    lr: float = 0.2
    weight_decay: float = 1.5e-4
    momentum: float = 0.9
    nesterov: bool = False
    warmup_epochs: int = 10
    min_lr: float = 0.001
    milestones: Sequence[int] | None = None
    decay: float = 0.1
    last_stage_only: bool = False

    def __post_init__(self) -> None:
        require(self.lr > 0, f"lr must be above 0, not {self.lr}.")

    def rate(self, epoch: int, epochs: int) -> float:
        if self.milestones is not None:
            return self.lr * self.decay ** sum(epoch >= milestone for milestone in self.milestones)
        if epoch < self.warmup_epochs:
            height = epoch / max(1, self.warmup_epochs - 1)
        else:
            done = (epoch - self.warmup_epochs) / max(1, epochs - self.warmup_epochs)
            height = (1 + math.cos(math.pi * done)) / 2
        floor = min(self.min_lr, self.lr)
        return floor + (self.lr - floor) * height

    def optimizer(self, objective: Objective) -> torch.optim.SGD:
        """Each parameter group has an `lr_scale`, by which to multiply `rate`."""
        backbone = [p for p in objective.backbone.parameters() if p.requires_grad]
        heads = [p for name, p in objective.named_parameters() if not name.startswith("backbone.")]
        groups = [
            {"params": heads, "lr_scale": 1.0},
            {"params": backbone, "lr_scale": objective.backbone.lr_scale},
        ]
        return torch.optim.SGD(
            groups,
            self.lr,
            self.momentum,
            weight_decay=self.weight_decay,
            nesterov=self.nesterov,
            fused=True,
        )
