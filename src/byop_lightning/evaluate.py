"""Score a finished run again, on its own or other data. Nothing trains."""

import logging
import sys
from collections.abc import Sequence

from byop_lightning.cli.console import read_pairs, run_command
from byop_lightning.utils.storage import absolute

log = logging.getLogger("byop_lightning.evaluate")


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        _evaluate,
        arguments,
        name="evaluate",
        usage="%(prog)s run=RUN_DIR out=DIR [data=NAME] [ir=RATIO] [data.KEY=VALUE ...]\n"
        "       [config_dir=DIR] [model.name=DIR] [accelerator=cpu] [precision=float32]\n"
        "       [cache_dir=DIR] [trust=PACKAGE]",
        description=__doc__,
    )


def _evaluate(arguments: Sequence[str]) -> None:
    arguments = [each.removeprefix("+") for each in arguments]
    of_data = [each.partition("=")[0] for each in arguments if each.startswith("data.")]
    optional = ["data", "ir", "config_dir", "model.name", "accelerator", "precision", "cache_dir"]
    pairs = read_pairs(arguments, ["run", "out"], [*optional, "trust", *of_data])
    run = absolute(pairs.pop("run"))
    out = absolute(pairs.pop("out"))

    from byop_lightning.project.report.results import score_text
    from byop_lightning.runner.evaluating import evaluate

    scores = evaluate(run, out, trust=pairs.pop("trust", None), changes=pairs)
    log.info("%s\n", score_text(scores))
    log.info("Wrote metrics.json and outputs.npz to %s", out)


if __name__ == "__main__":
    sys.exit(main())
