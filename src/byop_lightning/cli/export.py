"""Write a run's images and their labels, with a review's names and corrections, for other tools."""

import argparse
import os
from collections.abc import Sequence

from byop_lightning.cli.console import exit_code_of, read_flag, read_pairs
from byop_lightning.project.folder import RunFolder
from byop_lightning.utils.errors import require
from byop_lightning.utils.ownership import run_that_owns
from byop_lightning.utils.storage import absolute, check_writable

FORMATS = ("folders", "csv", "fiftyone", "label_studio")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m byop_lightning.export",
        usage=f"%(prog)s run=RUN_DIR format={'|'.join(FORMATS)} out=PATH\n"
        "       [guessed=false] [links=true] [trust=PACKAGE]",
        description=__doc__,
    )
    parser.add_argument("pairs", nargs="*", help=argparse.SUPPRESS)
    pairs = parser.parse_args(arguments).pairs
    return exit_code_of(lambda: _export(pairs))


def _export(arguments: Sequence[str]) -> None:
    pairs = read_pairs(arguments, ["run", "format", "out"], ["guessed", "links", "trust"])
    kind = pairs["format"]
    out = absolute(pairs["out"])
    guessed = read_flag(pairs, "guessed", True)
    links = read_flag(pairs, "links", False)
    require(kind in FORMATS, f"format must be {', '.join(FORMATS)}, not {kind}.")
    makes_folder = kind in ("folders", "fiftyone")
    require(makes_folder or not links, f"links=true has no meaning with format={kind}.")
    is_empty = makes_folder and not out.is_symlink() and out.is_dir() and not any(out.iterdir())
    require(is_empty or not os.path.lexists(out), f"{out} exists. Choose another out.")
    require(not run_that_owns(out), f"{out} belongs to a run. Choose another out.")
    check_writable(out.parent, "out")

    from byop_lightning.runner.exporting import export_dataset
    from byop_lightning.runner.reviewed import ReviewedRun

    run = ReviewedRun.open(RunFolder(absolute(pairs["run"])), pairs.get("trust"))
    export_dataset(run, kind, out, bool(guessed), bool(links))
