"""One Weights & Biases run for each job."""

import contextlib
import logging
import os
import shlex
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from byop_lightning.errors import InputError
from byop_lightning.outputs import figures
from byop_lightning.outputs.history import Row
from byop_lightning.storage import write_text
from byop_lightning.training.monitor import profile

log = logging.getLogger(__name__)


def has_key() -> bool:
    """Whether W&B can log in without asking."""
    from requests.utils import get_netrc_auth

    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    return bool(os.environ.get("WANDB_API_KEY") or get_netrc_auth(server))


class WandbLog:
    """Logs the rows of history.csv. The run's folder keeps its id, for a resume."""

    def __init__(self, project: str = "byop-lightning", entity: str | None = None) -> None:
        self.project, self.entity = project, entity

    @contextlib.contextmanager
    def open(self, config: dict[str, Any], folder: Path, group: str | None) -> Iterator[None]:
        import wandb

        id_file = folder / "wandb_id.txt"
        if not id_file.exists():
            write_text(id_file, f"{uuid.uuid4().hex[:12]}\n{group or ''}\n")
        run_id, group = id_file.read_text(encoding="utf-8").splitlines()
        mode: Any = os.environ.get("WANDB_MODE", "online")
        if mode == "online" and not has_key():
            mode = "offline"
        try:
            self._run = wandb.init(
                project=self.project,
                entity=self.entity,
                id=run_id,
                name=folder.name,
                group=group or None,
                config=config | {"experiment": config["choices"]["experiment"]},
                dir=folder,
                mode=mode,
                resume="allow" if mode == "online" else None,
                settings=wandb.Settings(silent=True, console="off"),
            )
        except wandb.Error as error:
            wandb.teardown()
            raise InputError(f"W&B did not start: {error} Try WANDB_MODE=offline.") from error
        if mode == "offline":
            runs = shlex.quote(str(folder / "wandb"))
            log.info("W&B logs offline. To upload: wandb sync %s/offline-run-*", runs)
        exit_code = 1
        try:
            yield
            exit_code = 0
        finally:
            self._run.finish(exit_code)
            wandb.teardown()

    def log(self, rows: list[Row]) -> None:
        self._run.log(rows[-1], step=rows[-1]["step"], commit=True)

    def conclude(self, rows: list[Row], scores: dict[str, float]) -> None:
        import wandb

        final: dict[str, Any] = dict(scores)
        if estimated := profile(rows[-1], "prior/estimated"):
            bars = figures.prior_bars(estimated, profile(rows[-1], "prior/true"))
            final["prior/bars"] = wandb.Image(bars)
            final["prior/over_time"] = wandb.Image(figures.prior_over_time(rows))
        self._run.log(final, step=len(rows), commit=True)
