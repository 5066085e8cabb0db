"""Handing a sweep's jobs to a launcher of Hydra's: the basic one, joblib, submitit or another.

Each job is a process of its own inside the launcher's, so that none can harm or join the next.
"""

import logging
import multiprocessing
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.types import HydraContext

from byop_lightning.cli.console import exit_code_of
from byop_lightning.config.composing import for_composing, own_hydra
from byop_lightning.config.overrides import CONF, is_for_hydra, key_of
from byop_lightning.config.settings import trains_nothing
from byop_lightning.runner.job import Job
from byop_lightning.runner.launch import launch
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.interrupts import SIGNALS, Interrupted
from byop_lightning.utils.ranks import is_torchrun

log = logging.getLogger(__name__)
# A job names and fills its own folder, so Hydra must make none and write nothing.
_FIXED = (
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra.job.chdir=false",
    "hydra/job_logging=none",
)


@dataclass
class SweepJob:
    """A job, with the `overrides` that made it, and the swept ones among them as its `label`."""

    job: Job
    overrides: list[str]
    label: str
    heading: str = ""


def run_jobs(
    due: list[SweepJob], for_hydra: Sequence[str], parent: Path, config_dir: Path | None
) -> list[SweepJob]:
    """Run the jobs with the launcher that the overrides `for_hydra` choose. Returns the failed."""
    require(not is_torchrun(), "A sweep starts its own ranks. Use devices=N in place of torchrun.")
    fixed_keys = [key_of(each) for each in _FIXED]
    for key in filter(fixed_keys.__contains__, map(key_of, for_hydra)):
        log.warning("%s has no effect, as a job names and fills its own folder.", key)
    folder = QuotedString(str(parent).replace("${", r"\${"), Quote.single).with_quotes()
    shared = [each for each in for_hydra if key_of(each) not in fixed_keys]
    shared = for_composing([*shared, *_FIXED, f"hydra.sweep.dir={folder}"], config_dir)
    own = [for_composing([o for o in each.overrides if not is_for_hydra(o)]) for each in due]
    with own_hydra(CONF):
        config = hydra.compose("config", [*shared, *own[0]], return_hydra_config=True)
        _check_plugins(config.hydra)
        size = config.hydra.sweeper.max_batch_size or -1
        size = len(due) if size < 0 else size
        # submitit's local launcher starts all jobs at once, and does not share the cores out.
        is_crowded = config.hydra.runtime.choices["hydra/launcher"] == "submitit_local"
        task = _Task(due, side_by_side=min(size, len(due)) if is_crowded else 1)
        # submitit also hides every GPU from a job that has not asked for some.
        if is_crowded and not config.hydra.launcher.get("gpus_per_node"):
            task.variables = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
        callbacks: Any = _Callbacks(config)
        context = HydraContext(GlobalHydra.instance().config_loader(), callbacks)
        launcher = Plugins.instance().instantiate_launcher(context, task, config)
        logs = config.hydra.launcher.get("submitit_folder")
        if logs:
            log.info("Submitting %d jobs. Their output goes to %s", len(due), Path(logs).parent)
        context.callbacks.on_multirun_start(config=config, config_name="config")
        try:
            returns = [
                each
                for start in range(0, len(due), size)
                for each in launcher.launch(own[start : start + size], initial_job_idx=start)
            ]
        except Exception as error:  # Each launcher raises types of its own.
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The launcher failed: {reason}\nRun the same sweep again to go on."
            ) from error
        context.callbacks.on_multirun_end(config=config, config_name="config")
    return [
        each
        for each, returned in zip(due, returns, strict=True)
        if returned.status != JobStatus.COMPLETED or returned.return_value != 0
    ]


class _Callbacks:
    """Passes a sweep's events on to the user's `hydra.callbacks`, as Hydra's own runner does."""

    def __init__(self, config: Any) -> None:
        nodes = config.hydra.callbacks or {}
        self._callbacks = [hydra.utils.instantiate(node) for node in nodes.values()]

    def on_multirun_start(self, **arguments: Any) -> None:
        for callback in self._callbacks:
            callback.on_multirun_start(**arguments)

    def on_job_start(self, **arguments: Any) -> None:
        for callback in self._callbacks:
            callback.on_job_start(**arguments)

    def on_job_end(self, **arguments: Any) -> None:
        for callback in reversed(self._callbacks):
            callback.on_job_end(**arguments)

    def on_multirun_end(self, **arguments: Any) -> None:
        for callback in reversed(self._callbacks):
            callback.on_multirun_end(**arguments)


def _check_plugins(settings: Any) -> None:
    sweeper = settings.runtime.choices["hydra/sweeper"]
    require(sweeper == "basic", f"hydra/sweeper={sweeper} is not supported. Give a grid of values.")
    for key in ("nodes", "tasks_per_node"):
        require(
            settings.launcher.get(key, 1) == 1,
            f"hydra.launcher.{key} must be 1, as a job starts its own ranks. Use devices=N.",
        )


@dataclass
class _Task:
    """Hydra's task function, which runs a job in the launcher's process and returns its exit code.

    Attributes:
        variables: The environment variables to put back. One of None is removed.
    """

    due: list[SweepJob]
    side_by_side: int
    variables: dict[str, str | None] = field(default_factory=dict)

    def __call__(self, config: Any) -> int | None:
        for name, value in self.variables.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        if self.side_by_side > 1:
            from joblib import cpu_count

            os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cpu_count() // self.side_by_side)))
        if multiprocessing.get_start_method(allow_none=True) == "loky":
            # A job would inherit joblib's start method, and not know it.
            multiprocessing.set_start_method("spawn", force=True)
        # A fork server imports torch once for all jobs.
        context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
        if not all(trains_nothing(each.job.config) for each in self.due):
            context.set_forkserver_preload([f"{__package__}.preloaded"])
        arguments = self.due[HydraConfig.get().job.num], dict(os.environ)
        process = context.Process(target=_job_main, args=arguments)  # type: ignore[attr-defined]
        try:
            process.start()
            process.join()
        finally:
            if process.is_alive():
                process.terminate()
                process.join()
        if process.exitcode in [128 + number for number in SIGNALS]:
            raise Interrupted(process.exitcode - 128)
        return process.exitcode


def _job_main(each: SweepJob, environment: dict[str, str]) -> None:
    def run() -> None:
        log.info("%s", each.heading)
        launch(each.job)

    os.environ.update(environment)
    sys.exit(exit_code_of(run))
