"""Sweeps: which jobs a grid needs, and how they went. Hydra's launcher runs them."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from byop_lightning.config.checks import check
from byop_lightning.config.composing import compose_all
from byop_lightning.config.effects import effective_settings, ignored_keys
from byop_lightning.config.overrides import expand, is_for_hydra, jobs, key_of
from byop_lightning.config.settings import trains_nothing
from byop_lightning.runner.folders import folder_for, has_other_training_code
from byop_lightning.runner.job import Job
from byop_lightning.runner.launch import launch
from byop_lightning.runner.resume import collapse_of, export_run
from byop_lightning.sweeps.launchers import SweepJob, run_jobs
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.interrupts import Interrupted
from byop_lightning.utils.ownership import EXPORT
from byop_lightning.utils.storage import absolute, check_writable, digest

log = logging.getLogger(__name__)


def sweep(overrides: Sequence[str], parent: Path | None, config_dir: Path | None) -> None:
    for_hydra = [each for each in overrides if is_for_hydra(each)]
    for axis in expand(for_hydra):
        require(len(axis) == 1, f"{key_of(axis[0])} cannot be swept. Quote a value with commas.")
    first = compose_all(jobs(overrides, config_dir)[0], config_dir)
    overrides = [*first.hydra.sweeper_params, *overrides]
    swept = [key_of(axis[0]) for axis in expand(overrides, config_dir) if len(axis) > 1]
    name = "-".join(swept if "data" in swept else [first.config["choices"]["data"], *swept])
    parent = parent or first.hydra.sweep_dir or absolute("multirun") / re.sub(r"[^\w.-]", "", name)
    grid, refused = _distinct_jobs(jobs(overrides, config_dir), swept, parent, config_dir)

    due = []
    for each in grid:
        folder = each.job.folder
        config = each.job.config
        if config["overwrite"] or not folder.is_finished:
            due.append(each)
            continue
        log.info("%s has finished already.", each.heading)
        if has_other_training_code(folder) and not trains_nothing(config):
            log.warning("Other code of byop_lightning trained it. overwrite=true runs it again.")
        if config["export"] and not config["dry_run"] and not (folder.path / EXPORT).exists():
            export_run(folder, config["export"], each.job.trusted_packages)
    if first.config["dry_run"]:
        for each in due:
            log.info("%s", each.heading)
            launch(each.job)
        require(not refused, f"{len(refused)} jobs have a bad setting.")
        return
    try:
        if due:
            check_writable(parent, "hydra.sweep.dir")
        failed = run_jobs(due, for_hydra, parent, config_dir) if due else []
    except Interrupted as stop:
        stop.add_note("Run the same sweep again to go on.")
        raise

    names = [*refused, *(f"{each.label} ({each.job.folder.path})" for each in failed)]
    if not names:
        log.info("To compare them: python -m byop_lightning.summarize runs=%s", parent)
    for each in grid:
        warning = None if each in failed else collapse_of(each.job.folder)
        if warning:
            log.warning("%s. %s", each.heading, warning)
    total = len(grid) + len(refused)
    summary = f"{len(names)} of {total} jobs failed. Run the sweep again to retry them."
    require(not names, "\n  ".join([summary, *names]))


def _distinct_jobs(
    grid: list[list[str]], swept: list[str], parent: Path, config_dir: Path | None
) -> tuple[list[SweepJob], list[str]]:
    """One job for each distinct result, and the labels of those with a bad setting."""
    alike: dict[str, list[SweepJob]] = {}
    refused = []
    ignored = Counter[str]()
    for overrides in grid:
        composed = compose_all(overrides, config_dir)
        label = " ".join(each for each in overrides if key_of(each) in swept)
        try:
            config = composed.config
            check(config)
        except InputError as error:
            log.error("%s: %s", label or "The job", error)
            refused.append(label)
            continue
        ignored.update(ignored_keys(overrides, composed))
        job = Job(config, folder_for(config, overrides, parent), group=parent.name)
        twins = alike.setdefault(digest(effective_settings(config)), [])
        twins.append(SweepJob(job, overrides, label))
    for key, count in ignored.items():
        log.warning("%s has no effect on %d of the %d jobs.", key, count, len(grid))
    repeats = len(grid) - len(refused) - len(alike)
    if repeats:
        log.info("Left out %d of the %d jobs, which would repeat others.", repeats, len(grid))

    def progress(each: SweepJob) -> tuple[bool, bool]:
        return each.job.folder.is_finished, each.job.folder.is_ours

    chosen = [max(twins, key=progress) for twins in alike.values()]
    for number, each in enumerate(chosen, start=1):
        place = f"Job {number} of {len(chosen)}"
        each.heading = f"{place}: {each.label}" if each.label else place
    return chosen, refused
