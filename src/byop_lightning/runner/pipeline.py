"""One run from end to end, on each of its ranks: plan, embed, train, write."""

import contextlib
import logging

from byop_lightning.config.build import build
from byop_lightning.project.outputs.export import check_links_work, retire_export
from byop_lightning.runner.environment import write_environment
from byop_lightning.runner.history import HistoryFile, RunLog
from byop_lightning.runner.job import Job
from byop_lightning.runner.plan import Plan
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.runner.previous import read_previous
from byop_lightning.runner.results import write_results
from byop_lightning.runner.training import Training
from byop_lightning.runner.untrained import skips_training
from byop_lightning.training.monitor import Monitor, Row
from byop_lightning.utils.logs import quiet_lightning
from byop_lightning.utils.ranks import from_first_rank, on_each_rank, rank

log = logging.getLogger(__name__)


def run(job: Job) -> None:
    quiet_lightning()
    folder = job.folder
    group = job.group
    if job.config["export"] == "links":
        from_first_rank(lambda: check_links_work(folder.path))
    plan = plan_run(job.config, job.images, None if job.replaces_run else folder.checkpoint)
    earlier = on_each_rank(lambda: read_previous(plan) if rank() == 0 else None)
    embed_data(plan)
    from_first_rank(lambda: _begin(job, plan))
    with contextlib.ExitStack() as stack:
        loggers: list[RunLog] = []
        if rank() == 0:
            loggers = [HistoryFile()]
            chosen = build(plan.config["logger"])
            if chosen:
                loggers.append(chosen)
            for logger in loggers:
                stack.enter_context(logger.open(plan.config, folder.path, group))

        def on_row(rows: list[Row]) -> None:
            for logger in loggers:
                logger.log(rows)

        training = Training(plan, folder, Monitor(on_row))
        if skips_training(plan):
            module = on_each_rank(lambda: training.run_untrained() if rank() == 0 else None)
        else:
            module = training.run()
        if module and rank() == 0:
            write_results(plan, folder, module, training.monitor.rows, loggers, earlier)


def _begin(job: Job, plan: Plan) -> None:
    """Start the run's folder. The input has proved good, so an old run there may go."""
    folder = job.folder
    data = plan.data
    folder.check_spares_images([*data.labeled.images, *data.unlabeled.images])
    if job.replaces_run:
        folder.clear_results()
        folder.clear_review()
        retire_export(folder.path)
        folder.write_config(job.config)
    write_environment(plan, folder)
    log.info("Run folder: %s", folder.path)
    for key in job.ignored:
        log.warning("%s has no effect on this run.", key)
