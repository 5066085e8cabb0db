"""The numbers that describe training, gathered on the device and read once per epoch."""

import logging
import math
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from byop_lightning.clustering.collapse import has_collapsed
from byop_lightning.clustering.matching import sorted_shares, total_variation
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.training.priors import data_of
from byop_lightning.utils.errors import require
from byop_lightning.utils.history import Row, numbered

log = logging.getLogger(__name__)


class Monitor(Callback):
    """Keeps a row for each epoch of every stage, and warns when the clusters collapse.

    Args:
        on_row: Called with all rows so far, whenever one is added.
    """

    def __init__(self, on_row: Callable[[list[Row]], None] = lambda rows: None) -> None:
        self.on_row = on_row
        self.rows: list[Row] = []
        self.stage = ""
        self._has_warned = False

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.on_row(self.rows)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._sums: dict[str, Tensor] = {}
        self._steps = 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        values = {"loss": outputs["total"]}
        values["unlabeled"] = outputs["unlabeled"].sum()
        if isinstance(pl_module, DiscoveryModule) and "novel_logits" in outputs:
            logits = outputs["novel_logits"]
            rows = outputs["unlabeled"].float()
            logits = logits[0] if logits.dim() > 2 else logits  # The first view.
            logits = logits.reshape(-1, *logits.shape[-2:])  # [H, B, Cn], also without heads.
            beliefs = (logits.transpose(1, 2) / pl_module.objective.temperature).softmax(dim=1)
            confidence, cluster = beliefs.max(dim=1)
            values["confidence"] = confidence.mean(dim=0) @ rows
            empty = logits.new_zeros(len(logits), logits.shape[-1])
            values["usage"] = empty.scatter_add_(1, cluster, rows.expand_as(cluster))
        self._sums = {name: self._sums.get(name, 0) + value for name, value in values.items()}
        self._steps += 1

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = float(self._sums["loss"]) / self._steps
        require(
            math.isfinite(loss),
            f"The loss became {loss} in epoch {trainer.current_epoch} of {self.stage}. "
            "Lower lr, or use precision=float32.",
        )
        row = {
            "step": len(self.rows),
            "stage": self.stage,
            "epoch": trainer.current_epoch,
            "lr": trainer.optimizers[0].param_groups[0]["lr"],
            f"loss/{self.stage}": loss,
        }
        if isinstance(pl_module, DiscoveryModule):
            row |= self._describe_discovery(trainer, pl_module)
        self.add(row)

    def _describe_discovery(self, trainer: Trainer, module: DiscoveryModule) -> Row:
        count = max(1.0, float(self._sums["unlabeled"]))
        row = self._describe_clusters(trainer, count) if "usage" in self._sums else {}
        true_sizes = data_of(trainer).novel_sizes
        row |= numbered("prior/true", sorted_shares(true_sizes, 0))
        labeler = module.objective.labeler
        if labeler is not None:
            prior = labeler.prior.cpu().double().numpy()
            marginal = labeler.marginal(round(count / self._steps), len(prior))
            row |= numbered("prior/estimated", sorted_shares(prior, 0))
            row["prior/used_ratio"] = float(marginal.max() / marginal.min().clamp_min(1e-9))
            if len(true_sizes):
                row["prior/tv"] = total_variation(prior, true_sizes)
        return row | (module.outcome.scores if module.outcome else {})

    def _describe_clusters(self, trainer: Trainer, num_images: float) -> Row:
        usage = self._sums["usage"].cpu().numpy()
        # Young heads often leave clusters empty, and fill them later.
        is_settled = 2 * (trainer.current_epoch + 1) >= (trainer.max_epochs or 1)
        if is_settled and not self._has_warned and usage.any() and all(map(has_collapsed, usage)):
            self._has_warned = True
            log.warning(
                "In epoch %d, the clusters of every head have collapsed.", trainer.current_epoch
            )
        return {
            "clusters/confidence": float(self._sums["confidence"]) / num_images,
            "clusters/in_use": float((usage > 0).sum(axis=1).mean()),
        }

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
