"""Write a run's labelled images, their counts, or a classifier, for other tools."""

import logging
import re
import shlex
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
        usage="%(prog)s run=RUN_DIR format=folders|csv|fiftyone|label_studio|ecotaxa out=PATH\n"
        "                [guessed=false] [links=true] [images=DIR] [skip_missing=true]\n"
        "       %(prog)s run=RUN_DIR format=folders split=0.2 out=DIR\n"
        "                [afresh=true] [dry_run=true]\n"
        "       %(prog)s run=RUN_DIR format=counts by=site,week out=FILE.csv [effort=COLUMN]\n"
        "                [samples=TABLE] [taxa=TABLE] [snapshot=NAME | at=NAME] [since=NAME]\n"
        "       %(prog)s run=RUN_DIR format=questions|check out=FILE.csv [size=N]\n"
        "                [where=site=north,week=2026-03-02]\n"
        "       %(prog)s run=RUN_DIR format=model out=DIR [model.name=DIR] [trust=PACKAGE]",
        description=__doc__,
    )


def _export(arguments: Sequence[str]) -> None:
    optional = ["guessed", "links", "images", "skip_missing", "split", "by", "model.name", "trust"]
    optional += ["afresh", "dry_run", "effort", "samples", "taxa", "size", "where"]
    optional += ["snapshot", "at", "since"]
    pairs = read_pairs(arguments, ["run", "format", "out"], optional)
    require(pairs.get("size", "1").isdecimal(), "size must be a whole number.")
    require(not pairs.keys() >= {"snapshot", "at"}, "Give snapshot= or at=, but not both.")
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
        effort=pairs.get("effort"),
        samples=pairs.get("samples"),
        taxa=pairs.get("taxa"),
        since=pairs.get("since"),
        size=int(pairs["size"]) if "size" in pairs else None,
        where=_cells_in(pairs["where"]) if "where" in pairs else None,
    )
    request.check()
    is_dry = read_flag(pairs, "dry_run")
    require(request.split or not is_dry, "dry_run=true goes with split=.")
    project = Project.open(
        pairs["run"], at=pairs.get("at"), images=pairs.get("images"), trust=pairs.get("trust")
    )
    if is_dry and request.split:
        plan = project.plan_split(request.split, guessed=request.guessed, afresh=request.afresh)
        log.info("%s", "\n".join(plan.sentences()))
        if plan.to_confirm:
            log.info(
                "The review's page asks for the %d answers that mend it.", len(plan.to_confirm)
            )
        return
    snapshot = pairs.get("snapshot")
    if snapshot and snapshot in project.snapshots():
        project.snapshot(snapshot)  # A name that is taken is refused before anything is written.
    project.export(**vars(request), model=pairs.get("model.name"))
    if snapshot:
        project.snapshot(snapshot)
        log.info("at=%s gives this table again.", shlex.quote(snapshot))


def _cells_in(text: str) -> dict[str, str]:
    """Read `site=north,week=2026-03-02`. A value may hold a comma."""
    pairs = [part.partition("=") for part in re.split(r",(?=[^,=]+=)", text)]
    require(all(sign for _, sign, _ in pairs), "where takes pairs, as in where=site=north.")
    return {field.strip(): value for field, _, value in pairs}


if __name__ == "__main__":
    sys.exit(main())
