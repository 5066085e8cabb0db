"""One Weights & Biases run for each job."""

import contextlib
import logging
import shlex
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from byop_lightning.project.outputs import figures
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.history import Row, profile
from byop_lightning.utils.storage import write_text

log = logging.getLogger(__name__)
DEFAULT_PROJECT = "byop-lightning"


def has_key() -> bool:
    """Whether W&B finds a key for its server without asking, wherever it keeps one."""
    import wandb

    return wandb.login(prompt=False, verify=False)


class WandbLog:
    """Logs the rows of history.csv. The run's folder keeps its id, for a resume."""

    def __init__(self, project: str = DEFAULT_PROJECT, entity: str | None = None) -> None:
        self.project = project
        self.entity = entity

    @contextlib.contextmanager
    def open(self, config: dict[str, Any], folder: Path, group: str | None) -> Iterator[None]:
        import wandb

        id_file = folder / "wandb_id.txt"
        if not id_file.exists():
            write_text(id_file, f"{uuid.uuid4().hex[:12]}\n{group or ''}\n")
        run_id, group = id_file.read_text(encoding="utf-8").splitlines()
        with contextlib.ExitStack() as stack:
            if wandb.run is None:  # Otherwise the caller is using W&B too.
                stack.callback(wandb.teardown)
            try:
                theirs = wandb.setup().settings
                is_keyless = theirs.mode == "online" and not has_key()
                is_default = self.project == DEFAULT_PROJECT
                self._run = wandb.init(
                    project=(theirs.project if is_default else None) or self.project,
                    entity=self.entity,
                    id=run_id,
                    name=folder.name,
                    group=group or None,
                    config=config | {"experiment": config["choices"]["experiment"]},
                    dir=folder,
                    mode="offline" if is_keyless else None,
                    resume="allow",
                    reinit="create_new",
                    settings=wandb.Settings(silent=True, console="off"),
                )
            except wandb.Error as error:
                raise InputError(f"W&B did not start: {error} Try WANDB_MODE=offline.") from error
            if self._run.settings.mode == "offline":
                runs = shlex.quote(str(folder / "wandb"))
                log.info("W&B logs offline. To upload: wandb sync %s/offline-run-*", runs)
            exit_code = 1
            try:
                yield
                exit_code = 0
            finally:
                self._run.finish(exit_code)

    def log(self, rows: list[Row]) -> None:
        self._run.log(rows[-1], step=rows[-1]["step"], commit=True)

    def conclude(self, rows: list[Row], scores: dict[str, float]) -> None:
        import wandb

        final: dict[str, Any] = dict(scores)
        estimated = profile(rows[-1], "prior/estimated")
        if estimated:
            bars = figures.prior_bars(estimated, profile(rows[-1], "prior/true"))
            final["prior/bars"] = wandb.Image(bars)
            final["prior/over_time"] = wandb.Image(figures.prior_over_time(rows))
        self._run.log(final, step=len(rows), commit=True)
