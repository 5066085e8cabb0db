"""The optimisers of a stage, SGD or Muon, and the schedule of its learning rate.

Muon (Jordan et al., 2024) makes each matrix's step orthogonal. Torch's own Muon takes no
convolutions, and computes in bfloat16, which most CPUs only emulate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.sgd import sgd

from byop_lightning.training.methods.base import Objective
from byop_lightning.utils.errors import require

_MATRIX_MOMENTUM = 0.8
_SGD_DEFAULTS = {"lr": 0.2, "weight_decay": 1.5e-4, "min_lr": 1e-3}
_DEFAULTS = {
    "sgd": _SGD_DEFAULTS,
    "muon": _SGD_DEFAULTS,
    "adamw": {"lr": 1e-3, "weight_decay": 0.05, "min_lr": 1e-5},
}
# Jordan's polynomial. A pass multiplies a small singular value by 3.4, and keeps large ones near 1.
_LINEAR = 3.4445
_CUBIC = -4.7750
_QUINTIC = 2.0315
_PASSES = 4


def orthogonalize(matrix: Tensor) -> Tensor:
    """Bring the singular values of `matrix` [rows, columns] close to 1, by Newton-Schulz.

    The passes work on the Gram matrix of the shorter side, so the longer side is touched only
    twice. A convolution has about nine times as many columns as rows.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    gram = matrix @ matrix.T
    # The polynomial diverges for singular values much above 1.
    bound = torch.linalg.matrix_norm(gram).clamp_min(1e-30)
    gram = gram / bound
    factor = _polynomial(gram)
    product = factor * bound.rsqrt()
    for _ in range(_PASSES - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product @ matrix


def _polynomial(gram: Tensor) -> Tensor:
    """Return the factor by which one pass multiplies a matrix whose Gram matrix is `gram`."""
    factor = torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
    factor.diagonal().add_(_LINEAR)
    return factor


class Muon(torch.optim.Optimizer):
    """Takes orthogonal steps in the groups that say `orthogonal=True`, and SGD's in the others.

    An orthogonal step has about `lr` times the length of its matrix, and the matrix then returns
    to the length that it had. That replaces weight decay, and suits a layer that a norm follows.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        lr: float,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "orthogonal": False,
        }
        super().__init__(groups, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [each for each in group["params"] if each.grad is not None]
            if group["orthogonal"]:
                for weight in weights:
                    self._step_orthogonally(weight, lr=group["lr"], momentum=group["momentum"])
            elif weights:
                sgd(
                    params=weights,
                    d_p_list=[each.grad for each in weights],
                    momentum_buffer_list=[self._velocity(each) for each in weights],
                    lr=group["lr"],
                    momentum=group["momentum"],
                    weight_decay=group["weight_decay"],
                    nesterov=group["nesterov"],
                    dampening=0.0,
                    maximize=False,
                    foreach=True,
                )
        return loss

    def _step_orthogonally(self, weight: Tensor, lr: float, momentum: float) -> None:
        assert weight.grad is not None
        velocity = self._velocity(weight).lerp_(weight.grad, 1 - momentum)
        ahead = weight.grad.lerp(velocity, momentum)  # Nesterov's look ahead.
        # With the channels last, as our convolutions store them, flattening copies nothing.
        ahead = ahead.movedim(1, -1)
        matrix = ahead.flatten(1)
        direction = orthogonalize(matrix).reshape(ahead.shape).movedim(-1, 1)
        length = torch.linalg.vector_norm(weight)
        weight.addcmul_(direction, length, value=-lr / math.sqrt(min(matrix.shape)))
        weight.mul_(length / torch.linalg.vector_norm(weight).clamp_min(1e-30))

    def _velocity(self, weight: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        return state["momentum_buffer"]


class Length(NamedTuple):
    """How long a Trainer will train, in the units by which the schedule moves."""

    interval: str
    """`epoch`, or `step` for a run that has no second epoch to count."""
    total: float
    """How many of those there will be. It is infinite if nothing says."""

    @classmethod
    def of(cls, trainer: Trainer) -> Self:
        epochs = math.inf if trainer.max_epochs in (None, -1) else float(trainer.max_epochs or 0)
        if trainer.max_steps == -1:
            return cls("epoch", epochs)
        steps = trainer.estimated_stepping_batches  # This also makes the Trainer count its batches.
        if trainer.train_dataloader is None:
            trainer.fit_loop.setup_data()
        if trainer.num_training_batches == math.inf:
            return cls("step", steps)
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        if trainer.max_steps <= per_epoch:
            return cls("step", steps)
        return cls("epoch", min(epochs, math.ceil(trainer.max_steps / max(1, per_epoch))))

    def position(self, trainer: Trainer) -> int:
        return trainer.current_epoch if self.interval == "epoch" else trainer.global_step


@dataclass
class Optimization:
    """Configures an optimiser, and a rate that moves once per epoch. Defaults are the paper's.

    The schedule spans the Trainer's true length, be that set by `max_epochs` or by `max_steps`.
    If `max_steps` ends the run within its first epoch, or the loader has no length, each step
    counts as an epoch.

    Attributes:
        lr: The highest rate. By default 0.2 for SGD, and 0.001 for AdamW.
        weight_decay: By default 0.00015 for SGD, and 0.05 for AdamW.
        momentum: SGD's momentum, or AdamW's first beta.
        warmup_epochs: The rate climbs in a line from `min_lr` to `lr` over these, and then follows
            a cosine back down.
        min_lr: By default 0.001 for SGD, and 0.00001 for AdamW.
        milestones: If given, the rate instead starts at `lr`, and is multiplied by `decay` at each
            of these epochs.
        last_stage_only: Whether all of the backbone but its last stage stays fixed.
        optimizer: `"sgd"`, `"adamw"` or `"muon"`. Muon takes orthogonal steps for the matrices of
            the backbone, and is SGD, with SGD's defaults, for all else.
        decays_vectors: Whether weight decay also applies to biases and to the weights of norms.
        matrix_lr: Muon's highest rate for those matrices, as a share of their length. It follows
            the schedule of `lr`.
    """

    lr: Any = None
    weight_decay: Any = None
    momentum: float = 0.9
    nesterov: bool = False
    warmup_epochs: int = 10
    min_lr: Any = None
    milestones: Sequence[int] | None = None
    decay: float = 0.1
    last_stage_only: bool = False
    optimizer: str = "sgd"
    decays_vectors: bool = True
    matrix_lr: float = 0.05

    def __post_init__(self) -> None:
        require(
            self.optimizer in _DEFAULTS,
            f"optimizer must be sgd, adamw or muon, not {self.optimizer}.",
        )
        for name, default in _DEFAULTS[self.optimizer].items():
            if getattr(self, name) is None:
                setattr(self, name, default)
        require(self.lr > 0, f"lr must be above 0, not {self.lr}.")
        require(self.matrix_lr > 0, f"matrix_lr must be above 0, not {self.matrix_lr}.")

    def rate(self, epoch: int, epochs: float) -> float:
        if self.milestones is not None:
            return self.lr * self.decay ** sum(epoch >= milestone for milestone in self.milestones)
        if epoch < self.warmup_epochs:
            height = epoch / max(1, self.warmup_epochs - 1)
        else:
            done = (epoch - self.warmup_epochs) / max(1, epochs - self.warmup_epochs)
            height = (1 + math.cos(math.pi * min(1, done))) / 2
        floor = min(self.min_lr, self.lr)
        return floor + (self.lr - floor) * height

    def make_optimizer(self, objective: Objective, fused: bool = True) -> torch.optim.Optimizer:
        """Make an optimiser with one group for the heads, and then one for the backbone."""
        backbone = [p for p in objective.backbone.parameters() if p.requires_grad]
        heads = [p for name, p in objective.named_parameters() if not name.startswith("backbone.")]
        groups: list[dict[str, Any]] = [
            {"params": heads, "name": "heads"},
            {"params": backbone, "name": "backbone", "lr": self.lr * objective.backbone.lr_scale},
        ]
        scale = objective.backbone.prototype_lr_scale
        prototypes = objective.direct_prototypes()
        if prototypes and scale != 1:
            groups[0]["params"] = [each for each in heads if each not in set(prototypes)]
            groups.append({"params": prototypes, "name": "prototypes", "lr": self.lr * scale})
        for group in [] if self.decays_vectors else groups.copy():
            vectors = [each for each in group["params"] if each.dim() < 2]
            group["params"] = [each for each in group["params"] if each.dim() >= 2]
            name = f"{group['name']} without decay"
            groups.append(group | {"params": vectors, "name": name, "weight_decay": 0.0})
        if self.optimizer == "muon":
            return self._make_muon(groups, lr_scale=objective.backbone.lr_scale)
        shared = {"lr": self.lr, "weight_decay": self.weight_decay, "fused": fused}
        if self.optimizer == "adamw":
            return torch.optim.AdamW(groups, betas=(self.momentum, 0.999), **shared)
        return torch.optim.SGD(groups, momentum=self.momentum, nesterov=self.nesterov, **shared)

    def _make_muon(self, groups: list[dict[str, Any]], lr_scale: float) -> Muon:
        """Move the backbone's matrices from `groups` to a last group, of orthogonal steps."""
        backbone = groups[1]
        matrices = {
            "params": [each for each in backbone["params"] if each.dim() >= 2],
            "name": "matrices",
            "orthogonal": True,
            "lr": self.matrix_lr * lr_scale,
            "momentum": _MATRIX_MOMENTUM,
        }
        backbone["params"] = [each for each in backbone["params"] if each.dim() < 2]
        return Muon(
            [*groups, matrices],
            lr=self.lr,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            nesterov=self.nesterov,
        )

    def make_scheduler(self, optimizer: torch.optim.Optimizer, length: Length) -> LambdaLR:
        return LambdaLR(optimizer, lambda position: self.rate(position, length.total) / self.lr)


def move_scheduler(scheduler: LambdaLR, position: int) -> None:
    """Put `scheduler` at `position`. A restored one has the rate of the length that it had then."""
    scheduler.last_epoch = position
    pairs = zip(scheduler.base_lrs, scheduler.lr_lambdas, strict=True)
    for group, (rate, factor) in zip(scheduler.optimizer.param_groups, pairs, strict=True):
        group["lr"] = rate * factor(position)
