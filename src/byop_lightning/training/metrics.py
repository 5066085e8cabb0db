"""The three protocols and their companions, as torchmetrics metrics."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from byop_lightning.metrics import (
    accuracies,
    clustering_scores,
    final_scores,
    matched_hits,
)
from byop_lightning.training.methods.base import Prediction

Scores = dict[str, float]


class HeadConfusion(Metric):
    """Counts [H, classes, columns] of each head's predictions. A negative class is not counted."""

    full_state_update = False
    counts: Tensor

    def __init__(self, num_heads: int, num_classes: int, num_columns: int) -> None:
        super().__init__()
        empty = torch.zeros(num_heads, num_classes, num_columns, dtype=torch.long)
        self.add_state("counts", empty, dist_reduce_fx="sum")

    def update(self, logits: Tensor, classes: Tensor) -> None:
        """Count the argmax of `logits` [H, B, columns] against `classes` [B]."""
        columns = logits.argmax(dim=-1)
        heads = torch.arange(len(logits), device=logits.device)[:, None]
        weights = (classes >= 0).long().expand_as(columns)
        if self.counts.numel():  # Without base classes, there is nothing to count for them.
            self.counts.index_put_((heads, classes.clamp_min(0), columns), weights, accumulate=True)

    def compute(self) -> Tensor:
        return self.counts.clone()

    def numpy(self) -> np.ndarray:
        # Metric.compute squeezes a tensor of one element.
        return self.compute().reshape(self.counts.shape).cpu().numpy()


class ImageRows(Metric):
    """A row of `width` numbers for each of `size` images, over all ranks."""

    full_state_update = False
    table: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.add_state("table", torch.zeros(size, width), dist_reduce_fx="sum")

    def update(self, rows: Tensor, index: Tensor) -> None:
        """Record `rows` [B, width] for the images at `index` [B]. An index of -1 is left out."""
        self.table.index_add_(0, index.clamp_min(0), torch.where(index[:, None] >= 0, rows, 0))

    def compute(self) -> Tensor:
        return self.table.clone()

    def numpy(self) -> np.ndarray:
        # Metric.compute squeezes a tensor of one element.
        return self.compute().reshape(self.table.shape).cpu().numpy()


class TestProtocols(torch.nn.Module):
    """Task-aware and task-agnostic scores on a test set whose classes are base, then novel.

    Args:
        base_sizes: The training images of each base class, which rank them.
        novel_sizes: The same for the true novel classes, of which there may be more or fewer
            than `num_novel`.
    """

    __test__ = False

    def __init__(
        self, num_heads: int, num_novel: int, base_sizes: np.ndarray, novel_sizes: np.ndarray
    ) -> None:
        super().__init__()
        self.base_sizes = base_sizes
        self.novel_sizes = novel_sizes
        self.num_base = num_base = len(base_sizes)
        self.base = HeadConfusion(1, num_base, num_base + num_novel)
        self.novel = HeadConfusion(num_heads, len(novel_sizes), num_novel)
        self.joint = HeadConfusion(num_heads, num_base + len(novel_sizes), num_base + num_novel)
        self.is_agnostic = False

    def update(self, prediction: Prediction, classes: Tensor) -> None:
        is_base = classes < self.num_base
        self.base.update(prediction.base[None], torch.where(is_base, classes, -1))
        self.novel.update(prediction.novel, torch.where(is_base, -1, classes - self.num_base))
        if prediction.joint is not None:
            self.joint.update(prediction.joint, classes)
            self.is_agnostic = True

    def num_images(self) -> int:
        return int(self.base.numpy().sum() + self.novel.numpy()[0].sum())

    def confusion(self, head: int) -> np.ndarray:
        """Count all classes against all columns of a head, task-agnostic if the method can."""
        if self.is_agnostic:
            return self.joint.numpy()[head]
        novel = np.pad(self.novel.numpy()[head], [(0, 0), (self.num_base, 0)])
        return np.vstack([self.base.numpy()[0], novel])

    def crossings(self, head: int) -> Scores:
        """Return the shares of base images that went to clusters, and of novel ones the reverse."""
        split = self.num_base
        base, novel = np.split(self.confusion(head), [split])
        if not (self.is_agnostic and base.any() and novel.any()):
            return {}
        return {
            "confusion/base_as_novel": float(base[:, split:].sum() / base.sum()),
            "confusion/novel_as_base": float(novel[:, :split].sum() / novel.sum()),
        }

    def compute(self, best_head: int) -> Scores:
        """Return the scores, without the base or the novel ones if no such image was seen."""
        split = self.num_base
        novel = self.novel.numpy()
        scores = self._protocol("aware", self.base.numpy()[0], novel)
        if self.is_agnostic:
            joint = self.joint.numpy()
            scores |= self._protocol("agnostic", joint[best_head, :split], joint[:, split:])
        if self.is_agnostic and novel.any():
            hits = np.mean([matched_hits(head[split:, split:]).sum() for head in joint])
            scores["agnostic/novel_strict"] = float(hits / novel[0].sum())
            scores["agnostic/all_strict"] = float(
                (hits + joint[best_head, :split].trace()) / joint[0].sum()
            )
        return scores

    def _protocol(self, name: str, base: np.ndarray, novel: np.ndarray) -> Scores:
        scores: Scores = {}
        if base.any():
            base_scores = accuracies(base.diagonal(), base.sum(axis=1), self.base_sizes)
            scores |= prefixed(f"{name}/base", base_scores)
        if novel.any():
            scores |= prefixed(f"{name}/novel", mean_over_heads(novel, self.novel_sizes))
        if base.any() and novel.any():
            parts = [scores[f"{name}/base"], scores[f"{name}/novel"]]
            scores[f"{name}/all"] = float(np.average(parts, weights=[base.sum(), novel[0].sum()]))
        return scores


def mean_over_heads(confusions: np.ndarray, train_sizes: np.ndarray) -> Scores:
    heads = [clustering_scores(confusion, train_sizes) for confusion in confusions]
    return {suffix: float(np.mean([head[suffix] for head in heads])) for suffix in heads[0]}


def pool_scores(
    confusions: np.ndarray, choices: np.ndarray, truth: np.ndarray, num_base: int
) -> Scores:
    """Scores on the unlabelled training images, as far as their classes are known.

    Args:
        confusions: Of each head's novel columns on novel images, [H, classes, Cn].
        choices: Each image's base class, or Cb plus its cluster.
        truth: Each image's class, or -1.
    """
    scores = final_scores(choices, truth, num_base)
    sizes = np.bincount(truth[truth >= num_base] - num_base, minlength=confusions.shape[1])
    if not sizes.sum():
        return scores
    heads = prefixed("traditional/novel", mean_over_heads(confusions, sizes))
    return heads | scores | {"traditional/one_cluster": float(sizes.max() / sizes.sum())}


def prefixed(prefix: str, scores: Scores) -> Scores:
    return {prefix + suffix: score for suffix, score in scores.items()}
