"""Batch norm over the batch of all ranks, so that several ranks train as one would."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from byop_lightning.utils.ranks import rank, world_size


def convert_for_gpus(network: nn.Module) -> None:
    """Swap in SyncBatchNorm, in place. Torch's own converter drops timm's fused activations."""
    from timm.layers import convert_sync_batchnorm

    convert_sync_batchnorm(network)


class AcrossCpuRanks(TorchFunctionMode):
    """Inside this block, batch norm sees all ranks. SyncBatchNorm does that on GPUs only."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_batch_norm if func is F.batch_norm else func)(*args, **kwargs or {})


def _batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`F.batch_norm` of `inputs` [N, C, ...], whose shape is the same on all ranks."""
    if not training:
        return F.batch_norm(inputs, running_mean, running_var, weight, bias, eps=eps)
    axes = [0, *range(2, inputs.dim())]
    per_channel = (-1, *[1] * (inputs.dim() - 2))
    values = inputs.float()
    own_mean = values.mean(axes)
    own_variance = (values - own_mean.view(per_channel)).square().mean(axes)
    means, variances = _FromAllRanks.apply(torch.stack([own_mean, own_variance])).unbind(1)
    mean = means.mean(dim=0)
    variance = (variances + (means - mean).square()).mean(dim=0)
    if running_mean is not None and running_var is not None:
        count = inputs[:, 0].numel() * world_size()
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return torch.addcmul(shift.view(per_channel), values, scale.view(per_channel)).to(inputs.dtype)


class _FromAllRanks(torch.autograd.Function):
    """Stacks one tensor from each rank. In the backward pass, all ranks' gradients are summed."""

    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        parts = [torch.empty_like(own) for _ in range(world_size())]
        dist.all_gather(parts, own)
        return torch.stack(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total[rank()]
