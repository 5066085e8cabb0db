"""Sharing work and errors between the ranks of a job. With one rank, this imports no torch."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from byop_lightning.utils.errors import InputError

Value = TypeVar("Value")


def is_torchrun() -> bool:
    """Whether this process was started as one of several ranks."""
    return "LOCAL_WORLD_SIZE" in os.environ


def _distributed() -> Any:
    """Return `torch.distributed`, or None in a process that has not imported it."""
    return sys.modules.get("torch.distributed")


def world_size() -> int:
    dist = _distributed()
    has_joined = dist is not None and dist.is_available() and dist.is_initialized()
    return dist.get_world_size() if has_joined else 1


def rank() -> int:
    return _distributed().get_rank() if world_size() > 1 else 0


def from_first_rank(compute: Callable[[], Value]) -> Value:
    """Call `compute` on rank 0 alone, and give all ranks its result, or its error."""
    if world_size() == 1:
        return compute()
    box: list[Any] = [_attempt(compute) if rank() == 0 else None]
    _distributed().broadcast_object_list(box, src=0)
    return _unless_failed(box)[0]


def from_all_ranks(compute: Callable[[], Value]) -> list[Value]:
    """Call `compute` on every rank, and give each all results, or the first error among them."""
    if world_size() == 1:
        return [compute()]
    results: list[Any] = [None] * world_size()
    _distributed().all_gather_object(results, _attempt(compute))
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
