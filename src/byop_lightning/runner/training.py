"""Taking a plan through its stages."""

import contextlib
import logging

from lightning.pytorch import Callback
from torch import Tensor

from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.config.settings import is_adaptive, is_frozen
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.plan import Plan
from byop_lightning.runner.stages import StageCache, make_trainer
from byop_lightning.training.checkpoints import Checkpointer
from byop_lightning.training.clustering import FeatureClusters, cluster_features
from byop_lightning.training.data.batches import TrainBatches
from byop_lightning.training.feature_priors import GraphPriorCallback
from byop_lightning.training.module import DiscoveryModule, PretrainingModule
from byop_lightning.training.monitor import Monitor
from byop_lightning.training.runtime import StageProgress
from byop_lightning.utils.ranks import from_first_rank, rank

log = logging.getLogger(__name__)
Weights = dict[str, Tensor]


class Training:
    """Takes a plan through the stages that it has not yet finished."""

    def __init__(self, plan: Plan, folder: RunFolder, monitor: Monitor) -> None:
        self.plan = plan
        self.folder = folder
        self.monitor = monitor
        self.resumed_stage = plan.record["stage"] if plan.record else None
        self.tells_duration = (
            plan.device.type == "cpu" and plan.config["choices"]["recipe"] == "paper"
        )

    def run(self) -> DiscoveryModule:
        plan = self.plan
        schedule = self.plan.schedule
        if plan.record:
            log.info("Resuming %s after epoch %d.", self.resumed_stage, plan.record["epochs_done"])
            schedule = schedule[schedule.index(plan.record["stage"]) :]
        weights = plan.weights
        for stage in schedule[:-1]:
            weights = self._pretrain(stage, weights)
        prior = plan.prior()
        if plan.record and self.resumed_stage == plan.last_stage:
            plan.settle(plan.record["findings"])
        elif self._needs_clustering(prior):
            findings, clusters = from_first_rank(lambda: self._cluster_features(weights))
            plan.settle(findings)
            if isinstance(prior, GraphPriorCallback):
                prior.first_clusters = clusters
        module = self._fit(plan.last_stage, weights, [prior] if prior else [])
        assert isinstance(module, DiscoveryModule)
        if module.outcome is None:
            module.trainer.validate(module, datamodule=plan.data, verbose=False)
        return module

    def _pretrain(self, stage: str, weights: Weights | None) -> Weights:
        # A resumed run may have changed machines, so its weights are not those that the key names.
        cache = StageCache(self.plan, stage) if rank() == 0 and not self.resumed_stage else None
        with cache.held() if cache else contextlib.nullcontext():
            cached = from_first_rank(lambda: cache and cache.load())
            if cached:
                log.info("Found the weights of %s in the cache.", stage)
                for row in cached[1]:
                    self.monitor.add(row)
                return cached[0]
            trained = from_first_rank(self._fit(stage, weights, []).objective.handover)
            if cache:
                cache.store(trained, [row for row in self.monitor.rows if row["stage"] == stage])
        return trained

    def _needs_clustering(self, prior: Callback | None) -> bool:
        plan = self.plan
        # A user's own images are also checked for junk, copies and wrong labels.
        is_wanted = isinstance(prior, GraphPriorCallback) or plan.data.test is None
        is_needed = plan.facts["num_novel"] is None or plan.open_pool
        return is_needed or (is_wanted and is_frozen(plan.config))

    def _cluster_features(self, weights: Weights | None) -> FeatureClusters:
        plan = self.plan
        config = self.plan.config
        model = ClassDiscovery(
            plan.facts["num_novel"] or "auto",
            open_pool=plan.open_pool,
            granularity=config["granularity"],
            accelerator=plan.device.type,
        )
        return cluster_features(
            plan.backbone(weights).to(plan.device), plan.data, model, is_adaptive(config)
        )

    def _fit(
        self, stage: str, weights: Weights | None, callbacks: list[Callback]
    ) -> PretrainingModule:
        plan = self.plan
        module = plan.module(stage)
        if weights:
            module.objective.inherit(weights)
        module.share_batch_norm(plan.device)
        plan.data.batching = plan.batching(stage)
        self.monitor.stage = stage
        record = plan.record_of(stage)
        callbacks += [
            self.monitor,
            StageProgress(stage, self._later_steps(stage) if self.tells_duration else None),
            Checkpointer(self.folder.checkpoint, record, plan.config["checkpoint_seconds"]),
        ]
        self.tells_duration = False
        checkpoint = self.folder.checkpoint if stage == self.resumed_stage else None
        make_trainer(plan, stage, callbacks).fit(module, datamodule=plan.data, ckpt_path=checkpoint)
        return module

    def _later_steps(self, stage: str) -> int:
        plan = self.plan
        data = self.plan.data
        return sum(
            plan.config["stages"][later]["epochs"]
            * len(TrainBatches(data.inputs, data.labels, plan.batching(later), lambda: 0))
            for later in plan.schedule[plan.schedule.index(stage) + 1 :]
        )
