"""A row of a run's history: the numbers of one epoch."""

from collections.abc import Iterable
from typing import Any

Row = dict[str, Any]


def numbered(prefix: str, shares: Iterable[float]) -> Row:
    """Spread `shares` over the keys `PREFIX_0`, `PREFIX_1` and so on, the largest first."""
    ranked = sorted(map(float, shares), reverse=True)
    return {f"{prefix}_{rank}": share for rank, share in enumerate(ranked)}


def profile(row: Row, prefix: str) -> list[float]:
    """Read back the shares that a row holds under `prior/estimated` or `prior/true`."""
    return [share for key, share in row.items() if key.startswith(f"{prefix}_")]
