"""What all commands share: their messages, their exit codes and their key=value arguments."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from byop_lightning.allocator import keep_freed_memory
from byop_lightning.errors import InputError, require
from byop_lightning.interrupts import Interrupted, interruptible

log = logging.getLogger("byop_lightning")
LIGHTNING_LOGGERS = ("lightning", "lightning.pytorch", "lightning.fabric")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        is_plain = record.levelno < logging.WARNING
        prefix = "" if is_plain else f"{record.levelname.capitalize()}: "
        text = (prefix + record.getMessage()).encode(errors="backslashreplace").decode()
        stream = sys.stdout if is_plain else sys.stderr
        tqdm.write(text, file=stream)
        stream.flush()


def start_logging() -> None:
    """Print our messages, on the first rank alone."""
    log.handlers, log.propagate = [_Printer()], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def quiet_lightning() -> None:
    """Lightning advises on a Trainer that the user of a command has not written."""
    for name in LIGHTNING_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")


def exit_code_of(command: Callable[[], object]) -> int:
    """Run `command`. What the user can put right becomes one message, with no traceback."""
    start_logging()
    keep_freed_memory()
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


def unquoted(value: str) -> str:
    """Hydra's users quote awkward values a second time, inside the shell's quotes."""
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if is_quoted else value


def read_pairs(
    arguments: Sequence[str], required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, str]:
    pairs, known = {}, [*required, *optional]
    for argument in arguments:
        key, _, value = argument.partition("=")
        require(key in known, f"Unknown argument {argument}. Use {'=, '.join(known)}=.")
        require(value, f"{key}= needs a value.")
        pairs[key] = unquoted(value)
    for key in required:
        require(key in pairs, f"{key}= is missing. --help shows the command.")
    return pairs
