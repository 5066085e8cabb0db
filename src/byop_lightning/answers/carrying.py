"""Carrying a review over to a later run, with more images."""

import logging
from dataclasses import replace

import numpy as np

from byop_lightning.answers.collection import JUNK, Collection
from byop_lightning.answers.review import Review
from byop_lightning.answers.state import Change
from byop_lightning.clustering.reference import VOTERS
from byop_lightning.functional.neighbors import rank_weights, search

log = logging.getLogger(__name__)
MOST_OLD = 1 / 3
"""A cluster is new if earlier images are less than this share as common in it as in the pool."""


def carried_over(earlier: Review, fresh: Review, points: np.ndarray) -> tuple[Collection, Change]:
    """Give the images of `fresh` the groups of `earlier`, and return how their review starts.

    An image that both have keeps its group, and a new one joins that of its nearest earlier ones.
    But a cluster with few earlier images is a new one.

    Args:
        points: The unit vectors of `fresh`'s images, [N, D].
    """
    images, before, state = fresh.images, earlier.labels, earlier.state
    places = {key: row for row, key in enumerate(earlier.images.keys)}
    olds = np.array([places.get(key, -1) for key in images.keys])
    is_old, is_pool = olds >= 0, images.given < 0
    start: Change = {
        "groups": [[group, *each] for group, each in state.groups.items()],
        **{name: list(getattr(state, name).items()) for name in ("merged", "answers")},
        **{name: sorted(getattr(state, name)) for name in ("excluded", "apart")},
    }
    old_shares = np.bincount(images.belief, is_old) / np.bincount(images.belief).clip(1)
    groups = np.full(fresh.labels.count + 1, -1)
    groups[JUNK] = JUNK
    for group, (name, number) in fresh.state.groups.items():
        if number is None and group != JUNK:
            groups[group] = _class_for(str(name), earlier, start)
        elif group in images.belief and old_shares[group] <= MOST_OLD * is_old[is_pool].mean():
            groups[group] = JUNK if group == JUNK else earlier.new_group(None, start)

    belief, closest = groups[images.belief], groups[images.closest]
    confidence = images.confidence.copy()
    is_named = np.isin(images.belief, images.given) & (old_shares[images.belief] > 0)
    voted = np.flatnonzero(~is_old & is_pool & ((belief < 0) | (closest < 0) | is_named))
    if is_old.any() and len(voted):
        voters = olds[is_old]
        nearest = voters[search(points[is_old], VOTERS, points[voted])[0]]
        winners, shares = _vote(before.group[nearest], before.confidence[nearest])
        is_junk = belief[voted] == JUNK
        belief[voted], confidence[voted] = np.where(is_junk, JUNK, winners), shares
        closest[voted] = _vote(before.closest[nearest], before.confidence[nearest])[0]
    kept = is_old & is_pool
    belief[kept], closest[kept] = before.group[olds[kept]], before.closest[olds[kept]]
    confidence[kept] = before.confidence[olds[kept]]

    batch = np.where(is_old, earlier.images.batch[olds], earlier.images.batch.max() + 1)
    log.info("%d images are from earlier batches, and %d are new.", is_old.sum(), (~is_old).sum())
    if gone := len(places.keys() - set(images.keys)):
        log.warning("%d earlier images are not in this run. Answers about them are kept.", gone)
    given, likelier = groups[images.given], groups[images.likelier]
    carried = replace(images, given=given, likelier=likelier, batch=batch)
    return replace(carried, belief=belief, closest=closest, confidence=confidence), start


def _class_for(name: str, earlier: Review, start: Change) -> int:
    """Return the group of a given label, even if it has been renamed since. It may be new."""
    made = (entry for action in earlier.done for entry in action.change.get("groups", ()))
    former = {old_name: group for group, old_name, number in made if number is None}
    named = {each.name: group for group, each in earlier.state.groups.items()}
    if (group := former.get(name, named.get(name))) is not None:
        start["groups"].insert(0, [group, name, earlier.state.groups[group].number])
        return earlier.state.home(group)
    group = earlier.new_group(name, start)
    start["groups"][-1][2] = None
    return group


def _vote(groups: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the winner among each row's neighbours' `groups` [M, K], and the confidence in it."""
    weights, agree = rank_weights(groups.shape[1]), groups[:, :, None] == groups[:, None, :]
    rows, best = np.arange(len(groups)), (agree @ weights).argmax(axis=1)
    return groups[rows, best], (agree[rows, best] * confidence) @ weights
