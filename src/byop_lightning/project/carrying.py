"""Carrying a review over to a later run, with more images."""

import logging
from dataclasses import replace

import numpy as np

from byop_lightning.clustering.estimator import ClassDiscovery
from byop_lightning.project.collection import JUNK, Collection
from byop_lightning.project.review import Review
from byop_lightning.project.state import Change

log = logging.getLogger(__name__)


def carried_over(
    earlier: Review, fresh: Review, features: np.ndarray, open_pool: bool, granularity: float
) -> tuple[Collection, Change]:
    """Give the images of `fresh` the groups of `earlier`, and return how their review starts.

    An image that both have keeps its group. Those are then the labels by which the new images
    join a group or make clusters of their own.

    Args:
        features: Of `fresh`'s images, [N, D].
        open_pool: Whether a new image may get a known class.
    """
    images = fresh.images
    before = earlier.labels
    state = earlier.state
    places = {key: row for row, key in enumerate(earlier.images.keys)}
    olds = np.array([places.get(key, -1) for key in images.keys])
    is_old = olds >= 0
    is_pool = images.given < 0
    start: Change = {
        "groups": [[group, *each] for group, each in state.groups.items()],
        **{name: list(getattr(state, name).items()) for name in ("merged", "answers")},
        **{name: sorted(getattr(state, name)) for name in ("excluded", "apart")},
    }
    classes = np.full(fresh.labels.count + 1, -1)
    for group in np.unique(images.given[~is_pool]).tolist():
        classes[group] = _class_for(fresh.state.groups[group].label, earlier, start)
    given = classes[images.given]
    is_kept = is_old & is_pool
    belief = np.where(is_kept, before.group[olds], given)
    closest = np.where(is_kept, before.closest[olds], given)
    confidence = np.where(is_kept, before.confidence[olds], 1)

    is_new = belief < 0
    if is_new.any():
        known = [group for group, _, number in start["groups"] if number is None and group != JUNK]
        is_used = is_new | ((belief != JUNK) & (open_pool | ~np.isin(belief, known)))
        # One row cannot be fitted, so then all are used.
        rows = np.flatnonzero(is_used | (is_used.sum() < 2))
        model = ClassDiscovery(granularity=granularity).fit(features[rows], closest[rows])
        groups = [
            *model.classes_,
            *(earlier.new_group(None, start) for _ in range(model.num_novel_)),
        ]
        found = is_new[rows]
        closest[is_new] = np.array(groups)[model.closest_labels_[found]]
        belief[is_new] = np.where(model.labels_[found] < 0, JUNK, closest[is_new])
        confidence[is_new] = model.confidence_[found]

    batch = np.where(is_old, earlier.images.batch[olds], earlier.images.batch.max() + 1)
    log.info("%d images are from earlier batches, and %d are new.", is_old.sum(), (~is_old).sum())
    gone = len(places.keys() - set(images.keys))
    if gone:
        log.warning("%d earlier images are not in this run. Answers about them are kept.", gone)
    carried = replace(images, given=given, likelier=classes[images.likelier], batch=batch)
    return replace(carried, belief=belief, closest=closest, confidence=confidence), start


def _class_for(name: str, earlier: Review, start: Change) -> int:
    """Return the group of a given label, even if it has been renamed since. It may be new."""
    made = (entry for action in earlier.done for entry in action.change.get("groups", ()))
    former = {old_name: group for group, old_name, number in made if number is None}
    named = {each.name: group for group, each in earlier.state.groups.items()}
    group = former.get(name, named.get(name))
    if group is not None:
        start["groups"].insert(0, [group, name, earlier.state.groups[group].number])
        return earlier.state.home(group)
    group = earlier.new_group(name, start)
    start["groups"][-1][2] = None
    return group
