"""Why a run has failed, as far as that shows without novel labels."""

from collections.abc import Sequence

import numpy as np

from byop_lightning.config.settings import Config
from byop_lightning.metrics import clusters_in_use, has_collapsed
from byop_lightning.utils.history import Row, profile

MIN_LEAD_OVER_CHANCE = 0.03
"""Pretraining has learnt something once its accuracy is this far above `base/chance`."""


def failure_warning(
    config: Config, cluster_sizes: Sequence[float] | np.ndarray, history: Sequence[Row] = ()
) -> str | None:
    """Say what went wrong and what to try. Only the earliest cause is named, as the rest follow."""
    choices = config["choices"]
    only_learns_partition = choices["labeler"] == "partition"
    is_untrained = only_learns_partition and choices["backbone"] == "features"
    if is_untrained and config["num_novel"] == "auto":
        return None  # The clusters are just those that the features hold, however few or uneven.
    cause = None if is_untrained else failed_pretraining(history)
    if not only_learns_partition and choices["prior"] != "oracle":
        cause = cause or _collapsed_prior(history)
    if not has_collapsed(cluster_sizes):
        return cause
    if not sum(cluster_sizes):
        return "The clusters have collapsed: every image got a known class. Try open_pool=false."
    if is_untrained:
        remedy = "a smaller num_novel, or num_novel=auto"
    elif only_learns_partition:
        remedy = "a smaller num_novel, or more epochs"
    elif choices["prior"] != "uniform":
        remedy = "prior=uniform loss=fixed, experiment=adaptive or a smaller num_novel"
    else:
        remedy = "experiment=adaptive, a lower lr or a smaller num_novel"
    largest_share = max(cluster_sizes) / sum(cluster_sizes)
    return (
        f"The clusters have collapsed: nearly all images lie in {clusters_in_use(cluster_sizes)} "
        f"of the {len(cluster_sizes)}, and the largest holds {largest_share:.0%}. "
    ) + (cause or f"Try {remedy}.")


def failed_pretraining(history: Sequence[Row]) -> str | None:
    """Warn if the latest epoch that scored the base classes did no better than guessing."""
    rows = [row for row in history if "base/accuracy" in row]
    if not rows:
        return None
    accuracy = rows[-1]["base/accuracy"]
    chance = rows[-1]["base/chance"]
    # With a handful of images or one class, luck could explain even a perfect score.
    if accuracy > chance + MIN_LEAD_OVER_CHANCE or chance + MIN_LEAD_OVER_CHANCE >= 1:
        return None
    return (
        f"Pretraining has learnt nothing: it ends with an accuracy of {accuracy:.0%} on the base "
        f"classes, and guessing can reach {chance:.0%}. Check the backbone and the labels, or try "
        "another lr or more pretrain_epochs."
    )


def _collapsed_prior(history: Sequence[Row]) -> str | None:
    priors = [profile(row, "prior/estimated") for row in history]
    if not priors or not has_collapsed(priors[-1]):
        return None
    first = len(priors) - 1
    while first and has_collapsed(priors[first - 1]):
        first -= 1
    return (
        f"The estimated prior has collapsed, in epoch {history[first]['epoch']}: it gives nearly "
        f"all images to {clusters_in_use(priors[-1])} of the {len(priors[-1])} classes. Try a "
        "larger mu, prior=uniform loss=fixed, or experiment=adaptive."
    )
