"""A run in which `ClassDiscovery` has the last word, so that nothing trains."""

import numpy as np

from byop_lightning.clustering.matching import sorted_shares, total_variation
from byop_lightning.config.settings import trains_nothing
from byop_lightning.runner.plan import Plan
from byop_lightning.training.evaluation import Outcome
from byop_lightning.training.metrics import pool_scores
from byop_lightning.training.monitor import Row, numbered
from byop_lightning.training.verdict import Verdict


def skips_training(plan: Plan) -> bool:
    """An unfinished run of an earlier release has no verdict, and goes on training."""
    is_own = plan.data.test is None and trains_nothing(plan.config)
    return is_own and (plan.record is None or "verdict" in plan.record["findings"])


def outcome_of(plan: Plan, verdict: Verdict) -> Outcome:
    """Score the verdict under the names that a trained run's heads have."""
    data = plan.data
    split = plan.data.num_base
    choices = verdict.closest_labels[data.num_labeled :]
    sizes = np.bincount(choices)[split:]
    true_sizes = data.novel_sizes
    # A head has only novel columns, so an image that was called known counts as wrong.
    scored = (data.truth >= split) & (choices >= split)
    confusion = np.zeros((1, max(1, len(true_sizes)), max(1, len(sizes))), int)
    np.add.at(confusion[0], (data.truth[scored] - split, choices[scored] - split), 1)
    scores = pool_scores(confusion, choices, data.truth, split)
    if len(true_sizes) and len(sizes):
        scores["prior/tv"] = total_variation(sizes, true_sizes)
    return Outcome(
        choices=choices,
        confidences=verdict.confidence[data.num_labeled :],
        estimated_prior=sizes / max(1, sizes.sum()),
        true_prior=sorted_shares(true_sizes, 0),
        scores=scores,
        head=0,
        numbering=np.arange(split + plan.facts["num_novel"]),
    )


def only_row(plan: Plan, outcome: Outcome) -> Row:
    """Make the history of such a run."""
    row = {"step": 0, "stage": plan.last_stage, "epoch": 0}
    row |= numbered("prior/true", outcome.true_prior)
    return row | numbered("prior/estimated", outcome.estimated_prior) | outcome.scores
