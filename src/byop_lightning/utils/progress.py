"""One style of progress bar for all long work."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A bar that appears once work takes a while, and writes rarely when it goes to a log file."""
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        disable=os.environ.get("RANK", "0") != "0",
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 20,
        maxinterval=60,
        dynamic_ncols=True,
    )


def tracked(items: Iterable[Item], description: str, total: int, unit: str) -> Iterator[Item]:
    with progress_bar(description, total, unit) as bar:
        for item in items:
            yield item
            bar.update()
