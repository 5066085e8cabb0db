"""One style of progress bar for all long work."""

import os
import sys

from tqdm import tqdm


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
