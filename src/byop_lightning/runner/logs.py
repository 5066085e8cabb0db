"""A run's loggers, which are Lightning's, and its history.csv."""

import contextlib
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from byop_lightning.config.effects import effective_settings
from byop_lightning.config.instantiating import instantiate
from byop_lightning.config.settings import (
    HOW_NOT_WHAT,
    Config,
    trains_nothing,
    without_added_keys,
)
from byop_lightning.io.tables.writing import write_csv
from byop_lightning.utils.errors import require
from byop_lightning.utils.history import Row, profile
from byop_lightning.utils.ranks import rank
from byop_lightning.utils.storage import digest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_BOOKKEEPING = ("step", "stage", "global_step", "lr")
"""The columns of the history that are not for a logger."""


def make_loggers(config: Config, folder: Path) -> list[Any]:
    """Make the loggers that `config` names: one, or several by their names. None writes yet."""
    node = config["logger"]
    nodes = [node] if "_target_" in node else list(node.values())
    require(
        all(isinstance(each, dict) for each in nodes),
        "These logger settings need a logger. Add logger=wandb, logger=tensorboard or logger=csv.",
    )
    if trains_nothing(config) and config["choices"]["logger"] == "csv":
        return []  # history.csv has the one row, and Lightning takes seconds to import.
    return [instantiate(each, save_dir=str(folder)) for each in nodes if each]


def setting_name(config: Config) -> str:
    """Name what runs share that differ only in their seed and their machine."""
    settings = without_added_keys(effective_settings(config))
    ending = digest({key: x for key, x in settings.items() if key not in HOW_NOT_WHAT})[:6]
    choices = config["choices"]
    words = [choices["experiment"], choices["data"], choices["recipe"], f"prior={choices['prior']}"]
    for name, key in [("ir", "data.ir"), ("mu", "prior.mu")]:
        if settings.get(key) is not None:
            words.append(f"{name}={settings[key]}")
    return " ".join([*words, ending])


class RunLogs:
    """Where a run's numbers go. The module logs those of training, and this adds the rest.

    Attributes:
        loggers: Lightning's loggers, for the Trainer of each stage.
    """

    def __init__(self, folder: Path, loggers: list[Any]) -> None:
        self.loggers = loggers
        self.history = HistoryFile(folder)

    def start_stage(self, earlier_rows: list[Row]) -> None:
        """Tell W&B where a stage begins, since its steps never go back as a Trainer's do."""
        lengths = {row["stage"]: _last_step(row) + 1 for row in earlier_rows}
        for logger in self.loggers:
            if hasattr(logger, "first_step"):
                logger.first_step = sum(lengths.values())

    def log_row(self, row: Row) -> None:
        """Log an epoch that no Trainer has logged, such as one from the cache."""
        numbers = {key: value for key, value in row.items() if key not in _BOOKKEEPING}
        self._log(numbers, _last_step(row))

    def log_after(self, last_row: Row, numbers: dict[str, float]) -> None:
        """Log numbers that describe the finished run, in the step after its last."""
        self._log(numbers, _last_step(last_row) + 1)

    def conclude(
        self, rows: list[Row], scores: dict[str, float], pictures: "dict[str, Figure]"
    ) -> None:
        """Log the final scores, the prior class by class, and pictures of it beside these."""
        self.history.conclude(rows)
        self.log_after(rows[-1], scores)
        for logger in self.loggers:
            _log_pictures(logger, rows, pictures, _last_step(rows[-1]) + 1)

    def _log(self, numbers: dict[str, Any], step: int) -> None:
        for logger in self.loggers if numbers else []:
            logger.log_metrics(numbers, step)


def _last_step(row: Row) -> int:
    return max(0, row.get("global_step", row["epoch"] + 1) - 1)


def _log_pictures(logger: Any, rows: list[Row], pictures: "dict[str, Figure]", step: int) -> None:
    from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

    from byop_lightning.project.report import figures

    if not isinstance(logger, TensorBoardLogger | WandbLogger):
        return
    estimated = profile(rows[-1], "prior/estimated")
    true = profile(rows[-1], "prior/true")
    if estimated:
        pictures = pictures | {
            "prior/bars": figures.prior_bars(estimated, true),
            "prior/over_time": figures.prior_over_time(rows),
        }
    if isinstance(logger, TensorBoardLogger):
        for key, figure in pictures.items():
            logger.experiment.add_figure(key, figure, step, close=False)
        return
    import wandb

    images: dict[str, Any] = {key: wandb.Image(figure) for key, figure in pictures.items()}
    logger.log_metrics(images, step)
    # A row for each class lets the dashboard draw the prior as a line, averaged over seeds.
    for place in range(max(len(estimated), len(true)) if estimated else 0):
        shares = {"profile/estimated": estimated, "profile/true": true}
        numbers = {key: values[place] for key, values in shares.items() if place < len(values)}
        logger.log_metrics(numbers | {"profile/rank": place}, step + 1 + place)


@contextmanager
def open_logs(config: Config, folder: Path, group: str | None) -> Iterator[RunLogs]:
    """Span a run. Every rank gets the loggers, as the Trainer expects, and the first one writes."""
    loggers = make_loggers(config, folder)
    with ExitStack() as stack:
        for logger in loggers if rank() == 0 else []:
            stack.enter_context(_running(logger, folder, group))
            names = {"experiment": config["choices"]["experiment"], "setting": setting_name(config)}
            logger.log_hyperparams(config | names)
        yield RunLogs(folder, loggers)


@contextmanager
def _running(logger: Any, folder: Path, group: str | None) -> Iterator[None]:
    from byop_lightning.runner.wandb_log import one_wandb_run

    with one_wandb_run(logger, folder, group):
        status = "failed"
        try:
            yield
            status = "success"
        finally:
            logger.finalize(status)


class HistoryFile:
    """Writes history.csv, whole each time, because later stages add columns."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "history.csv"
        self._written_at = time.monotonic()

    def update(self, rows: list[Row]) -> None:
        if time.monotonic() - self._written_at > 10:
            # Windows refuses to replace a file that is open in a spreadsheet.
            with contextlib.suppress(PermissionError):
                _write(self._path, rows)
            self._written_at = time.monotonic()

    def conclude(self, rows: list[Row]) -> None:
        try:
            _write(self._path, rows)
        except PermissionError:
            spare = self._path.with_stem(f"history-{uuid.uuid4().hex[:6]}")
            _write(spare, rows)
            log.warning("%s is in use, so the whole history is in %s.", self._path, spare.name)


def read_history(folder: Path) -> list[Row]:
    """Read a run's history.csv back, without its empty cells. A lost one has no rows."""
    import pandas as pd

    try:
        table = pd.read_csv(folder / "history.csv")
    except (OSError, ValueError):
        return []
    return [{key: x for key, x in row.items() if pd.notna(x)} for row in table.to_dict("records")]


def _write(path: Path, rows: list[Row]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_csv(path, header, ([row.get(key) for key in header] for row in rows))
