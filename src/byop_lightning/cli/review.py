"""Name, correct and check the classes of a finished run, on a page in your browser."""

import argparse
import contextlib
import logging
import sys
import webbrowser
from collections.abc import Sequence
from typing import TYPE_CHECKING

from byop_lightning.cli.console import exit_code_of, read_flag, read_pairs
from byop_lightning.project.folder import RunFolder
from byop_lightning.utils.errors import require
from byop_lightning.utils.interrupts import Interrupted, raise_on_signals
from byop_lightning.utils.storage import absolute

if TYPE_CHECKING:
    from byop_lightning.runner.reviewed import ReviewedRun

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m byop_lightning.review",
        usage="%(prog)s run=RUN_DIR [port=N] [browser=false] [trust=PACKAGE]\n"
        "       %(prog)s run=RUN_DIR answers=TABLE.csv",
        description=__doc__,
    )
    parser.add_argument("pairs", nargs="*", help=argparse.SUPPRESS)
    pairs = parser.parse_args(arguments).pairs
    return exit_code_of(lambda: _review(pairs))


def _review(arguments: Sequence[str]) -> None:
    pairs = read_pairs(arguments, ["run"], ["answers", "port", "browser", "trust"])
    port = pairs.get("port", "0")
    opens_browser = read_flag(pairs, "browser", sys.stdout.isatty())
    require(port.isdecimal() and int(port) < 2**16, f"port must be up to 65535, not {port}.")
    folder = RunFolder(absolute(pairs["run"]))
    folder.read_config()

    from byop_lightning.project.table import read_answers
    from byop_lightning.runner.reviewed import ReviewedRun

    with folder.locked():
        run = ReviewedRun.open(folder, pairs.get("trust"))
        run.make_lasting()
        if "answers" in pairs:
            read_answers(run.review, absolute(pairs["answers"]))
            run.catch_up(may_write=True)
            run.publish(run.review.labels, with_report=True)
        else:
            _show_page(run, int(port), bool(opens_browser))
    if run.is_published:
        log.info("The whole data set is in %s", folder.path / "dataset.csv")


def _show_page(run: "ReviewedRun", port: int, opens_browser: bool) -> None:
    from byop_lightning.review.server import serve
    from byop_lightning.review.session import Session

    run.warn_of_missing_images()
    session = Session(run)
    server, link = serve(session, port)
    with contextlib.suppress(Interrupted):
        log.info("Open this link. Ctrl-C ends the review, and every answer is saved at once.")
        print(link, flush=True)
        if opens_browser:
            webbrowser.open(link)
        server.serve_forever()
    raise_on_signals()
    session.close()
