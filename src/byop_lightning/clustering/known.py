"""Recognising the unlabelled points that belong to a known class. docs/adaptive.md has the maths.

Each labelled point is also judged as if it had no label. That shows what members look like.

Axes: N points, D features, C known classes.
"""

from typing import NamedTuple

import numpy as np
from sklearn.isotonic import IsotonicRegression

from byop_lightning.clustering.claims import claims
from byop_lightning.clustering.graph import Graph, diffuse, graph_of, neighbor_mean, one_hot
from byop_lightning.clustering.ridge import (
    MOST_ANCHORS,
    chance_right,
    fit_classes,
    scores_of,
    stratified_sample,
)

FOLDS = 5
STEPS = 3
SHARPNESS = 4
COMPANY = 20
BALANCE = 0.6
"""A class's score is divided by its labels to this power, or rare classes would never win."""
LABELED_SHARE = (0.03, 0.08)
THRESHOLD = (0.1, 0.18)
"""Of the chance of being known, times the root of the likeness. Sparse labels reach less far."""
MANY_LABELS = (20, 28)
MUCH_COMPANY = (0.2, 0.4)
LEAST_COMPANY = 0.75
"""Where a class has many labels, and they are a good share of their neighbours, a member must have
nearly as many labelled neighbours as they have."""
USUAL_LIKENESS = np.linspace(0.3, 0.9, 5)
"""These stand in for held-out points where there are fewer."""


class Recognition(NamedTuple):
    """What the labels say about each point. A labelled point is judged without its own label."""

    classes: np.ndarray
    """The likeliest known class, [N]."""
    is_known: np.ndarray
    """Whether the point belongs to any known class, [N]."""
    chance_known: np.ndarray
    """The probability that each row is of a known class, [N]."""
    chance_right: np.ndarray
    """The chance that `classes` is right, if the point is known, [N]."""


def recognize(
    moved: np.ndarray, graph: Graph, labels: np.ndarray, nearest: np.ndarray
) -> Recognition:
    """Judge the points by their `labels` [N], of which -1 is none.

    `moved` and `graph` are those of `smoothed_graph`, and `nearest` lists `COMPANY` neighbours.
    """
    scores, classes, likeness, margin = _cross_fitted(moved, graph, labels)
    is_labeled = labels >= 0
    # Without its label, a class's only point has no class to find.
    is_test = is_labeled & (np.bincount(labels[is_labeled])[labels] > 1)
    own_chance, share = _chance_known(likeness[~is_labeled], likeness[is_test])
    chance = np.ones(len(labels), np.float32)
    chance[~is_labeled] = own_chance
    # Labelled neighbours say little if the pool holds few points of their classes.
    say = np.where(is_labeled, min(1, 2 * share), 1).astype(np.float32)
    votes = diffuse(graph, np.c_[chance * say, say], STEPS)
    chance = votes[:, 0] / votes[:, 1].clip(1e-9)
    threshold = np.interp(is_labeled.mean(), LABELED_SHARE, THRESHOLD)
    is_known = (chance * np.sqrt(likeness) > threshold) & _has_company(nearest, labels, classes)
    is_claimed = (claims(moved, graph, labels, scores) == classes) & ~is_labeled
    # The more of a claim had been missed, the less those chances are worth.
    missed = np.bincount(classes, is_claimed & ~is_known) / np.bincount(classes, is_claimed).clip(1)
    chance = chance + (1 - chance) * missed[classes] * is_claimed
    is_right = chance_right(margin, margin[is_test], (classes == labels)[is_test])
    return Recognition(classes, is_known | is_claimed, chance, is_right)


def _cross_fitted(
    points: np.ndarray, graph: Graph, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Score the points, each labelled one by a fit that lacks it.

    Returns:
        The scores [N, C], each point's best class, its likeness to that, and its lead.
    """
    count = labels.max() + 1
    labeled = stratified_sample(labels, len(labels))
    folds = np.full(len(labels), FOLDS)
    folds[labeled] = np.arange(len(labeled)) % FOLDS
    anchors = stratified_sample(labels, MOST_ANCHORS)
    weights = np.zeros((len(anchors), FOLDS + 1, count), np.float32)
    for fold in range(FOLDS + 1):
        seen = folds[anchors] != fold
        if seen.any():
            weights[seen, fold] = fit_classes(
                points[anchors[seen]], labels[anchors[seen]], count, SHARPNESS
            ).weights
    all_scores = scores_of(points, points[anchors], weights.reshape(len(anchors), -1), SHARPNESS)
    crowd = _nearby(graph, (labels < 0).astype(np.float32)[:, None]) + 1e-3

    classes = np.zeros(len(labels), int)
    (likeness, margin) = np.zeros((2, len(labels)))
    held_out = np.zeros((len(labels), count), np.float32)
    for fold, scores in enumerate(np.split(all_scores, FOLDS + 1, axis=1)):
        rows = np.flatnonzero(folds == fold)
        shown = np.where(folds == fold, -1, labels)
        members = one_hot(shown, count)
        held_out[rows] = scores = diffuse(graph, scores, 1)[rows].clip(1e-6)
        room = _room(graph, shown, count, crowd)[rows]
        fits = scores * (room + 1e-6) ** 0.3 / members.sum(axis=0).clip(1) ** BALANCE
        classes[rows] = best = fits.argmax(axis=1)
        chosen = np.arange(len(rows)), best
        likeness[rows] = np.sqrt(room[chosen].clip(max=1) * scores.max(axis=1))
        lead = scores[chosen]
        scores[chosen] = 0
        margin[rows] = lead - scores.max(axis=1)
    return held_out, classes, likeness, margin


def _nearby(graph: Graph, values: np.ndarray) -> np.ndarray:
    return diffuse(graph, neighbor_mean(graph, values), STEPS)


def _room(graph: Graph, labels: np.ndarray, count: int, crowd: np.ndarray) -> np.ndarray:
    """Estimate each class's share of the unlabelled points around each point, [N, C].

    A class is taken to have as many unlabelled points for each label as it has around its own
    labels. So one with 2,000 images and a dozen labels is not mistaken for a new one.

    Args:
        crowd: The unlabelled share of each point's surroundings, [N, 1].
    """
    members = one_hot(labels, count)
    near = _nearby(graph, members.toarray())
    sizes = members.sum(axis=0)
    ratios = (members.T @ crowd[:, 0] + 1e-3) / ((members * near).sum(axis=0) + 1e-3)
    trust = sizes / (sizes + 5)
    # A few labels may have missed their class's points, so a low ratio is doubted.
    return np.maximum(ratios, trust * ratios + (1 - trust) * np.median(ratios)) * near / crowd


def _has_company(nearest: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Mark the points with as many labelled neighbours as their likeliest `classes` call for."""
    is_labeled = labels >= 0
    sizes = np.bincount(labels[is_labeled])
    strictness = LEAST_COMPANY * np.interp(sizes, MANY_LABELS, (0, 1))
    if not strictness.any():
        return np.ones(len(labels), bool)
    graph = graph_of(nearest)
    company = diffuse(graph, neighbor_mean(graph, is_labeled[:, None].astype(np.float32)), steps=2)[
        :, 0
    ]
    usual = np.bincount(labels[is_labeled], company[is_labeled]) / sizes
    return company >= (usual * strictness * np.interp(usual, MUCH_COMPANY, (0, 1)))[classes]


def _chance_known(pool: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, float]:
    """Turn the likeness of the `pool`'s points into chances, by that of held-out `members`.

    Only known points are as alike as the members' top quarter, which gives the known share of the
    pool. That is returned too.
    """
    members = np.r_[members, USUAL_LIKENESS[len(members) :]]
    top = np.quantile(members, 0.75)
    share = min(1.0, float((pool >= top).mean() / (members >= top).mean()))
    sizes = [len(pool), len(members)]
    is_member = IsotonicRegression(y_max=1 - 1e-6).fit_transform(
        np.r_[pool, members], np.repeat([0, 1], sizes), sample_weight=np.repeat(sizes[::-1], sizes)
    )[: len(pool)]
    return np.minimum(1, share * is_member / (1 - is_member)), share
