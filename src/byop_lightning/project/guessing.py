"""First guesses for the images that have none, beside those whose groups are settled.

Axes: N images, D features.
"""

import numpy as np

from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.clustering.groups import number_groups, shared_groups
from byop_lightning.clustering.index import build_index
from byop_lightning.project.catalog import JUNK, FirstGuesses
from byop_lightning.project.contents import Arrays, Settings
from byop_lightning.project.history import History
from byop_lightning.project.state import Change


def change_with_all_groups(history: History) -> Change:
    """Begin the change of a `Batch`, which must name every group that its arrays refer to."""
    state = history.state
    return {
        "groups": [[group, *each] for group, each in state.groups.items()],
        "merged": [list(pair) for pair in state.merged.items()],
    }


def first_guesses(
    features: np.ndarray,
    *,
    group: np.ndarray,
    closest: np.ndarray,
    confidence: np.ndarray,
    given: np.ndarray,
    shot_with: np.ndarray,
    history: History,
    change: Change,
    settings: Settings,
) -> Arrays:
    """Return the arrays of a `Batch`. Each open row joins a group, or starts a cluster.

    Args:
        features: Those of all images, at unit length, [N, D].
        group: Each image's group, or -1 for an open row, [N]. It is filled in, as are the next two.
        closest: The class that each settled image counts as in the fit, or -1, [N].
        confidence: In each settled image's group, [N].
        given: The group of the label that each image came with, or -1, [N].
        shot_with: Each image's burst or patient, or an empty string, [N].
        change: The new clusters are added to it.
    """
    is_open = group < 0
    if is_open.any():
        known = [x for x, _, cluster in change["groups"] if cluster is None]
        is_used = is_open | ((group != JUNK) & (settings.open_pool | ~np.isin(group, known)))
        # One row cannot be fitted, so then all are used.
        rows = np.flatnonzero(is_used | (is_used.sum() < 2))
        accelerator = "cpu" if settings.accelerator == "cpu" else "auto"
        model = ClassDiscovery(granularity=settings.granularity, accelerator=accelerator)
        model.fit(features[rows], closest[rows], shot_with[rows])
        clusters = [history.new_group(None, change) for _ in range(model.num_novel_)]
        found = is_open[rows]
        closest[is_open] = np.array([*model.classes_, *clusters])[model.closest_labels_[found]]
        group[is_open] = np.where(model.labels_[found] < 0, JUNK, closest[is_open])
        confidence[is_open] = model.confidence_[found]

    given = np.where(given == JUNK, -1, given)
    numbers = shared_groups(number_groups(shot_with, len(shot_with)))
    index = build_index(features, given, numbers, open_pool=settings.open_pool).neighbor_index
    first = FirstGuesses(
        group=group,
        confidence=confidence,
        closest=closest,
        original=index.originals,
        suspects=np.array(index.suspects(given), int).reshape(-1, 2),
    )
    return vars(first) | index.arrays()
