"""A whole run as one Python call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from byop_lightning.runner.job import Job
from byop_lightning.runner.launch import launch
from byop_lightning.runner.process_state import left_as_found
from byop_lightning.utils.storage import absolute


def discover(
    unlabeled: Any,
    labeled: Any = None,
    labels: Sequence[Any] | None = None,
    *,
    truth: Sequence[Any] | None = None,
    overrides: Sequence[str] = (),
    run_dir: str | Path | None = None,
) -> Path:
    """Find the new classes among images in memory, and return the folder of the run.

    The first four arguments are those of `ArrayDataModule`. The process keeps its random state,
    logging, signal handlers and Hydra app.

    Args:
        overrides: Settings as on the command line, such as `["num_novel=3", "recipe=quick"]`.
        run_dir: By default, a new folder under `outputs`. An unfinished run in it is resumed.
    """
    job = Job.of(["data=_arrays", *overrides], absolute(run_dir) if run_dir else None)
    job.images = {"unlabeled": unlabeled, "labeled": labeled, "labels": labels, "truth": truth}
    with left_as_found():
        launch(job)
    return job.folder.path
