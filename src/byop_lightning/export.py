"""Write a run's labelled images, their counts, or a classifier, for other tools."""

import logging
import sys
from collections.abc import Sequence

from byop_lightning.cli.console import read_flag, read_pairs, read_share, run_command
from byop_lightning.utils.errors import require
from byop_lightning.utils.storage import absolute

log = logging.getLogger("byop_lightning.export")


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        _export,
        arguments,
        name="export",
        usage="%(prog)s run=RUN_DIR format=folders|csv|fiftyone|label_studio out=PATH\n"
        "                [guessed=false] [links=true] [images=DIR] [skip_missing=true]\n"
        "       %(prog)s run=RUN_DIR format=folders split=0.2 out=DIR\n"
        "                [afresh=true] [dry_run=true]\n"
        "       %(prog)s run=RUN_DIR format=counts by=site,week out=FILE.csv\n"
        "       %(prog)s run=RUN_DIR format=model out=DIR [model.name=DIR] [trust=PACKAGE]",
        description=__doc__,
    )


def _export(arguments: Sequence[str]) -> None:
    optional = ["guessed", "links", "images", "skip_missing", "split", "by", "model.name", "trust"]
    pairs = read_pairs(arguments, ["run", "format", "out"], [*optional, "afresh", "dry_run"])
    from byop_lightning.project.export.dataset import Request
    from byop_lightning.project.project import Project

    request = Request(
        out=absolute(pairs["out"]),
        format=pairs["format"],
        guessed=bool(read_flag(pairs, "guessed", default=True)),
        links=bool(read_flag(pairs, "links")),
        skip_missing=bool(read_flag(pairs, "skip_missing")),
        split=read_share(pairs, "split"),
        afresh=bool(read_flag(pairs, "afresh")),
        by=pairs.get("by"),
    )
    request.check()
    is_dry = read_flag(pairs, "dry_run")
    require(request.split or not is_dry, "dry_run=true goes with split=.")
    project = Project.open(pairs["run"], images=pairs.get("images"), trust=pairs.get("trust"))
    if is_dry and request.split:
        plan = project.plan_split(request.split, guessed=request.guessed, afresh=request.afresh)
        log.info("%s", "\n".join(plan.sentences()))
        if plan.to_confirm:
            log.info(
                "The review's page asks for the %d answers that mend it.", len(plan.to_confirm)
            )
        return
    project.export(**vars(request), model=pairs.get("model.name"))


if __name__ == "__main__":
    sys.exit(main())
