"""Label new images with a finished run."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from byop_lightning.cli.console import read_flag, read_pairs, read_share, run_command
from byop_lightning.project.folder import RunFolder
from byop_lightning.utils.errors import require
from byop_lightning.utils.ownership import holds_run, run_that_owns
from byop_lightning.utils.storage import absolute, check_writable

if TYPE_CHECKING:
    from byop_lightning.project.estimates.forecast import Threshold
    from byop_lightning.project.export.tables import Assignment

log = logging.getLogger("byop_lightning.predict")
MAX_UNFAMILIAR_PASSED = 0.02
MAX_UNFAMILIAR = 0.15
"""A precision is not promised if more of the passing images, or of all, are unfamiliar."""
_HEADER = b"id,cluster,known_class,confidence"


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        _predict,
        arguments,
        name="predict",
        usage="%(prog)s run=RUN_DIR images=DIR|TABLE|FEATURES out=FILE.csv [open_pool=true]\n"
        "       [precision=0.95] [adapt=true] [overwrite=true] [model.name=DIR] [accelerator=cpu]\n"
        "       [cache_dir=DIR] [trust=PACKAGE] [data.path_column=NAME] [data.encoding=NAME]",
        description=__doc__,
    )


def _predict(arguments: Sequence[str]) -> None:
    optional = ["open_pool", "overwrite", "trust", "model.name", "accelerator", "cache_dir"]
    of_table = ["data.path_column", "data.encoding"]
    pairs = read_pairs(
        arguments, ["run", "images", "out"], [*optional, *of_table, "precision", "adapt"]
    )
    precision = read_share(pairs, "precision")
    open_pool = read_flag(pairs, "open_pool")
    adapt = bool(read_flag(pairs, "adapt"))
    overwrite = read_flag(pairs, "overwrite")
    out = absolute(pairs["out"])
    _check_out(out, absolute(pairs["run"]), absolute(pairs["images"]), bool(overwrite))

    from byop_lightning.project.export.tables import write_assignments
    from byop_lightning.project.predict import Predictor
    from byop_lightning.project.report.results import counts_text

    predictor = Predictor.of_run(
        pairs["run"],
        open_pool,
        pairs.get("trust"),
        model=pairs.get("model.name"),
        accelerator=pairs.get("accelerator"),
        cache_dir=pairs.get("cache_dir"),
    )
    forecaster = predictor.workspace.forecaster(open_pool) if precision else predictor.forecaster
    threshold = forecaster.threshold(precision) if forecaster and precision else None
    rows = predictor.predict(
        pairs["images"],
        adapt=adapt,
        path_column=pairs.get("data.path_column"),
        encoding=pairs.get("data.encoding"),
    )
    write_assignments(out, rows, threshold.confidence if threshold else None)
    log.info("%s\n", counts_text(rows))
    if forecaster:
        log.info("%s", forecaster.describe(predictor.is_unfamiliar.mean()))
    if threshold and precision:
        _tell_threshold(precision, threshold, rows, predictor.is_unfamiliar.tolist())
    log.info("Wrote %d rows to %s", len(rows), out)


def _tell_threshold(
    precision: float, threshold: "Threshold", rows: "list[Assignment]", is_unfamiliar: list[bool]
) -> None:
    if threshold.confidence > 1:
        log.warning(
            "No confidence promises a precision of %g%%, so every row has needs_review=1. Ask for "
            "less, or answer more questions.",
            100 * precision,
        )
        return
    pairs = zip(rows, is_unfamiliar, strict=True)
    passed = [is_odd for row, is_odd in pairs if row.confidence >= threshold.confidence]
    num_unfamiliar = sum(is_unfamiliar)
    num_passing = sum(passed)
    too_many_pass = num_passing > MAX_UNFAMILIAR_PASSED * len(passed)
    if too_many_pass or num_unfamiliar > MAX_UNFAMILIAR * len(rows):
        remedy = f". adapt=true gives needs_review=1 to the {num_passing} of them that pass"
        log.warning(
            "This batch cannot be promised a precision of %g%%. %d of its images are of kinds that "
            "the project has few images of, or none%s. Add the batch, and review it.",
            100 * precision,
            num_unfamiliar,
            remedy if num_passing else "",
        )
        return
    log.info(
        "A precision of %g%% takes a confidence of %s, which usually leaves %s to a person. Here "
        "that is %s, which have needs_review=1.",
        100 * precision,
        threshold.confidence,
        f"{threshold.left_to_person:.0%}",
        f"{sum(row.confidence < threshold.confidence for row in rows) / len(rows):.0%}",
    )


def _check_out(out: Path, run: Path, images: Path, overwrite: bool) -> None:
    """Refuse an `out` that must stay: anything but a table, or one that a run wrote or read."""
    remedy = "Choose another name for out."
    require(not out.is_dir(), f"out must name a file, and {out} is a folder.")
    require(not run_that_owns(out), f"{out} belongs to a run. {remedy}")
    check_writable(out.parent, "out")
    if not out.exists():
        return
    require(overwrite, f"{out} exists. Choose another name, or add overwrite=true.")
    require(out.is_file(), f"{out} is not a plain file. {remedy}")
    with out.open("rb") as file:
        is_ours = file.read(len(_HEADER)) in (_HEADER, b"")
    require(is_ours or out.suffix.lower() == ".csv", f"{out} is no CSV file. {remedy}")
    require(out.resolve() != images.resolve(), f"{out} is the table of images. {remedy}")
    data = RunFolder(run).read_config()["data"] if holds_run(run) else {}
    for key in ("file", "labels", "truth"):
        is_input = data.get(key) and Path(data[key]).resolve() == out.resolve()
        require(not is_input, f"{out} is the run's data.{key}. {remedy}")


if __name__ == "__main__":
    sys.exit(main())
