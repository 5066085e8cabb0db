"""Ctrl-C and SIGTERM, as one exception that Lightning lets through."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def _raise(number: int, frame: Any) -> None:
    # Ctrl-C reaches a rank twice, from the terminal and from its parent. Cleaning up must finish.
    for each in SIGNALS:
        signal.signal(each, lambda *_: None)
    raise Interrupted(number)


def raise_on_signals() -> None:
    if threading.current_thread() is threading.main_thread():
        for number in SIGNALS:
            signal.signal(number, _raise)


@contextmanager
def handlers_restored() -> Iterator[None]:
    """Restore the handlers of SIGINT and SIGTERM after the block."""
    before = {number: signal.getsignal(number) for number in SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextmanager
def interruptible() -> Iterator[None]:
    """Within this block, either signal raises `Interrupted`."""
    with handlers_restored():
        raise_on_signals()
        yield
