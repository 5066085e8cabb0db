"""Telling the user that the clusters have collapsed, and what to try."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from byop_lightning.metrics import clusters_in_use, has_collapsed


def collapse_warning(sizes: Sequence[float] | np.ndarray, config: dict[str, Any]) -> str | None:
    """What happened and what to try, if the clusters of a run with `config` have collapsed."""
    choices = config["choices"]
    is_untrained = choices["labeler"] == "partition" and choices["backbone"] == "features"
    # There the clusters are just those that the features hold, however few or uneven.
    if (is_untrained and config["num_novel"] == "auto") or not has_collapsed(sizes):
        return None
    if not sum(sizes):
        return "The clusters have collapsed: every image got a known class. Try open_pool=false."
    if is_untrained:
        remedy = "a smaller num_novel, or num_novel=auto"
    elif choices["labeler"] == "partition":
        remedy = "a smaller num_novel, or more epochs"
    elif choices["prior"] != "uniform":
        remedy = "prior=uniform loss=fixed, experiment=adaptive or a smaller num_novel"
    else:
        remedy = "experiment=adaptive, a lower lr or a smaller num_novel"
    return (
        f"The clusters have collapsed: nearly all images lie in {clusters_in_use(sizes)} of the "
        f"{len(sizes)}, and the largest holds {max(sizes) / sum(sizes):.0%}. Try {remedy}."
    )
