"""Printing our messages, and holding back those of Lightning."""

import logging
import os
import sys
import warnings

LIGHTNING_LOGGERS = ("lightning", "lightning.pytorch", "lightning.fabric")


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


def quiet_lightning() -> None:
    """Mute Lightning's advice, which is about a Trainer that a command's user has not written."""
    for name in LIGHTNING_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")
