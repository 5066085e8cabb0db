"""One run from end to end, on each of its ranks: the stages in turn, then the results."""

import contextlib
import logging
from typing import Any

from lightning.pytorch import Callback
from torch import Tensor

from byop_lightning.config.build import build
from byop_lightning.data.batches import TrainBatches
from byop_lightning.functional.gathering import from_first_rank, rank
from byop_lightning.outputs.export import check_links_work, retire_export
from byop_lightning.outputs.history import HistoryFile, RunLog
from byop_lightning.runs.folder import RunFolder
from byop_lightning.runs.job import Job
from byop_lightning.runs.plan import Plan
from byop_lightning.runs.results import write_environment, write_results
from byop_lightning.runs.stages import StageCache, make_trainer
from byop_lightning.training.checkpoints import Checkpointer
from byop_lightning.training.module import DiscoveryModule, PretrainingModule
from byop_lightning.training.monitor import Monitor, Row
from byop_lightning.training.runtime import StageProgress
from byop_lightning.training.survey import survey
from byop_lightning.utils.logs import quiet_lightning

log = logging.getLogger(__name__)
Weights = dict[str, Tensor]


def run(job: Job) -> None:
    quiet_lightning()
    folder, group = job.folder, job.group
    if job.config["export"] == "links":
        from_first_rank(lambda: check_links_work(folder.path))
    plan = Plan(job.config, job.images, None if job.replaces_run else folder.checkpoint)
    from_first_rank(lambda: _begin(job, plan))
    with contextlib.ExitStack() as stack:
        loggers: list[RunLog] = []
        if rank() == 0:
            loggers = [HistoryFile()]
            loggers += filter(None, [build(plan.config["logger"])])
            for logger in loggers:
                stack.enter_context(logger.open(plan.config, folder.path, group))

        def on_row(rows: list[Row]) -> None:
            for logger in loggers:
                logger.log(rows)

        training = Training(plan, folder, Monitor(on_row))
        module = training.run()
        if rank() == 0:
            write_results(plan, folder, module, training.monitor.rows, loggers)


def _begin(job: Job, plan: Plan) -> None:
    """The input has proved good, so an old run in the folder may go."""
    folder, data = job.folder, plan.data
    folder.check_spares_images([*data.labeled.images, *data.unlabeled.images])
    if job.replaces_run:
        folder.clear_results()
        retire_export(folder.path)
        folder.write_config(job.config)
    write_environment(plan, folder)
    log.info("Run folder: %s", folder.path)
    for key in job.ignored:
        log.warning("%s has no effect on this run.", key)


class Training:
    """Takes a plan through the stages that it has not yet finished."""

    def __init__(self, plan: Plan, folder: RunFolder, monitor: Monitor) -> None:
        self.plan, self.folder, self.monitor = plan, folder, monitor
        self.resumed_stage = plan.record["stage"] if plan.record else None
        self.tells_duration = (
            plan.device.type == "cpu" and plan.config["choices"]["recipe"] == "paper"
        )

    def run(self) -> DiscoveryModule:
        plan, schedule = self.plan, self.plan.schedule
        if plan.record:
            log.info("Resuming %s after epoch %d.", self.resumed_stage, plan.record["epochs_done"])
            schedule = schedule[schedule.index(plan.record["stage"]) :]
        weights = plan.weights
        for stage in schedule[:-1]:
            weights = self._pretrain(stage, weights)
        if plan.record and self.resumed_stage == plan.last_stage:
            plan.settle(plan.record["findings"])
        elif plan.facts["num_novel"] is None or plan.config["open_pool"]:
            plan.settle(from_first_rank(lambda: self._survey(weights)))
        prior = plan.prior()
        module = self._fit(plan.last_stage, weights, [prior] if prior else [])
        assert isinstance(module, DiscoveryModule)
        if module.outcome is None:
            module.trainer.validate(module, datamodule=plan.data, verbose=False)
        return module

    def _pretrain(self, stage: str, weights: Weights | None) -> Weights:
        # A resumed run may have changed machines, so its weights are not those that the key names.
        cache = StageCache(self.plan, stage) if rank() == 0 and not self.resumed_stage else None
        with cache.held() if cache else contextlib.nullcontext():
            if cached := from_first_rank(lambda: cache and cache.load()):
                log.info("Found the weights of %s in the cache.", stage)
                for row in cached[1]:
                    self.monitor.add(row)
                return cached[0]
            trained = from_first_rank(self._fit(stage, weights, []).objective.handover)
            if cache:
                cache.store(trained, [row for row in self.monitor.rows if row["stage"] == stage])
        return trained

    def _survey(self, weights: Weights | None) -> dict[str, Any]:
        plan = self.plan
        return survey(
            plan.backbone(weights).to(plan.device),
            plan.data,
            plan.facts["num_novel"],
            plan.config["open_pool"],
            plan.seed(plan.last_stage, "survey"),
        )

    def _fit(
        self, stage: str, weights: Weights | None, callbacks: list[Callback]
    ) -> PretrainingModule:
        plan = self.plan
        module = plan.module(stage)
        if weights:
            module.objective.inherit(weights)
        module.share_batch_norm(plan.device)
        plan.data.batching, self.monitor.stage = plan.batching(stage), stage
        record: dict[str, Any] = {
            "config": plan.config,
            "stage": stage,
            "data": plan.identity,
            "facts": plan.facts,
            "findings": plan.findings,
        }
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
        plan, data = self.plan, self.plan.data
        return sum(
            plan.config["stages"][later]["epochs"]
            * len(TrainBatches(data.inputs, data.labels, plan.batching(later), lambda: 0))
            for later in plan.schedule[plan.schedule.index(stage) + 1 :]
        )
