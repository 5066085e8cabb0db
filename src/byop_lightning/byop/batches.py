"""Batches with fixed shapes: gathering them from all ranks, and keeping their rows in a queue."""

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional as F

from byop_lightning.utils.ranks import rank, world_size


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


class Fifo(nn.Module):
    """Holds the last `size` rows pushed, in no particular order, and never reads from the device.

    Args:
        initial: The slots and what they hold at first, [..., size, C].
    """

    slots: Tensor
    pushed: Tensor

    def __init__(self, initial: Tensor) -> None:
        super().__init__()
        self.size = initial.shape[-2]
        # The rows that are not wanted go to one spare slot, so that shapes stay fixed.
        self.register_buffer("slots", torch.cat([initial, initial[..., :1, :]], dim=-2))
        self.register_buffer("pushed", torch.zeros((), dtype=torch.long, device=initial.device))

    @property
    def contents(self) -> Tensor:
        """[..., size, C]."""
        return self.slots[..., : self.size, :]

    @property
    def is_full(self) -> Tensor:
        return self.pushed >= self.size

    def push(self, values: Tensor, rows: Tensor) -> None:
        """Add the rows of `values` [..., B, C] where the mask `rows` [B] is True."""
        places = rows.cumsum(0) - 1
        count = rows.sum()
        kept = rows & (places >= count - self.size)
        slots = torch.where(kept, (self.pushed + places) % self.size, self.size)
        self.slots.index_copy_(-2, slots, values.detach().to(self.slots.dtype))
        self.slots[..., self.size, :] = 0
        self.pushed += count
