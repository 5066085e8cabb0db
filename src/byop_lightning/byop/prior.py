"""BYOP's estimate of the class prior, from the model's own predictions.

Each unlabelled image's most likely novel class enters a queue. With the queue's histogram h, each
optimiser step moves the prior p, which starts uniform:

    p = mu * p + (1 - mu) * h

Axes: B images in a batch, N unlabelled images in a step, Cn novel classes, Cb known classes.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from byop_lightning.byop.batches import Fifo, gather_ragged
from byop_lightning.byop.labeler import PseudoLabeler
from byop_lightning.utils.errors import InputError, require

QUEUE_SIZE = 6000
"""The paper's. In an endless loader, so many rows count as an epoch unless a queue has a size."""


class PriorEstimate(nn.Module):
    """A moving average of the class histogram in a queue of predictions.

    Without a `queue_size`, rows are only counted until `close_first_epoch` sizes the queue.

    Examples:
        >>> estimate = PriorEstimate(num_classes=2, queue_size=4)
        >>> predictions = torch.tensor([[0], [0], [0], [1]])
        >>> estimate.update(predictions, torch.ones(4, dtype=torch.bool), mu=0.5, may_move=True)
        >>> estimate.prior
        tensor([0.6250, 0.3750])
    """

    prior: Tensor

    def __init__(self, num_classes: int, queue_size: int | None) -> None:
        super().__init__()
        self.is_sized = queue_size is not None
        self.register_buffer("prior", torch.full((num_classes,), 1 / num_classes))
        self.queue = Fifo(torch.zeros(queue_size or 1, 1, dtype=torch.long))

    def update(self, predictions: Tensor, rows: Tensor, mu: float, may_move: bool) -> None:
        """Push `predictions` [B, 1] where `rows` [B] is True, and move the average if it is due."""
        self.queue.push(predictions, rows)
        if may_move and self.is_sized:
            classes = self.queue.contents[:, 0]
            ones = torch.ones_like(classes, dtype=self.prior.dtype)
            histogram = torch.zeros_like(self.prior).scatter_add_(0, classes, ones) / len(classes)
            self.prior.lerp_(histogram, self.queue.is_full * (1.0 - mu))

    def close_first_epoch(self) -> None:
        """Give a queue without a size one slot for each row that has been counted."""
        count = 0 if self.is_sized else int(self.queue.pushed)
        if count:
            self.queue = Fifo(self.queue.slots.new_zeros(count, 1))
            self.is_sized = True


class _PriorFromLogits(Callback):
    """The base of the callbacks that estimate a prior from the logits of `training_step`."""

    warmup_epochs = 0
    _rows_per_endless_epoch = QUEUE_SIZE
    _step_before = -1
    _is_warmed_up = False

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._labeler = find_labeler(pl_module)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._step_before = trainer.global_step

    def _has_stepped(self, trainer: Trainer) -> bool:
        """Whether the optimiser has stepped in this batch, and not just accumulated gradients."""
        return trainer.global_step != self._step_before

    def _count_epochs(self, trainer: Trainer, batch_idx: int, batch_size: int) -> int:
        """Return how many epochs are over, and note whether the warm-up is."""
        epochs = trainer.current_epoch
        if may_be_endless(trainer):
            epochs = (batch_idx + 1) * batch_size // self._rows_per_endless_epoch
        self._is_warmed_up = epochs >= self.warmup_epochs
        return epochs

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        has_trained = self._step_before >= 0
        for reason in self._idle_settings() if has_trained else []:
            warnings.warn(f"{type(self).__name__}: {reason}", stacklevel=1)

    def _idle_settings(self) -> list[str]:
        """Say which settings have kept the prior from moving, or have had no effect."""
        if self._is_warmed_up:
            return []
        return [
            "The prior never moved, because no step gave logits after "
            f"warmup_epochs={self.warmup_epochs}. Lower that, or train for longer."
        ]

    @staticmethod
    def _has_logits(outputs: Any) -> bool:
        """Whether a step gave its logits. One that returned None has skipped its batch."""
        require(
            not outputs or (isinstance(outputs, Mapping) and "novel_logits" in outputs),
            "The prior is estimated from novel_logits, which this step did not give. Return them "
            "in the Method's Loss, or in the dict of your own training_step.",
        )
        return bool(outputs)


class PriorBootstrapCallback(_PriorFromLogits):
    """Estimates the class prior from the model's own predictions, as BYOP does.

    Every batch enters the queue. The prior moves once in each optimiser step, also when gradients
    are accumulated, and is handed to the module's pseudo-labeler.

    `training_step` must return a dict with:

    - `novel_logits`: [..., B, Cn]. Leading axes, such as views and heads, are averaged.
    - `unlabeled`: a mask, [B]. Without it, every row is unlabelled.
    - `base_logits`: [..., B, Cb], optional. With it, the base prior is estimated too.
    - `looks_known`: a mask, [B], optional. It marks the unlabelled rows that are taken for known
      classes. The base prior then counts those in place of the labelled rows, and the novel one
      leaves them out.

    The queues see the batches of all ranks. Checkpoints hold the queues and the averages. In an
    endless loader, `queue_size` rows count as an epoch.

    Args:
        mu: The weight of the old estimate in each update.
        queue_size: How many predictions are counted. None means as many as the first epoch has.
        warmup_epochs: The prior stays uniform until these have passed and the queue is full.
        base_queue_size: The queue size for the base prior, if it differs from `queue_size`.

    Examples:
        >>> callback = PriorBootstrapCallback(mu=0.9, queue_size=1000)
        >>> trainer = Trainer(callbacks=[callback], logger=False)
    """

    def __init__(
        self,
        mu: float = 0.99,
        queue_size: int | None = QUEUE_SIZE,
        warmup_epochs: int = 5,
        base_queue_size: int | None = None,
    ) -> None:
        require(0 <= mu <= 1, f"mu must lie between 0 and 1, not {mu}.")
        self.queue_sizes = {"novel": queue_size, "base": base_queue_size or queue_size}
        for size in (queue_size, base_queue_size):
            require(size is None or size >= 1, f"A queue needs at least 1 slot, not {size}.")
        self.mu = mu
        self.warmup_epochs = warmup_epochs
        self._rows_per_endless_epoch = queue_size or QUEUE_SIZE
        self._expects_base_logits = base_queue_size is not None
        self._estimates = nn.ModuleDict()

    @property
    def prior(self) -> Tensor | None:
        """The estimated share of each novel class, [Cn]. None before the first step."""
        return self._estimates["novel"].get_buffer("prior") if "novel" in self._estimates else None

    @property
    def base_prior(self) -> Tensor | None:
        """The estimated share of each base class, [Cb]. None without `base_logits`."""
        return self._estimates["base"].get_buffer("prior") if "base" in self._estimates else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._estimates.to(pl_module.device)

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._has_logits(outputs):
            self._update(trainer, outputs, batch_idx)
        # A checkpoint may be written before `on_train_epoch_end` runs, so close the epoch here.
        if trainer.is_last_batch:
            self._close_first_epoch()

    def _update(self, trainer: Trainer, outputs: Mapping[str, Any], batch_idx: int) -> None:
        given = {name: outputs.get(f"{name}_logits") for name in self.queue_sizes}
        logits = {name: each for name, each in given.items() if each is not None and each.size(-1)}
        predictions = torch.stack(
            [mean_per_row(each).argmax(-1) for each in logits.values()], dim=-1
        )
        is_novel, is_base = _rows_of(outputs, like=predictions[:, 0])
        if self._labeler.gathers:
            marked = torch.cat([predictions, is_base[:, None]], dim=-1)
            marked, is_novel, _ = gather_ragged(marked, is_novel)
            predictions = marked[:, :-1]
            is_base = marked[:, -1].bool()

        if self._count_epochs(trainer, batch_idx, len(predictions)) > trainer.current_epoch:
            self._close_first_epoch()
        may_move = self._is_warmed_up and self._has_stepped(trainer)
        for name, column in zip(logits, predictions.split(1, dim=-1), strict=True):
            if name not in self._estimates:
                estimate = PriorEstimate(logits[name].shape[-1], self.queue_sizes[name])
                self._estimates[name] = estimate.to(predictions.device)
            rows = is_novel if name == "novel" else is_base
            self._estimate(name).update(column, rows, self.mu, may_move)
        self._labeler.prior.copy_(self._estimate("novel").prior)
        if self._labeler.base_prior is not None and self.base_prior is not None:
            self._labeler.base_prior.copy_(self.base_prior)

    def _close_first_epoch(self) -> None:
        for name in self._estimates:
            self._estimate(name).close_first_epoch()

    def _idle_settings(self) -> list[str]:
        reasons = super()._idle_settings()
        if self._is_warmed_up:
            novel = self._estimate("novel")
            if not (novel.is_sized and novel.queue.is_full):
                reasons.append(
                    "The prior never moved, because its queue never filled. Lower "
                    f"queue_size={self.queue_sizes['novel']}, or train for longer."
                )
        if self._expects_base_logits and "base" not in self._estimates:
            reasons.append("base_queue_size had no effect, because no step gave base_logits.")
        return reasons

    def _estimate(self, name: str) -> PriorEstimate:
        return self._estimates[name]  # type: ignore[return-value]

    def state_dict(self) -> dict[str, Any]:
        return {
            name: {"is_sized": each.is_sized, "tensors": dict(each.state_dict())}
            for name, each in self._estimates.items()
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, state in state_dict.items():
            tensors = state["tensors"]
            size = len(tensors["queue.slots"]) - 1 if state["is_sized"] else None
            self._estimates[name] = PriorEstimate(len(tensors["prior"]), size)
            self._estimates[name].load_state_dict(tensors)


class PriorEstimator(_PriorFromLogits):
    """Estimates the prior by a rule of your own, which a subclass writes as `update`.

    The callback reads what `PriorBootstrapCallback` reads, on any number of ranks. The prior lies
    in the labeler, and so in every checkpoint. Keep any other state with `state_dict`.

    Attributes:
        warmup_epochs: The prior stays uniform until these have passed.

    Examples:
        >>> class SoftPrior(PriorEstimator):
        ...     def update(self, prior, logits):
        ...         return 0.99 * prior + 0.01 * (logits / 0.1).softmax(dim=-1).mean(dim=0)
        >>> SoftPrior().update(torch.tensor([0.5, 0.5]), logits=torch.tensor([[1.0, 0.0]]))
        tensor([0.5050, 0.4950])
    """

    def update(self, prior: Tensor, logits: Tensor) -> Tensor:
        """Return the next prior [Cn], after an optimiser step. The shares need not sum to 1.

        Args:
            prior: The current share of each novel class, [Cn].
            logits: The cosine logits of the step's unlabelled images, from all ranks, averaged
                over views and heads, [N, Cn]. N is at least 1.
        """
        raise NotImplementedError

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._logits: list[Tensor] = []

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not self._has_logits(outputs):
            return
        logits = mean_per_row(outputs["novel_logits"])
        unlabeled, _ = _rows_of(outputs, like=logits[:, 0])
        if self._labeler.gathers:
            logits, unlabeled, _ = gather_ragged(logits, unlabeled)
        self._count_epochs(trainer, batch_idx, len(logits))
        if not self._is_warmed_up:
            return
        self._logits.append(logits[unlabeled])
        if self._has_stepped(trainer):
            logits = torch.cat(self._logits)
            self._logits = []
            if len(logits):
                self._set_prior(self.update(self._labeler.prior.clone(), logits))

    def _set_prior(self, values: Any) -> None:
        prior = self._labeler.prior
        sizes = None if values is None else torch.as_tensor(values).to(prior)
        if sizes is None or sizes.shape != prior.shape or not _are_sizes(sizes):
            raise InputError(
                f"{type(self).__name__}.update must return {len(prior)} finite shares, none below "
                f"0 and not all 0. It returned {values}."
            )
        prior.copy_(sizes / sizes.sum())


def _are_sizes(values: Tensor) -> bool:
    return bool(values.isfinite().all() & (values >= 0).all() & (values.sum() > 0))


def find_labeler(module: nn.Module) -> PseudoLabeler:
    """Return the one pseudo-labeler among the children of `module`, at any depth."""
    found = [child for child in module.modules() if isinstance(child, PseudoLabeler)]
    require(
        len(found) == 1,
        f"A prior needs exactly one pseudo-labeler in the module, and there are {len(found)}. "
        "Add a SinkhornPseudoLabeler to it, or use prior=uniform.",
    )
    return found[0]


def may_be_endless(trainer: Trainer) -> bool:
    """Whether the loader has no length and has never ended, in a fit that does not count on it."""
    has_no_length = math.isinf(trainer.num_training_batches)
    ends_otherwise = trainer.max_steps != -1 or trainer.max_epochs == -1
    return has_no_length and trainer.current_epoch == 0 and ends_otherwise


def _rows_of(outputs: Mapping[str, Any], like: Tensor) -> tuple[Tensor, Tensor]:
    """Mark the rows of a step that count for the novel prior, and those for the base prior, [B]."""
    unlabeled = unlabeled_rows(outputs, like)
    looks_known = outputs.get("looks_known")
    if looks_known is None:
        return unlabeled, ~unlabeled
    return unlabeled & ~looks_known, looks_known


def unlabeled_rows(outputs: Mapping[str, Any], like: Tensor) -> Tensor:
    """Return a step's mask of unlabelled rows, shaped `like` [B]. Without one, all rows are."""
    unlabeled = outputs.get("unlabeled")
    return torch.ones_like(like, dtype=torch.bool) if unlabeled is None else unlabeled


def mean_per_row(values: Tensor) -> Tensor:
    """Average `values` [..., B, C] over their leading axes, and return [B, C]."""
    return values[None].float().flatten(0, -3).mean(dim=0)
