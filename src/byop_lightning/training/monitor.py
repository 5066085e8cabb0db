"""The history of a run, with a row for each epoch of every stage."""

import logging
import math
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from byop_lightning.metrics import has_collapsed
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.training.optimization import Length
from byop_lightning.training.pretraining import PretrainingModule
from byop_lightning.utils.errors import require
from byop_lightning.utils.history import Row

log = logging.getLogger(__name__)


class Monitor(Callback):
    """Keeps the history, stops a run whose loss is not finite, and warns of a collapse.

    Args:
        on_row: Called with all rows so far, whenever one is added.
    """

    def __init__(self, on_row: Callable[[list[Row]], None] = lambda rows: None) -> None:
        self.on_row = on_row
        self.rows: list[Row] = []
        self._has_warned = False

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.on_row(self.rows)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, PretrainingModule)
        if not pl_module.sums.num_batches:
            return
        loss = pl_module.sums.loss
        require(
            math.isfinite(loss),
            f"The loss became {loss} in epoch {trainer.current_epoch} of {pl_module.stage}. "
            "Lower lr, or use precision=float32.",
        )
        row: Row = {
            "step": len(self.rows),
            "stage": pl_module.stage,
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "lr": pl_module.epoch_rate,
        }
        row |= pl_module.describe_epoch()
        if isinstance(pl_module, DiscoveryModule):
            self._warn_of_collapse(trainer, pl_module)
            row |= pl_module.outcome.scores if pl_module.outcome else {}
        self.add(row)

    def _warn_of_collapse(self, trainer: Trainer, module: DiscoveryModule) -> None:
        usage = module.sums.usage
        length = Length.of(trainer)
        # Young heads often leave clusters empty, and fill them later.
        is_settled = 2 * (length.position(trainer) + 1) >= length.total
        if usage is None or self._has_warned or not is_settled:
            return
        if usage.any() and all(map(has_collapsed, usage)):
            self._has_warned = True
            log.warning(
                "In epoch %d, the clusters of every head have collapsed.", trainer.current_epoch
            )

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
