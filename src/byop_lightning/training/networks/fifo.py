"""A first-in-first-out queue of fixed shape."""

import torch
from torch import Tensor, nn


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
