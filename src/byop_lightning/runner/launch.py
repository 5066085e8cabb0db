"""Starting one job: in this process, on ranks that we spawn, or as a rank of torchrun."""

import contextlib
from collections.abc import Iterator
from functools import partial

from byop_lightning.config.composing import hash_code_of
from byop_lightning.config.settings import trains_nothing
from byop_lightning.runner.folders import check_spares_files_of_user, check_spares_other_run
from byop_lightning.runner.job import Job
from byop_lightning.utils.errors import require
from byop_lightning.utils.interrupts import Interrupted
from byop_lightning.utils.ranks import is_torchrun


def launch(job: Job) -> None:
    # torch takes seconds to import, and a kill in them must find the config. Hence late imports.
    require(
        job.config.get("code") in (None, hash_code_of(job.config)),
        "Your own code has changed since this run was set up, so its results would be those of "
        "neither. Restore the code, or give the first command again for a new run.",
    )
    if job.config["dry_run"]:
        from byop_lightning.runner.preview import preview

        preview(job)
        return
    if is_torchrun():
        _launch_as_rank(job)
        return
    with _claimed(job):
        if job.config["devices"] > 1:
            from byop_lightning.runner.ranks import spawn_ranks

            spawn_ranks(partial(_run, job), job.config["devices"], job.config["accelerator"])
        else:
            _run(job)


def _run(job: Job) -> None:
    if trains_nothing(job.config):
        from byop_lightning.runner.discovery import run_discovery

        run_discovery(job)
    else:
        from byop_lightning.runner.pipeline import run_training

        run_training(job)


def _launch_as_rank(job: Job) -> None:
    """Run as a rank of torchrun. Only the first touches the folder, so machines share no file."""
    from byop_lightning.runner.ranks import joined
    from byop_lightning.utils.ranks import from_first_rank

    with joined(job.config["accelerator"]), contextlib.ExitStack() as stack:
        from_first_rank(lambda: stack.enter_context(_claimed(job)))
        _run(job)


@contextlib.contextmanager
def _claimed(job: Job) -> Iterator[None]:
    """Hold the job's folder, and put the config there unless an old run must stay for now."""
    folder = job.folder
    if not job.is_resumed:
        check_spares_files_of_user(folder, job.config)
    with folder.locked():
        if not job.is_resumed:
            check_spares_other_run(folder, job.config)
            has_results = folder.is_finished or folder.checkpoint.exists() or folder.holds_review
            job.replaces_run = job.config["overwrite"] and has_results
            if not job.replaces_run:
                folder.write_config(job.config)
        try:
            yield
        except (Interrupted, OSError) as stop:
            if not folder.is_finished and not job.images:
                stop.add_note(f"To go on: {folder.resume_command}")
            raise
