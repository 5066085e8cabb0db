"""Putting back the global state that a run changes, for a caller whose process goes on."""

import logging
import os
import random
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from byop_lightning.utils.interrupts import Interrupted, handlers_restored
from byop_lightning.utils.logs import LIGHTNING_LOGGERS


@contextmanager
def left_as_found(trains: bool) -> Iterator[None]:
    """Restore random generators, torch's switches, logging, warnings, signals and `os.environ`."""
    if trains:
        import lightning  # noqa: F401  Its import sets the log levels that are to be kept.

    with ExitStack() as stack:
        # Saving a GPU's random state would start CUDA, which a run on the CPU must not need.
        num_gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        stack.enter_context(torch.random.fork_rng(range(num_gpus)))
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(handlers_restored())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(_set_environment, dict(os.environ))
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        is_deterministic = torch.are_deterministic_algorithms_enabled()
        stack.callback(torch.use_deterministic_algorithms, is_deterministic)
        for logger in map(logging.getLogger, LIGHTNING_LOGGERS):
            stack.callback(logger.setLevel, logger.level)
        try:
            yield
        except Interrupted as stop:
            if stop.exit_code == 128 + signal.SIGINT:
                raise KeyboardInterrupt from None
            raise SystemExit(stop.exit_code) from None


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
