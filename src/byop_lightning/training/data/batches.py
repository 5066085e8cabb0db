"""Loaders that cut batches from tensors, and the batches of a user's own loader."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from byop_lightning.training.data.augmentation import on_device
from byop_lightning.training.data.views import Views
from byop_lightning.utils.errors import require
from byop_lightning.utils.ranks import rank, world_size


class Batch(NamedTuple):
    views: Tensor
    """Images in [0, 1], [V, B, channels, side, side], or cached features, [V, B, D]."""
    labels: Tensor
    """The base class, or -1 for an unlabelled image, [B]."""
    index: Tensor  # type: ignore[assignment]
    """Each image's place in its set, [B]. In evaluation, -1 marks padding."""


@dataclass
class Batching:
    """How one stage draws its batches.

    Attributes:
        batch_size: Over all ranks. It shrinks when there are fewer images.
        labeled_only: Leave the unlabelled images out.
        max_labeled_share: If set, an epoch draws only so many of the labelled images that they
            make up at most this share of it.
        labeled_share: If set, images are drawn with replacement, so that on average this share of
            a batch is labelled.
        min_steps: An epoch passes over the images again until it has this many steps.
    """

    views: Views
    batch_size: int = 256
    seed: int = 0
    labeled_only: bool = False
    max_labeled_share: float | None = None
    min_steps: int = 1
    labeled_share: float | None = None


def as_batch(batch: Any, needs_labels: bool) -> Batch:
    """Turn what a user's own loader gives into a `Batch`. An index that it lacks is None.

    That is `(views, labels)` or `(views, labels, index)`. `views` is a list of V tensors [B, ...],
    or one tensor [B, V, ...]. `(view, view, labels)` does as well, and so does a single view.

    Args:
        needs_labels: If False, the images may come alone.
    """
    if isinstance(batch, Batch):
        return batch
    parts = list(batch) if isinstance(batch, list | tuple) else [batch]
    numbers = [part for part in parts if isinstance(part, Tensor) and part.dim() == 1]
    images = [part for part in parts if not (isinstance(part, Tensor) and part.dim() == 1)]
    if len(images) == 1 and isinstance(images[0], list | tuple):
        images = list(images[0])
    elif len(images) == 1 and isinstance(images[0], Tensor):
        images = list(images[0].unbind(dim=1)) if images[0].dim() in (3, 5) else images
    require(
        images
        and all(isinstance(view, Tensor) and view.dim() in (2, 4) for view in images)
        and (numbers or not needs_labels)
        and len(numbers) <= 2
        and len({len(part) for part in images + numbers}) == 1,
        "A batch must be (views, labels) or (views, labels, index). The views are a list of "
        "tensors [B, channels, height, width] or [B, features]. A label of -1 means unlabelled.",
    )
    views = _scaled(torch.stack(images))
    labels = numbers[0].long() if numbers else torch.full(views.shape[1:2], -1, device=views.device)
    return Batch(views, labels, numbers[1].long() if len(numbers) == 2 else None)  # type: ignore[arg-type]


class TrainBatches:
    """Shuffled, augmented batches of one size.

    The seed and `epoch()` alone decide them, and each rank takes its slice of one global batch.
    """

    def __init__(
        self, inputs: Tensor, labels: np.ndarray, batching: Batching, epoch: Callable[[], int]
    ) -> None:
        self.inputs = inputs
        self.labels = labels
        self.batching = batching
        self.epoch = epoch
        self.labeled = np.flatnonzero(labels >= 0)
        self.unlabeled = np.flatnonzero((labels < 0) & (not batching.labeled_only))
        self.labeled_per_pass = len(self.labeled)
        share = batching.max_labeled_share
        if share is not None:
            require(0 < share < 1, f"max_labeled_share must lie between 0 and 1, not {share}.")
            most = math.ceil(len(self.unlabeled) * share / (1 - share))
            self.labeled_per_pass = min(self.labeled_per_pass, most)
        count = self.labeled_per_pass + len(self.unlabeled)
        self.unlabeled_share = len(self.unlabeled) / max(1, count)
        share = batching.labeled_share
        self.is_weighted = share is not None and 0 < self.unlabeled_share < 1
        if share is not None and self.is_weighted:
            require(0 < share < 1, f"labeled_share must lie between 0 and 1, not {share}.")
            self.unlabeled_share = 1 - share
        ranks = world_size()
        self.batch_size = min(batching.batch_size, count) // ranks * ranks
        require(
            self.batch_size >= ranks,
            f"There are {count} images to train on, too few for {ranks} devices.",
        )
        self.steps_per_pass = count // self.batch_size

    def __len__(self) -> int:
        return max(self.steps_per_pass, self.batching.min_steps)

    def __iter__(self) -> Iterator[Batch]:
        views = self.batching.views
        share = self.batch_size // world_size()
        own = slice(rank() * share, (rank() + 1) * share)
        random = np.random.default_rng([self.batching.seed, self.epoch()])
        for step in range(len(self)):
            place = step % self.steps_per_pass
            if place == 0:
                order = self._draw_pass(random)
            index = order[place * self.batch_size : (place + 1) * self.batch_size][own]
            noise = random.random((views.num_views, self.batch_size, views.noise_width), np.float32)
            made = views(self.inputs, index, noise[:, own])
            yield Batch(made, on_device(self.labels[index], made), on_device(index, made))

    def _draw_pass(self, random: np.random.Generator) -> np.ndarray:
        """Return the images of one pass over the data, in their order."""
        if self.is_weighted:
            count = self.steps_per_pass * self.batch_size
            is_unlabeled = random.random(count) < self.unlabeled_share
            unlabeled = random.choice(self.unlabeled, count)
            return np.where(is_unlabeled, unlabeled, random.choice(self.labeled, count))
        labeled = random.permutation(self.labeled)[: self.labeled_per_pass]
        return random.permutation(np.concatenate([labeled, self.unlabeled]))


class EvalBatches:
    """Each image once over all ranks, unaugmented.

    Padding gives every batch one shape and every rank as many batches. So rounding does not depend
    on an image's company, and no rank waits for a collective that another skips.
    """

    def __init__(self, inputs: Tensor, labels: np.ndarray | None = None) -> None:
        self.inputs = inputs
        self.labels = np.full(len(inputs), -1) if labels is None else labels
        self.batch_size = _evaluation_batch_size(inputs)

    def __len__(self) -> int:
        return math.ceil(len(self.inputs) / (self.batch_size * world_size()))

    def __iter__(self) -> Iterator[Batch]:
        for step in range(len(self)):
            index = (step * world_size() + rank()) * self.batch_size + np.arange(self.batch_size)
            index[index >= len(self.inputs)] = -1
            rows = self.inputs[on_device(index, self.inputs)]
            yield Batch(
                _scaled(rows)[None],
                on_device(self.labels[index], self.inputs),
                on_device(index, self.inputs),
            )


def unaugmented(inputs: Tensor, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """Yield `inputs[rows]` in order, in batches that a network takes. No other rank takes part."""
    size = _evaluation_batch_size(inputs)
    for start in range(0, len(rows), size):
        yield _scaled(inputs[rows[start : start + size]].to(device))


def _evaluation_batch_size(inputs: Tensor) -> int:
    return 256 if inputs[:1].numel() < 4096 else 32


def _scaled(inputs: Tensor) -> Tensor:
    """Pixels from 0 to 1. Features stay as they are."""
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs
