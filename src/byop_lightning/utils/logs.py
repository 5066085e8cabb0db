"""Printing our messages and progress bars, and leaving out Lightning's banners."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

LIGHTNING_LOGGERS = ("lightning", "lightning.pytorch", "lightning.fabric")
Item = TypeVar("Item")
_watcher: ContextVar[Callable[[tqdm], object]] = ContextVar("watcher", default=lambda bar: None)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        is_plain = record.levelno < logging.WARNING
        prefix = "" if is_plain else f"{record.levelname.capitalize()}: "
        stream = sys.stdout if is_plain else sys.stderr
        encoding = stream.encoding or "utf-8"  # A log file on Windows lacks most characters.
        text = (prefix + record.getMessage()).encode(encoding, "backslashreplace").decode(encoding)
        tqdm.write(text, file=stream)
        stream.flush()


def start_logging() -> None:
    """Print our messages, on the first rank alone."""
    log = logging.getLogger("byop_lightning")
    log.handlers = [_Printer()]
    log.propagate = False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def hush_lightning() -> None:
    """Leave out the banners that Lightning prints for each Trainer. Its warnings still show."""
    for name in LIGHTNING_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    # torch warns about a line of Lightning's, which neither we nor a user can change.
    warnings.filterwarnings("ignore", message=r"`isinstance\(treespec, LeafSpec\)` is deprecated")


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A bar that appears once work takes a while, and writes rarely when it goes to a log file."""
    bar = tqdm(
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
    _watcher.get()(bar)
    return bar


@contextmanager
def watching_progress(watcher: Callable[[tqdm], object]) -> Iterator[None]:
    """Show `watcher` each bar that this thread makes within the block."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def tracked(items: Iterable[Item], description: str, total: int, unit: str) -> Iterator[Item]:
    with progress_bar(description, total, unit) as bar:
        for item in items:
            yield item
            bar.update()
