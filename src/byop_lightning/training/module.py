"""The LightningModule of discovery.

Axes: B images, H heads, Cb base classes, Cn novel classes.
"""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from byop_lightning.embedding.backbone import check_fit
from byop_lightning.io.checkpoints import MODULE, read_module_checkpoint
from byop_lightning.metrics import sorted_shares, total_variation
from byop_lightning.training.data.batches import Batch, as_batch
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.epochs import EpochChoices, describe_pseudo_labels
from byop_lightning.training.evaluation import (
    Evaluation,
    LoaderEvaluation,
    Outcome,
    final_logits,
    measure_strength,
)
from byop_lightning.training.methods.base import Method, Prediction
from byop_lightning.training.optimization import Optimization
from byop_lightning.training.pretraining import PretrainingModule
from byop_lightning.training.priors import shares
from byop_lightning.utils.blueprints import blueprint_of, rebuild
from byop_lightning.utils.errors import require
from byop_lightning.utils.history import numbered
from byop_lightning.utils.ranks import from_first_rank, world_size


class DiscoveryModule(PretrainingModule):
    """Trains a discovery method, and scores it in validation and in testing.

    It takes one of our data modules, or your own loaders. A training batch of yours is
    `(views, labels)`, with a list of two views. There, a label of -1 or from `num_base` on means
    unlabelled. In evaluation a batch is `(images, classes)`, with the novel classes after the base
    ones.

    Args:
        open_pool: Whether an unlabelled image may be assigned to a known class.
        compile: Whether to pass the network and the loss through `torch.compile`.
        logit_adjustment: How the `_adjusted` scores are made. `"exact"` is the paper's equation,
            with the estimated priors. `"fitted"` takes the prior that training applied, at the
            strength that suits the labelled images.

    Attributes:
        outcome: The assignments, prior and scores of the latest evaluation on our data module.
        base_prior: Each base class's share, [Cb], for logit adjustment.

    Examples:
        >>> from byop_lightning import UNO, Optimization, SmallConvNet
        >>> method = UNO(SmallConvNet(mean=[0.5], std=[0.25], side=8), num_base=5, num_novel=5)
        >>> module = DiscoveryModule(method, Optimization(lr=0.2))
    """

    stage = "discovery"
    _scored_field = "pseudo_labels"
    objective: Method
    head_losses: Tensor
    base_prior: Tensor

    def __init__(
        self,
        method: Method,
        optimization: Optimization | None = None,
        open_pool: bool = False,
        compile: bool = False,
        logit_adjustment: str = "fitted",
    ) -> None:
        super().__init__(method, optimization, compile)
        require(
            method.is_task_agnostic or not open_pool,
            f"{type(method).__name__} cannot tell known classes from novel ones, so it cannot "
            "use open_pool=true. Choose another experiment.",
        )
        require(
            logit_adjustment in ("fitted", "exact"),
            f"logit_adjustment must be fitted or exact, not {logit_adjustment}.",
        )
        self.open_pool = open_pool
        self.logit_adjustment = logit_adjustment
        self.outcome: Outcome | None = None
        self._numbering = list(range(method.num_base + method.num_novel))
        self._evaluation: Evaluation | LoaderEvaluation | None = None
        if method.labeler is not None:
            method.labeler.gathers = False
        self.register_buffer("head_losses", torch.zeros(method.num_heads))
        self.register_buffer("base_prior", torch.ones(method.num_base) / method.num_base)

    @property
    def best_head(self) -> int:
        """The head with the lowest training loss in the latest epoch."""
        return int(self.head_losses.argmin())

    def forward(self, inputs: Tensor) -> Prediction:
        """Predict for images in [0, 1], or for cached features, always in float32."""
        with torch.autocast(self.device.type, enabled=False):
            return self.objective.predict(self.objective(inputs[None]))

    def predict_with_features(self, inputs: Tensor) -> tuple[Prediction, Tensor]:
        """Return `forward`'s prediction, and the backbone's features behind it, [B, D]."""
        backbone = self.objective.backbone
        seen: list[Tensor] = []
        with backbone.register_forward_hook(lambda _, __, features: seen.append(features)):
            prediction = self(inputs)
        return prediction, seen[0] if seen else backbone(inputs)

    # Training

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.head_losses.zero_()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self.outcome = None
        if self.objective.labeler is not None:
            done = self._length.position(self.trainer) / max(1, self._length.total)
            self.objective.labeler.progress.fill_(done)

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        step = super().training_step(batch, batch_idx)
        self.head_losses += step.get("per_head", step["total"])
        # A bar reads the loss in every step, which makes the host wait for a GPU.
        has_bar = self.trainer.progress_bar_callback is not None
        self.log("loss", step["total"], prog_bar=has_bar, batch_size=1)
        return step

    def _visible(self, labels: Tensor) -> Tensor:
        return torch.where(labels < self.objective.num_base, labels, -1)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self._update_base_prior()

    def describe_epoch(self) -> dict[str, float]:
        numbers = super().describe_epoch() | self.sums.describe_clusters()
        true_sizes = self._data.novel_sizes if self._data else np.zeros(0)
        numbers |= numbered("prior/true", sorted_shares(true_sizes, 0))
        labeler = self.objective.labeler
        if labeler is not None:
            prior = labeler.prior.cpu().double().numpy()
            num_rows = round(self.sums.num_unlabeled / self.sums.num_batches)
            marginal = labeler.marginal(num_rows, len(prior))
            numbers |= numbered("prior/estimated", sorted_shares(prior, 0))
            numbers["prior/used_ratio"] = float(marginal.max() / marginal.min().clamp_min(1e-9))
            if len(true_sizes):
                numbers["prior/tv"] = total_variation(prior, true_sizes)
        return numbers

    def _describe_choices(
        self, choices: EpochChoices, data: DiscoveryDataModule
    ) -> dict[str, float]:
        truth = np.r_[data.labeled.classes, data.truth]
        confusions = choices.confusions(np.where(data.labels < 0, truth - data.num_base, -1))
        return describe_pseudo_labels(confusions) if confusions else {}

    def _update_base_prior(self) -> None:
        """Take the labels' shares or, for the paper's equation, what a callback has estimated."""
        is_exact = self.logit_adjustment == "exact"
        if is_exact and self.trainer.state.fn != "fit":
            return  # Training has left it in the buffer.
        callbacks = getattr(self.trainer, "callbacks", []) if is_exact else []
        estimates = [getattr(callback, "base_prior", None) for callback in callbacks]
        estimate = next((each for each in estimates if each is not None), None)
        if estimate is not None:
            self.base_prior.copy_(estimate)
        elif self._data:
            self.use_label_shares(self._data)

    def use_label_shares(self, data: DiscoveryDataModule) -> None:
        """Set `base_prior` to each class's share of the labels."""
        labels = data.labels[data.labels >= 0]
        self.base_prior.copy_(shares(np.bincount(labels, minlength=data.num_base)))

    # Evaluation

    def on_validation_start(self) -> None:
        self._evaluation = None
        if world_size() > 1:
            # Under a user's Trainer each rank may have its own batch-norm statistics.
            for buffer in self.buffers():
                dist.broadcast(buffer, src=0)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if self._evaluation is None:
            self._evaluation = self._start_evaluation(batch)
        batch = as_batch(batch, needs_labels=False)
        prediction, features = self.predict_with_features(batch.views[0])
        if isinstance(self._evaluation, LoaderEvaluation):
            self._evaluation.add(prediction, batch.labels)
        elif dataloader_idx:
            self._evaluation.add_test(prediction, batch)
        else:
            self._evaluation.add_unlabeled(prediction, features, batch)

    def _start_evaluation(self, batch: Any) -> Evaluation | LoaderEvaluation:
        data = self._data
        if data is None or not isinstance(batch, Batch):
            return LoaderEvaluation(self.objective)
        self._update_base_prior()
        return self.evaluation_of(data)

    def evaluation_of(self, data: DiscoveryDataModule) -> Evaluation:
        """Begin to score the module on `data`. This needs no Trainer."""
        is_exact = self.logit_adjustment == "exact"
        strength = 1.0
        if data.test is not None and self.objective.labeler is not None and not is_exact:
            strength = from_first_rank(lambda: measure_strength(self, data, self.base_prior))
        return Evaluation(
            method=self.objective,
            data=data,
            best_head=self.best_head,
            base_prior=self.base_prior,
            open_pool=self.open_pool,
            strength=strength,
            is_exact=is_exact,
        )

    def on_validation_epoch_end(self) -> None:
        evaluation = self._evaluation
        self._evaluation = None
        if evaluation is None or self.trainer.sanity_checking:
            return
        if isinstance(evaluation, LoaderEvaluation):
            self._log_all(evaluation.scores(self.best_head))
        else:
            self.outcome = evaluation.outcome()
            self._numbering = self.outcome.numbering.tolist()
            self._log_all(self.outcome.scores | self.outcome.head_numbers())
        if self.trainer.state.fn == "fit" and self.sums.num_batches:
            # Callbacks that act after validation get the epoch's loss, and not its last step's.
            self._log_all({"loss": self.sums.loss, "loss/discovery": self.sums.loss}, logger=False)

    def on_test_start(self) -> None:
        self.on_validation_start()

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def predict_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> dict[str, Tensor]:
        """Give each image a class by the best head.

        Returns:
            `labels`, which are a base class or Cb plus a cluster, and their `confidence`. Clusters
            are numbered as in the latest `outcome`. A batch's `index` is passed on.
        """
        views, _, index = as_batch(batch, needs_labels=False)
        prediction = self(views[0])
        logits = final_logits(prediction, self.best_head, self.objective.num_base, self.open_pool)
        confidence, columns = logits.softmax(dim=-1).max(dim=-1)
        result = {"labels": columns.new_tensor(self._numbering)[columns], "confidence": confidence}
        if not isinstance(batch, Batch):
            return result
        return {name: values[index >= 0] for name, values in (result | {"index": index}).items()}

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[MODULE] = {
            "method": blueprint_of(self.objective),
            "optimization": blueprint_of(asdict(self.optimization)),
            "open_pool": self.open_pool,
            "logit_adjustment": self.logit_adjustment,
            "numbering": self._numbering,
            "standardizes_input": not self.objective.backbone.takes_raw_input,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        stored = checkpoint.get(MODULE, {})
        self._numbering = stored.get("numbering") or self._numbering
        if not stored.get("standardizes_input"):
            self.objective.backbone.takes_raw_input = True  # Earlier releases gave all raw input.

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """Build the module from a checkpoint alone. No code in the file is ever run.

        A class of your own must have been imported already.

        Args:
            map_location: The device for the module. By default that is the CPU.
            strict: With False, weights that are missing or have no place are passed over.
            weights_only: It is accepted as Lightning's, but the file is always read as data only.
            **arguments: They replace the stored arguments of `__init__`, such as `method`.
        """
        checkpoint = read_module_checkpoint(checkpoint_path)
        stored = checkpoint.get(MODULE, {})
        if "method" not in arguments:
            require(stored, f"{checkpoint_path} does not describe a method. Pass one as method=.")
            with torch.random.fork_rng(devices=[]):
                arguments["method"] = rebuild(stored["method"], **stored.get("facts", {}))
        if stored:
            arguments.setdefault("optimization", Optimization(**stored["optimization"]))
            arguments.setdefault("open_pool", stored["open_pool"])
            arguments.setdefault("logit_adjustment", stored["logit_adjustment"])
        module = cls(**arguments)
        module.on_load_checkpoint(checkpoint)
        if strict is not False:
            check_fit(module.state_dict(), checkpoint["state_dict"])
        module.load_state_dict(checkpoint["state_dict"], strict=strict is not False)
        return module.to(map_location) if isinstance(map_location, str | torch.device) else module
