"""Sweeps. Each job is a process of its own, so that none can harm or join the next."""

import multiprocessing.forkserver
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from byop_lightning.cli.checks import check
from byop_lightning.cli.config import compose, expand, jobs
from byop_lightning.cli.console import exit_code_of, log
from byop_lightning.cli.folder import folder_for
from byop_lightning.cli.launch import Job, launch
from byop_lightning.errors import InputError, require
from byop_lightning.interrupts import SIGNALS, Interrupted
from byop_lightning.storage import absolute


def sweep(overrides: Sequence[str], parent: Path | None, config_dir: Path | None) -> None:
    swept = [axis[0].partition("=")[0] for axis in expand(overrides) if len(axis) > 1]
    grid = [(each, compose(each, config_dir)) for each in jobs(overrides)]
    name = "-".join([grid[0][1]["choices"]["data"]] * ("data" not in swept) + swept)
    parent = parent or absolute("multirun") / re.sub(r"[^\w.-]", "", name)
    failed = []
    for number, (job_overrides, config) in enumerate(grid, start=1):
        label = " ".join(each for each in job_overrides if each.partition("=")[0] in swept)
        heading = f"Job {number} of {len(grid)}" + f": {label}" * bool(label)
        try:
            check(config)
        except InputError as error:
            log.error("%s: %s", heading, error)
            failed.append(label)
            continue
        folder = folder_for(config, job_overrides, parent)
        if folder.is_finished and not config["overwrite"]:
            log.info("%s has finished already.", heading)
            continue
        log.info("%s", heading)
        if _run_apart(Job(config, folder, group=parent.name)) != 0:
            failed.append(f"{label} ({folder.path})")
    # Left alone, the server outlives the command by the time that torch takes to unload.
    multiprocessing.forkserver._forkserver._stop()  # type: ignore[attr-defined]
    summary = f"{len(failed)} of {len(grid)} jobs failed. Run the sweep again to retry them."
    require(not failed, "\n  ".join([summary, *failed]))
    log.info("To compare them: python -m byop_lightning.summarize runs=%s", parent)


def _run_apart(job: Job) -> int | None:
    # A fork server imports torch once for all jobs.
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["byop_lightning.cli.ranks"])
    process = context.Process(target=_job_main, args=(job,))  # type: ignore[attr-defined]
    try:
        process.start()
        process.join()
        if process.exitcode in [128 + number for number in SIGNALS]:
            raise Interrupted(process.exitcode - 128)
    except Interrupted as stop:
        if process.is_alive():
            process.terminate()
            process.join()
        stop.add_note("Run the same sweep again to go on.")
        raise
    return process.exitcode


def _job_main(job: Job) -> None:
    sys.exit(exit_code_of(lambda: launch(job)))
