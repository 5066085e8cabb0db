"""Write a run's images and their labels, with a review's names and corrections, for other tools."""

import argparse
from collections.abc import Sequence

from byop_lightning.cli.console import exit_code_of, read_flag, read_pairs
from byop_lightning.utils.storage import absolute


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m byop_lightning.export",
        usage="%(prog)s run=RUN_DIR format=folders|csv|fiftyone|label_studio out=PATH\n"
        "       [guessed=false] [links=true] [images=DIR] [skip_missing=true] [trust=PACKAGE]",
        description=__doc__,
    )
    parser.add_argument("pairs", nargs="*", help=argparse.SUPPRESS)
    pairs = parser.parse_args(arguments).pairs
    return exit_code_of(lambda: _export(pairs))


def _export(arguments: Sequence[str]) -> None:
    optional = ["guessed", "links", "images", "skip_missing", "trust"]
    pairs = read_pairs(arguments, ["run", "format", "out"], optional)
    guessed = bool(read_flag(pairs, "guessed", default=True))
    links = bool(read_flag(pairs, "links"))
    skip_missing = bool(read_flag(pairs, "skip_missing"))
    from byop_lightning.project.outputs.export import check_out
    from byop_lightning.project.project import Project

    check_out(absolute(pairs["out"]), pairs["format"], links)
    project = Project.open(pairs["run"], images=pairs.get("images"), trust=pairs.get("trust"))
    project.export(
        pairs["out"], pairs["format"], guessed=guessed, links=links, skip_missing=skip_missing
    )
