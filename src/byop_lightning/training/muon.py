"""Muon (Jordan et al., 2024): momentum, with the step of each matrix made orthogonal.

Torch's own Muon takes no convolutions, and computes in bfloat16, which most CPUs only emulate.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.sgd import sgd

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
