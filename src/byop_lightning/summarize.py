"""Mean, deviation and count over the seeds of each setting, as tables and plots."""

import logging
import sys
from collections.abc import Sequence

from byop_lightning.cli.console import read_pairs, run_command
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import absolute, check_writable

log = logging.getLogger("byop_lightning.summarize")


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        _summarize,
        arguments,
        name="summarize",
        usage="%(prog)s runs=DIR [out=DIR] [scores=KEY,KEY]",
        description=__doc__,
    )


def _summarize(arguments: Sequence[str]) -> None:
    pairs = read_pairs(arguments, ["runs"], ["out", "scores"])

    from byop_lightning.sweeps.summary import find_runs, pool_seeds
    from byop_lightning.sweeps.tables import MAIN_SCORES, render, table, write_summary

    all_repeats = pool_seeds(find_runs(absolute(pairs["runs"])))
    chosen = pairs["scores"].split(",") if "scores" in pairs else []
    for key in chosen:
        require(any(repeats.text(key) for repeats in all_repeats), f"No run has the score {key}.")
    out = absolute(pairs.get("out", pairs["runs"]))
    check_writable(out, "out")
    written = write_summary(all_repeats, chosen or MAIN_SCORES, out)
    log.info("%s\n", render(table(all_repeats, chosen or MAIN_SCORES), "simple"))
    log.info("Wrote %s to %s", ", ".join(path.name for path in written), out)


if __name__ == "__main__":
    sys.exit(main())
