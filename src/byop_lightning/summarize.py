"""Turn a sweep into a paper's table and figures, with every run's scores beside them."""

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
        usage="%(prog)s runs=DIR [out=DIR] [scores=KEY,KEY] [baseline=EXPERIMENT]",
        description=__doc__,
    )


def _summarize(arguments: Sequence[str]) -> None:
    pairs = read_pairs(arguments, ["runs"], ["out", "scores", "baseline"])

    from byop_lightning.sweeps.comparison import Comparison
    from byop_lightning.sweeps.files import write_summary
    from byop_lightning.sweeps.paper_table import paper_table
    from byop_lightning.sweeps.summary import find_runs, pool_seeds
    from byop_lightning.sweeps.typesetting import as_text

    all_repeats = pool_seeds(find_runs(absolute(pairs["runs"])))
    chosen = pairs["scores"].split(",") if "scores" in pairs else []
    for key in chosen:
        require(any(repeats.text(key) for repeats in all_repeats), f"No run has the score {key}.")
    out = absolute(pairs.get("out", pairs["runs"]))
    check_writable(out, "out")
    comparison = Comparison(all_repeats, pairs.get("baseline"))
    table = paper_table(comparison, chosen)
    written = write_summary(comparison, table, out)
    log.info("%s\n", as_text(table))
    log.info("Wrote %s to %s", ", ".join(written), out)


if __name__ == "__main__":
    sys.exit(main())
