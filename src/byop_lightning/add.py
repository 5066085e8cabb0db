"""Add the next batch of images to a run, in place. Only images that it lacks are embedded."""

import logging
import sys
from collections.abc import Sequence

from byop_lightning.cli.console import read_pairs, run_command
from byop_lightning.project.folder import RunFolder
from byop_lightning.utils.storage import absolute

log = logging.getLogger("byop_lightning.add")

_ARGUMENTS = {
    "images": "images",
    "labeled": "labeled",
    "labels": "labels",
    "truth": "truth",
    "model.name": "model",
    "accelerator": "accelerator",
    "cache_dir": "cache_dir",
    "data.path_column": "path_column",
    "data.label_column": "label_column",
    "data.group_column": "group_column",
    "data.group_pattern": "group_pattern",
    "data.date_format": "date_format",
    "data.encoding": "encoding",
}
"""The argument of `Project.add` that each key stands for."""


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        _add,
        arguments,
        name="add",
        usage="%(prog)s run=RUN_DIR images=DIR|TABLE|FEATURES [labeled=DIR] [labels=TABLE]\n"
        "       [truth=TABLE] [model.name=DIR] [accelerator=cpu] [cache_dir=DIR] [trust=PACKAGE]\n"
        "       [data.path_column=NAME] [data.label_column=NAME] [data.encoding=NAME]\n"
        "       [data.group_column=NAME] [data.group_pattern=REGEX] [data.date_format=FORM]",
        description=__doc__,
    )


def _add(arguments: Sequence[str]) -> None:
    pairs = read_pairs(arguments, ["run"], [*_ARGUMENTS, "trust"])
    from byop_lightning.project.project import Project

    project = Project.open(pairs["run"], trust=pairs.get("trust"))
    project.add(**{name: pairs[key] for key, name in _ARGUMENTS.items() if key in pairs})
    folder = RunFolder(absolute(pairs["run"]))
    log.info("\n%s", folder.review_hint)
    log.info("Report: %s", folder.path / "report.html")


if __name__ == "__main__":
    sys.exit(main())
