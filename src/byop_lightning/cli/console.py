"""What all commands share: their messages, their exit codes and their key=value arguments."""

import argparse
import gc
import logging
import sys
from collections.abc import Callable, Sequence

from byop_lightning.config.overrides import unquoted
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.interrupts import Interrupted, interruptible
from byop_lightning.utils.logs import start_logging
from byop_lightning.utils.machine import keep_freed_memory

log = logging.getLogger(__name__)


def run_command(
    command: Callable[[Sequence[str]], object],
    arguments: Sequence[str] | None,
    *,
    name: str,
    usage: str,
    description: str | None,
) -> int:
    """Give the key=value `arguments` to the `command` called `name`, and return the exit code."""
    parser = argparse.ArgumentParser(f"python -m byop_lightning.{name}", usage, description)
    parser.add_argument("pairs", nargs="*", help=argparse.SUPPRESS)
    pairs = parser.parse_args(arguments).pairs
    return exit_code_of(lambda: command(pairs))


def exit_code_of(command: Callable[[], object]) -> int:
    """Run `command`. What the user can put right becomes one message, with no traceback."""
    start_logging()
    keep_freed_memory()
    gc.set_threshold(100_000)  # A full collection walks all of torch's objects, and finds little.
    try:
        with interruptible():
            command()
    except InputError as error:
        log.error("%s", "\n".join([str(error), *getattr(error, "__notes__", [])]))
        return 2
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        notes = getattr(error, "__notes__", [])
        log.error("%s", "\n".join([f"{error.strerror or error}{place}.", *notes]))
        return 1
    except Interrupted as stop:
        print("Stopped.", *getattr(stop, "__notes__", []), file=sys.stderr)
        return stop.exit_code
    return 0


def read_pairs(
    arguments: Sequence[str], required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, str]:
    pairs = {}
    known = [*required, *optional]
    for argument in arguments:
        key, _, value = argument.partition("=")
        require(key in known, f"Unknown argument {argument}. Use {'=, '.join(known)}=.")
        require(value, f"{key}= needs a value.")
        pairs[key] = unquoted(value)
    for key in required:
        require(key in pairs, f"{key}= is missing. --help shows the command.")
    return pairs


def read_flag(pairs: dict[str, str], key: str, default: bool | None = None) -> bool | None:
    if key not in pairs:
        return default
    require(
        pairs[key].lower() in ("true", "false"), f"{key} must be true or false, not {pairs[key]}."
    )
    return pairs[key].lower() == "true"


def read_share(pairs: dict[str, str], key: str) -> float | None:
    """Read a share such as 0.2 or 20%."""
    if key not in pairs:
        return None
    typed = pairs[key]
    refusal = f"{key} must be a share between 0 and 1, such as 0.9, not {typed}."
    try:
        share = float(typed.removesuffix("%")) / (100 if typed.endswith("%") else 1)
    except ValueError as error:
        raise InputError(refusal) from error
    require(0 < share < 1, refusal)
    return share
