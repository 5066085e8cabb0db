"""Joining the batches of all ranks. With one rank, every function returns its input."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import functional as F

from byop_lightning.utils.errors import InputError

Value = TypeVar("Value")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def from_first_rank(compute: Callable[[], Value]) -> Value:
    """Call `compute` on rank 0 alone, and give all ranks its result, or its error."""
    if world_size() == 1:
        return compute()
    box: list[Any] = [_attempt(compute) if rank() == 0 else None]
    dist.broadcast_object_list(box, src=0)
    return _unless_failed(box)[0]


def from_all_ranks(compute: Callable[[], Value]) -> list[Value]:
    """Call `compute` on every rank, and give each all results, or the first error among them."""
    if world_size() == 1:
        return [compute()]
    results: list[Any] = [None] * world_size()
    dist.all_gather_object(results, _attempt(compute))
    return _unless_failed(results)


def on_each_rank(compute: Callable[[], Value]) -> Value:
    """Call `compute` on every rank. Each keeps its own result, but all raise the first error."""
    own: list[Value] = []
    from_all_ranks(lambda: own.append(compute()))
    return own[0]


def _attempt(compute: Callable[[], Any]) -> Any:
    """Returns a user's error, since the other ranks would wait for one that raised it alone."""
    try:
        return compute()
    except (InputError, OSError) as error:
        return error


def _unless_failed(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def gather_batch(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Concatenate each of `tensors` [..., B, C] over ranks along B, in a single collective.

    B must be the same on all ranks. This rank's rows keep their gradient. Results are float32.
    """
    tensors = {name: tensor.float() for name, tensor in tensors.items()}
    if world_size() == 1:
        return tensors
    columns = [tensor.movedim(-2, 0).flatten(1) for tensor in tensors.values()]
    local = torch.cat(columns, dim=1)
    parts = [torch.empty_like(local) for _ in range(world_size())]
    dist.all_gather(parts, local.detach())
    parts[rank()] = local
    joined = torch.cat(parts).split([column.shape[1] for column in columns], dim=1)
    return {
        name: part.reshape(len(part), *tensor.shape[:-2], tensor.shape[-1]).movedim(0, -2)
        for (name, tensor), part in zip(tensors.items(), joined, strict=True)
    }


def gather_ragged(values: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, slice]:
    """Like `gather_batch` without gradient, for ranks whose B may differ, or be 0.

    Args:
        values: [..., B, C].
        rows: A mask, [B].

    Returns:
        The joined values, the joined mask (False on padding), and where this rank's rows lie.
    """
    if world_size() == 1:
        return values, rows, slice(None)
    longest = torch.tensor(len(rows), device=values.device)
    dist.all_reduce(longest, dist.ReduceOp.MAX)
    padding = (0, 0, 0, int(longest) - len(rows))
    joined = gather_batch(
        {"values": F.pad(values.detach(), padding), "rows": F.pad(rows[:, None], padding)}
    )
    start = rank() * int(longest)
    return joined["values"], joined["rows"][:, 0].bool(), slice(start, start + len(rows))
