"""Name, correct and check the classes of a finished run, on a page in your browser."""

import contextlib
import logging
import shlex
import sys
import webbrowser
from collections.abc import Sequence
from typing import TYPE_CHECKING

from byop_lightning.cli.console import read_flag, read_pairs, run_command
from byop_lightning.utils.errors import require
from byop_lightning.utils.interrupts import Interrupted, raise_on_signals

if TYPE_CHECKING:
    from byop_lightning.project.project import Project
    from byop_lightning.project.workspace import Workspace

log = logging.getLogger(__name__)

_OF_CHOOSING = ("dry_run", "model.name", "accelerator", "cache_dir")
_MIN_ANSWERS = 50


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        _review,
        arguments,
        name="review",
        usage="%(prog)s run=RUN_DIR [port=N] [browser=false] [images=DIR] [trust=PACKAGE]\n"
        "       %(prog)s run=RUN_DIR answers=TABLE.csv [data.encoding=NAME]\n"
        "       %(prog)s run=RUN_DIR join=OTHER_RUN_DIR\n"
        "       %(prog)s run=RUN_DIR model.features=auto [dry_run=true] [model.name=DIR]\n"
        "                [accelerator=cpu] [cache_dir=DIR]",
        description=__doc__,
    )


def _review(arguments: Sequence[str]) -> None:
    optional = ["answers", "join", "data.encoding", "images", "port", "browser", "trust"]
    pairs = read_pairs(arguments, ["run"], [*optional, "model.features", *_OF_CHOOSING])
    chooses = "model.features" in pairs
    require(
        pairs.get("model.features", "auto") == "auto",
        "Here model.features can only be auto, which lets your answers choose.",
    )
    for key in _OF_CHOOSING:
        require(chooses or key not in pairs, f"{key}= goes with model.features=auto.")
    is_dry_run = bool(read_flag(pairs, "dry_run"))
    require(
        not (is_dry_run and pairs.keys() & {"answers", "join"}),
        "answers= and join= have no dry run. Take them first, in a command of their own.",
    )
    port = pairs.get("port", "0")
    opens_browser = bool(read_flag(pairs, "browser", default=sys.stdout.isatty()))
    require(port.isdecimal() and int(port) < 2**16, f"port must be up to 65535, not {port}.")
    from byop_lightning.project.project import Project, workspace_of

    project = Project.open(pairs["run"], images=pairs.get("images"), trust=pairs.get("trust"))
    if "join" in pairs:
        project.join(pairs["join"])
    if "answers" in pairs:
        project.read_answers(pairs["answers"], encoding=pairs.get("data.encoding", "utf-8"))
    if "answers" in pairs or "join" in pairs:
        project.write_report()
    elif not chooses:
        _show_page(project, int(port), opens_browser)
        _tell_of_choosing(workspace_of(project))
    if chooses:
        project.choose_features(
            dry_run=is_dry_run,
            model=pairs.get("model.name"),
            accelerator=pairs.get("accelerator"),
            cache_dir=pairs.get("cache_dir"),
        )
    dataset = workspace_of(project).folder.path / "dataset.csv"
    if dataset.exists():
        log.info("The whole data set is in %s", dataset)


def _tell_of_choosing(workspace: "Workspace") -> None:
    """Point to choosing the features again, once the answers outnumber the labels that chose."""
    labels = workspace.labels
    is_worth_it = labels.is_confirmed.sum() > max(_MIN_ANSWERS, (labels.sources == "given").sum())
    if is_worth_it and workspace.settings.model and not labels.state.features:
        log.info(
            "Your answers may show better features. To see: python -m byop_lightning.review "
            "run=%s model.features=auto dry_run=true",
            shlex.quote(str(workspace.folder.path)),
        )


def _show_page(project: "Project", port: int, opens_browser: bool) -> None:
    from byop_lightning.review.server import serve
    from byop_lightning.review.session import Session

    session = Session(project)
    missing = session.workspace.files.missing_rows()
    if missing:
        log.warning(
            "%d images have no file, such as %s. The page shows their names in their place. If "
            "they have moved, add images=DIR.",
            len(missing),
            session.workspace.labels.catalog.ids[missing[0]],
        )
    server, link = serve(session, port)
    with contextlib.suppress(Interrupted):
        log.info(
            "Open this link. Every answer is saved at once. Finish on the page, or with Ctrl-C."
        )
        print(link, flush=True)
        session.start()
        if opens_browser:
            webbrowser.open(link)
        server.serve_forever()
    raise_on_signals()
    session.close()
