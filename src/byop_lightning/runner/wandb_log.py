"""One Weights & Biases run for each job."""

import logging
import shlex
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from byop_lightning.config.instantiating import construct
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.storage import write_text

log = logging.getLogger(__name__)
DEFAULT_PROJECT = "byop-lightning"
_FOR_LIGHTNING = (
    "save_dir",
    "version",
    "offline",
    "log_model",
    "prefix",
    "checkpoint_name",
    "add_file_policy",
)
"""The arguments of `WandbLogger` that `wandb.init` does not take."""


def has_key() -> bool:
    """Whether W&B finds a key for its server without asking, wherever it keeps one."""
    import wandb

    return wandb.login(prompt=False, verify=False)


class WandbLog(WandbLogger):
    """Logs like Lightning's `WandbLogger`, to one W&B run for all stages and attempts of a job.

    It takes the same arguments. The job's folder keeps the run's id, for a resume. Without a key
    it logs offline.

    Attributes:
        first_step: How many steps the earlier stages took.
    """

    def __init__(
        self,
        project: str = DEFAULT_PROJECT,
        entity: str | None = None,
        save_dir: str = ".",
        **kwargs: Any,
    ) -> None:
        super().__init__(project=project, entity=entity, save_dir=save_dir, **kwargs)
        self.first_step = 0
        self._arguments = {"project": project, "entity": entity, "save_dir": save_dir, **kwargs}

    def start(self, folder: Path, group: str | None) -> None:
        """Start the run, or go on with the one that `folder` names."""
        import wandb

        id_file = folder / "wandb_id.txt"
        if not id_file.exists():
            write_text(id_file, f"{uuid.uuid4().hex[:12]}\n{group or ''}\n")
        run_id, group = id_file.read_text(encoding="utf-8").splitlines()
        given = self._arguments
        settings: dict[str, Any] = {
            "id": given.get("version") or run_id,
            "name": folder.name,
            "group": group or None,
            "dir": given["save_dir"],
            "mode": None,
            "resume": "allow",
            "reinit": "create_new",
            "settings": wandb.Settings(silent=True, console="off"),
        }
        settings |= {key: value for key, value in given.items() if key not in _FOR_LIGHTNING}
        theirs = wandb.setup().settings
        if given["project"] == DEFAULT_PROJECT and theirs.project:
            settings["project"] = theirs.project
        if given.get("offline") or (
            (settings["mode"] or theirs.mode) == "online" and not has_key()
        ):
            settings["mode"] = "offline"
        run = construct(wandb.init, **settings)
        super().__init__(experiment=run, **given)
        if run.settings.mode == "offline":
            runs = shlex.quote(str(folder / "wandb"))
            log.info("W&B logs offline. To upload: wandb sync %s/offline-run-*", runs)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log at the Trainer's own step, so that a resumed run lines up, also offline."""
        if step is None:
            super().log_metrics(metrics)
            return
        prefix = self._arguments.get("prefix")
        start = f"{prefix}{self.LOGGER_JOIN_CHAR}" if prefix else ""
        values = {start + key: value for key, value in metrics.items()}
        self.experiment.log(values | {"trainer/global_step": step}, step=self.first_step + step)


@contextmanager
def one_wandb_run(logger: Any, folder: Path, group: str | None) -> Iterator[None]:
    """Start and finish the run of a W&B `logger`, so that the next job does not join the run."""
    if not isinstance(logger, WandbLogger):
        yield
        return
    import wandb

    callers_run = wandb.run
    with ExitStack() as stack:
        if callers_run is None:
            stack.callback(wandb.teardown)
        try:
            if isinstance(logger, WandbLog):
                logger.start(folder, group)
            run = logger.experiment
        except wandb.Error as error:
            raise InputError(f"W&B did not start: {error} Try WANDB_MODE=offline.") from error
        exit_code = 1
        try:
            yield
            exit_code = 0
        finally:
            if run is not callers_run:
                run.finish(exit_code)
