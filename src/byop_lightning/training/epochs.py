"""What the steps of one epoch add up to, and how right their choices were.

Axes: V views, H heads, B images in a batch, N training images, C columns, Cn novel classes.
"""

import math
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from byop_lightning.metrics import accuracies, confusion_of, matched_hits
from byop_lightning.utils.history import Row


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
        """How many images each head gave to each cluster, [H, Cn], if the steps reported it."""
        return self._sums["usage"].cpu().numpy() if "usage" in self._sums else None

    def describe_clusters(self) -> dict[str, float]:
        usage = self.usage
        if usage is None:
            return {}
        return {
            "clusters/confidence": float(self._sums["confidence"]) / self.num_unlabeled,
            "clusters/in_use": float((usage > 0).sum(axis=1).mean()),
        }


class EpochChoices:
    """The column that each head last chose for each training image, in the current epoch.

    Steps only note their choices here. So no true class of an unlabelled image enters a step.
    """

    def __init__(self, num_images: int) -> None:
        self.num_images = num_images
        self._columns: Tensor | None = None

    def add(self, scores: Tensor, index: Tensor) -> None:
        """Note the best columns in the first view of `scores`, [V, H, B, C] or [V, B, C]."""
        if scores.numel() == 0:  # There are no base classes.
            return
        columns = scores[0].argmax(dim=-1).reshape(-1, len(index))
        if self._columns is None:
            self._columns = columns.new_full((len(columns), self.num_images), -1)
        self._columns[:, index] = columns

    def confusions(self, classes: np.ndarray) -> list[np.ndarray]:
        """Count each head's choices against `classes` [N], of which negative ones are left out."""
        if self._columns is None:
            return []
        columns = self._columns.cpu().numpy()
        if not ((columns[0] >= 0) & (classes >= 0)).any():
            return []
        size = max(classes.max(), columns.max()) + 1
        return [confusion_of(classes, head, (size, size)) for head in columns]


def describe_base_classes(confusion: np.ndarray) -> Row:
    """Score the labelled images' views. `base/chance` is what guessing could reach with luck."""
    sizes = confusion.sum(axis=1)
    scores = accuracies(confusion.diagonal(), sizes, sizes)
    expected = float(sizes @ confusion.sum(axis=0) / sizes.sum() ** 2)
    standard_error = math.sqrt(expected * (1 - expected) / sizes.sum())
    return {
        "base/accuracy": scores[""],
        "base/accuracy_macro": scores["_macro"],
        "base/chance": min(1.0, expected + 2 * standard_error),
    }


def describe_pseudo_labels(confusions: list[np.ndarray]) -> Row:
    """Score each head's pseudo-labels under its best matching, and take the mean over heads."""
    sizes = confusions[0].sum(axis=1)
    heads = [accuracies(matched_hits(confusion), sizes, sizes) for confusion in confusions]
    return {
        f"pseudo_labels/accuracy{suffix}": float(np.mean([head[suffix] for head in heads]))
        for suffix in ("", "_macro")
    }
