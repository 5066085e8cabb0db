"""A whole run, and a prediction, as one Python call each."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from byop_lightning.config.settings import trains_nothing
from byop_lightning.runner.job import Job
from byop_lightning.runner.launch import launch
from byop_lightning.utils.storage import absolute

if TYPE_CHECKING:
    from byop_lightning.project.export.tables import Assignment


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

    Examples:
        >>> run = discover(unlabeled, labeled, labels, overrides=["num_novel=3"])  # doctest: +SKIP
    """
    job = Job.of(["data=_arrays", *overrides], absolute(run_dir) if run_dir else None)
    job.images = {"unlabeled": unlabeled, "labeled": labeled, "labels": labels, "truth": truth}
    from byop_lightning.runner.process_state import left_as_found

    with left_as_found(trains=not trains_nothing(job.config)):
        launch(job)
    return job.folder.path


def predict_images(
    run: str | Path,
    images: Any,
    *,
    open_pool: bool | None = None,
    trust: str | None = None,
    model: str | Path | None = None,
    accelerator: str | None = None,
    cache_dir: str | Path | None = None,
    **table_options: Any,
) -> "list[Assignment]":
    """Label images with a finished run. One that cannot be read is logged and left out.

    Args:
        run: The run's folder.
        images: A folder, a file, a table, or anything that `ArrayDataModule` takes. For a run on
            fixed features, it may be those: a matrix, or a `.npy`, `.npz` or Parquet file.
        open_pool: Whether an image may get a known class. By default, as in the run.
        trust: Packages of your own, separated by commas, whose classes the run may name.
        model: Where the pretrained model is now, if it has moved. Other weights are refused.
        accelerator: `auto`, `cpu`, `cuda` or `mps`. By default `cpu` if the run said so.
        cache_dir: Where features are kept. By default the run's own, if this machine has it.
        **table_options: `path_column` and `encoding`, for a table of images.

    Returns:
        A named tuple for each image, whose fields are the columns of `assignments.csv`.

    Examples:
        >>> [image.name for image in predict_images("run", "new photos")]  # doctest: +SKIP
    """
    from byop_lightning.project.predict import Predictor

    predictor = Predictor.of_run(
        run, open_pool, trust, model=model, accelerator=accelerator, cache_dir=cache_dir
    )
    return predictor.predict(images, **table_options)
