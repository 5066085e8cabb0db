"""Starting one job: in this process, on ranks that we spawn, or as a rank of torchrun."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from byop_lightning.cli.checks import check
from byop_lightning.cli.config import Config, compose, expand
from byop_lightning.cli.console import log
from byop_lightning.cli.folder import RunFolder, first_unfinished, folder_for
from byop_lightning.errors import require
from byop_lightning.interrupts import Interrupted
from byop_lightning.storage import absolute


@dataclass
class Job:
    """One run.

    Attributes:
        group: The sweep that it belongs to.
        images: Arguments of the data module that a config cannot hold.
    """

    config: Config
    folder: RunFolder
    is_resumed: bool = False
    group: str | None = None
    images: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, overrides: Sequence[str], run_dir: Path | None = None, config_dir: Path | None = None
    ) -> "Job":
        axes = expand(overrides)
        for axis in axes:
            require(len(axis) == 1, f"{axis[0].partition('=')[0]} has several values. Add -m.")
        config = compose([axis[0] for axis in axes], config_dir)
        check(config)
        if run_dir:
            return cls(config, RunFolder(run_dir))
        folder = folder_for(config, overrides, absolute("outputs"))
        return cls(config, folder if config["overwrite"] else first_unfinished(folder))


def launch(job: Job) -> None:
    is_torchrun = "LOCAL_WORLD_SIZE" in os.environ
    if is_torchrun and os.environ["RANK"] != "0":
        from byop_lightning.cli.ranks import run_as_rank

        run_as_rank(job)
        return
    with _claimed(job) as keeps_old_run:
        # Only now, since torch takes seconds to import and a kill in them must find the config.
        from byop_lightning.cli.pipeline import run
        from byop_lightning.cli.plan import Plan
        from byop_lightning.cli.ranks import run_as_rank, spawn_ranks

        def prepare() -> Plan:
            plan = Plan(job.config, job.images, None if keeps_old_run else job.folder.checkpoint)
            if keeps_old_run:
                job.folder.clear_results()
                job.folder.write_config(job.config)
            log.info("Run folder: %s", job.folder.path)
            return plan

        if is_torchrun:
            run_as_rank(job, prepare)
        elif job.config["devices"] > 1:
            prepare()
            spawn_ranks(job)
        else:
            run(prepare(), job.folder, job.group)


@contextlib.contextmanager
def _claimed(job: Job) -> Iterator[bool]:
    """Hold the job's folder. Yields whether an old run must stay until the input is checked."""
    folder = job.folder
    with folder.locked():
        keeps_old_run = job.config["overwrite"] and (
            folder.is_finished or folder.checkpoint.exists()
        )
        if not job.is_resumed:
            folder.check_free_for(job.config)
            if not keeps_old_run:
                folder.write_config(job.config)
        try:
            yield keeps_old_run
        except (Interrupted, OSError) as stop:
            if not folder.is_finished and not job.images:
                stop.add_note(f"To go on: {folder.resume_command}")
            raise
