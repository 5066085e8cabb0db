"""`previous=RUN_DIR`: a run that goes on from the names, numbers and answers of an earlier one."""

import logging
from pathlib import Path

from byop_lightning.project.carrying import carried_over
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.outputs.result import Result
from byop_lightning.project.review import Review
from byop_lightning.runner.inventory import Inventory
from byop_lightning.runner.plan import Plan
from byop_lightning.runner.reviewed import ReviewedRun
from byop_lightning.utils.errors import InputError, require

log = logging.getLogger(__name__)


def read_previous(plan: Plan) -> Review | None:
    """Read the review of the run that `previous` names, with its guesses up to date."""
    path = plan.config["previous"]
    if not path:
        return None
    require(plan.data.listing.test is None, "previous= is for your own images, not for benchmarks.")
    require(
        plan.config["num_novel"] == "auto", "previous= finds the count itself. Leave num_novel out."
    )
    try:
        earlier = ReviewedRun.open(RunFolder(Path(path)))
    except InputError as error:
        raise InputError(f"Cannot use previous={path}. {error}") from error
    earlier.catch_up(may_write=False)
    return earlier.review


def go_on_from(
    earlier: Review, plan: Plan, folder: RunFolder, inventory: Inventory, result: Result
) -> ReviewedRun:
    """Start the run's review from `earlier`, and write its tables and report from that."""
    fresh = inventory.new_review(plan.data.base_names, plan.verdict)
    settings = plan.config["open_pool"], plan.config["granularity"]
    review = Review.starting(*carried_over(earlier, fresh, inventory.features, *settings))
    run = ReviewedRun(folder, inventory, review, result.framing)
    run.make_lasting()
    run.catch_up(may_write=True)
    run.publish(run.review.labels, with_report=True, of_run=result)
    return run
