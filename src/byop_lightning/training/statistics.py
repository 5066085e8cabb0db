"""The numbers that describe an epoch of training, summed on the device and read once."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor


class EpochSums:
    """Adds up what the steps of one epoch return."""

    def __init__(self) -> None:
        self.num_batches = 0
        self._sums: dict[str, Tensor] = {}

    def add(self, step: Mapping[str, Tensor], temperature: float) -> None:
        is_novel = step["unlabeled"]
        if "looks_known" in step:
            is_novel = is_novel & ~step["looks_known"]
        values = {"loss": step["total"], "unlabeled": is_novel.sum()}
        if "novel_logits" in step:
            logits = step["novel_logits"]
            rows = is_novel.float()
            logits = logits[0] if logits.dim() > 2 else logits  # The first view.
            logits = logits.reshape(-1, *logits.shape[-2:])  # [H, B, Cn], also without heads.
            beliefs = (logits.transpose(1, 2) / temperature).softmax(dim=1)
            confidence, cluster = beliefs.max(dim=1)
            values["confidence"] = confidence.mean(dim=0) @ rows
            empty = logits.new_zeros(len(logits), logits.shape[-1])
            values["usage"] = empty.scatter_add_(1, cluster, rows.expand_as(cluster))
        self._sums = {name: self._sums.get(name, 0) + value for name, value in values.items()}
        self.num_batches += 1

    @property
    def loss(self) -> float:
        return float(self._sums["loss"]) / self.num_batches

    @property
    def num_unlabeled(self) -> float:
        return max(1.0, float(self._sums["unlabeled"]))

    @property
    def usage(self) -> np.ndarray | None:
        """How many images each head gave to each cluster, [H, Cn], if the steps said so."""
        return self._sums["usage"].cpu().numpy() if "usage" in self._sums else None

    def describe_clusters(self) -> dict[str, float]:
        usage = self.usage
        if usage is None:
            return {}
        return {
            "clusters/confidence": float(self._sums["confidence"]) / self.num_unlabeled,
            "clusters/in_use": float((usage > 0).sum(axis=1).mean()),
        }
