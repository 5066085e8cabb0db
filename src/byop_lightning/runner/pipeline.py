"""A run that trains, from end to end, on each of its ranks: plan, embed, train, write."""

from byop_lightning.runner.duration import tell_of_slow_recipe
from byop_lightning.runner.finishing import begin_folder, check_folder
from byop_lightning.runner.job import Job
from byop_lightning.runner.logs import open_logs
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.runner.results import write_results
from byop_lightning.runner.training import Training
from byop_lightning.training.monitor import Monitor
from byop_lightning.utils.hardware import describe
from byop_lightning.utils.logs import hush_lightning
from byop_lightning.utils.ranks import from_first_rank, rank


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
