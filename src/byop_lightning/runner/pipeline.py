"""A run that trains, from end to end, on each of its ranks: plan, embed, train, write."""

import contextlib
import logging

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor

from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.config.instantiating import targets
from byop_lightning.config.settings import is_adaptive, is_frozen
from byop_lightning.io.checkpoints import read_checkpoint
from byop_lightning.project.folder import RunFolder
from byop_lightning.runner.causes import failed_pretraining
from byop_lightning.runner.finishing import begin_folder, check_folder
from byop_lightning.runner.job import Job
from byop_lightning.runner.logs import RunLogs, open_logs
from byop_lightning.runner.plan import Plan, tell_of_slow_recipe
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.runner.results import write_results
from byop_lightning.runner.stage_cache import StageCache
from byop_lightning.runner.trainers import flags_of, log_interval, make_evaluator, make_trainer
from byop_lightning.training.callbacks import Monitor, StageProgress
from byop_lightning.training.checkpoints import Checkpointer
from byop_lightning.training.features import FeatureClusters, cluster_features
from byop_lightning.training.module import DiscoveryModule
from byop_lightning.training.pretraining import PretrainingModule
from byop_lightning.training.priors import GraphPriorCallback
from byop_lightning.utils.hardware import describe, hiding_gpus
from byop_lightning.utils.history import Row
from byop_lightning.utils.logs import hush_lightning
from byop_lightning.utils.ranks import from_first_rank, rank

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]


def run_training(job: Job) -> None:
    hush_lightning()
    plan = plan_run(job.config, job.images, None if job.replaces_run else job.folder.checkpoint)
    catalog = plan.data.listing
    from_first_rank(lambda: check_folder(job, [*catalog.labeled.images, *catalog.unlabeled.images]))
    tell_of_slow_recipe(plan)
    embed_data(plan)
    from_first_rank(lambda: begin_folder(job, describe(plan.device), plan.precision))

    with open_logs(job.config, job.folder.path, job.group) as logs:
        monitor = Monitor(logs.history.update) if rank() == 0 else Monitor()
        module = Training(plan, job.folder, monitor, logs).run()
        if rank() == 0:
            write_results(job, plan, module, monitor.rows, logs)


class Training:
    """Takes a plan through the stages that it has not yet finished."""

    def __init__(
        self, plan: Plan, folder: RunFolder, monitor: Monitor, logs: RunLogs | None = None
    ) -> None:
        self.plan = plan
        self.folder = folder
        self.monitor = monitor
        self.logs = logs or RunLogs(folder.path, loggers=[])
        self.resumed_stage = plan.record["stage"] if plan.record else None

    def run(self) -> DiscoveryModule:
        with hiding_gpus(self.plan.device):
            return self._run()

    def _run(self) -> DiscoveryModule:
        plan = self.plan
        schedule = self.plan.schedule
        if plan.record:
            log.info("Resuming %s after epoch %d.", self.resumed_stage, plan.record["epochs_done"])
            schedule = schedule[schedule.index(plan.record["stage"]) :]
        weights = plan.weights
        for stage in schedule[:-1]:
            weights = self._pretrain(stage, weights)
            warning = failed_pretraining([x for x in self.monitor.rows if x["stage"] == stage])
            if warning:
                log.warning("%s", warning)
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
        if module.outcome is None or not module.outcome.is_whole:
            make_evaluator(plan).validate(module, datamodule=plan.data, verbose=False)
        return module

    def _pretrain(self, stage: str, weights: Weights | None) -> Weights:
        # A resumed run may have changed machines, so its weights are not those that the key names.
        # Nor does the key name weights that the user gave.
        may_cache = rank() == 0 and not self.resumed_stage and not self.plan.weights
        # A user's callbacks must run, and not only for the first job.
        callbacks = targets(self.plan.config["stages"][stage].get("callbacks"))
        may_cache = may_cache and all(name.startswith("byop_lightning.") for name in callbacks)
        cache = StageCache(self.plan, stage) if may_cache else None
        with cache.held() if cache else contextlib.nullcontext():
            cached = from_first_rank(lambda: cache and cache.load())
            if cached:
                log.info("Found the weights of %s in the cache.", stage)
                self.logs.start_stage(self.monitor.rows)
                for row in cached[1]:
                    self.monitor.add(row)
                    if rank() == 0:
                        self.logs.log_row(row)
                return cached[0]
            trained = from_first_rank(self._fit(stage, weights, []).objective.handover)
            if cache:
                cache.store(trained, [row for row in self.monitor.rows if row["stage"] == stage])
        return trained

    def _needs_clustering(self, prior: Callback | None) -> bool:
        plan = self.plan
        if plan.config["standalone"]:
            return plan.facts["num_novel"] is None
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
        backbone = plan.backbone(weights).to(plan.device)
        found = cluster_features(backbone, plan.data, model, is_adaptive(config))
        if not config["standalone"]:
            return found
        count = {key: found.findings[key] for key in ("count", "num_novel")}
        return FeatureClusters(findings=count, clusters=None)

    def _fit(
        self, stage: str, weights: Weights | None, callbacks: list[Callback]
    ) -> PretrainingModule:
        plan = self.plan
        module = plan.module(stage)
        if weights:
            module.objective.inherit(weights)
        module.share_batch_norm(plan.device)
        plan.data.batching = plan.batching(stage)
        earlier_rows = self._earlier_rows(stage)
        self.logs.start_stage(earlier_rows)

        flags = flags_of(plan.config, stage)
        checkpointer = Checkpointer(
            self.folder.checkpoint, plan.record_of(stage), plan.config["checkpoint_seconds"]
        )
        saves_between = flags.get("enable_checkpointing", True)
        callbacks = [*callbacks, self.monitor]
        if not flags.get("enable_progress_bar"):
            callbacks.append(StageProgress(stage))
        if saves_between:
            callbacks.append(checkpointer)
        trainer = make_trainer(
            plan,
            stage,
            callbacks,
            logger=self.logs.loggers or False,
            default_root_dir=self.folder.path,
            log_every_n_steps=log_interval(plan.config, stage, plan.num_batches(stage)),
        )
        for callback in trainer.checkpoint_callbacks:
            # Lightning's own choice depends on the logger, and moves when the run is resumed.
            if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
                callback.dirpath = str(self.folder.path / "lightning_logs" / stage)
        checkpoint = self.folder.checkpoint if stage == self.resumed_stage else None
        trainer.fit(module, datamodule=plan.data, ckpt_path=checkpoint, weights_only=True)
        if stage == plan.last_stage and not checkpointer.is_up_to_date(trainer):
            checkpointer.save_after_fit(trainer)
        return module

    def _earlier_rows(self, stage: str) -> list[Row]:
        """Return the history of the stages before `stage`, which a resume has yet to restore."""
        rows = self.monitor.rows
        if stage == self.resumed_stage:
            path = self.folder.checkpoint
            rows = from_first_rank(lambda: read_checkpoint(path)["callbacks"]["Monitor"]["rows"])
        return [row for row in rows if row["stage"] != stage]
