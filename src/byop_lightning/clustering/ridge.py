"""A classifier for the known classes: kernel ridge regression on the labelled points.

Axes: N points, D features, A anchors (the labelled points that it learns from), C classes.
"""

import numpy as np
from scipy import linalg
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from byop_lightning.clustering.graph import one_hot
from byop_lightning.clustering.groups import weights_of
from byop_lightning.utils.blocks import by_blocks

MOST_ANCHORS = 3000
"""Solving takes time that grows with the cube of the anchors."""


def stratified_sample(labels: np.ndarray, most: int) -> np.ndarray:
    """Choose about `most` of the rows that have a label, thinning the largest classes first."""
    rows = np.flatnonzero(labels >= 0)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    places = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    if len(rows) <= most:
        return rows
    each = max(1, np.sort(places)[most])
    sizes = np.bincount(labels[rows])[labels[rows]]
    # Spread over the class, since neighbouring files are often alike.
    return rows[places * each % sizes < each]


def kernel(points: np.ndarray, anchors: np.ndarray, sharpness: float) -> np.ndarray:
    """Return how alike unit vectors are, from 0 to 1, [N, A]."""
    return np.exp(sharpness * (points @ anchors.T - 1))


class KernelRidge:
    """Ridge regression in the dual, solved once.

    Args:
        gram: The kernel among the anchors, [A, A].
        targets: What to predict at each anchor, [A, C].
        ridge: The penalty on the weights: one for all, or each anchor's own, [A].

    Attributes:
        weights: They turn the kernel to the anchors into scores, [A, C].
    """

    def __init__(self, gram: np.ndarray, targets: np.ndarray, ridge: float | np.ndarray) -> None:
        self._targets = targets
        penalized = gram.copy()
        penalized[np.diag_indices(len(gram))] += ridge
        self._factor = linalg.cholesky(penalized, lower=True, overwrite_a=True)
        self.weights = linalg.cho_solve((self._factor, True), targets)

    def left_out_scores(self, groups: np.ndarray | None = None) -> np.ndarray:
        """Score each anchor as a fit on the others would, or on the other `groups` [A], [A, C]."""
        if len(self._targets) == 0:
            return self._targets
        (invert,) = linalg.get_lapack_funcs(["trtri"], [self._factor])
        root = invert(self._factor, lower=True)[0]
        errors = self.weights / np.square(root).sum(axis=0)[:, None]
        if groups is not None:
            for group in np.flatnonzero(np.bincount(groups) > 1):
                members = np.flatnonzero(groups == group)
                inverse = root[:, members].T @ root[:, members]
                errors[members] = np.linalg.solve(inverse, self.weights[members])
        return self._targets - errors


def held_out_scores(
    points: np.ndarray, labels: np.ndarray, groups: np.ndarray, *, sharpness: float, ridge: float
) -> np.ndarray:
    """Score `points` for each class, [N, C]: about 1 for a typical member, and 0 for a stranger.

    A labelled point is scored without the labels of its group.

    Args:
        labels: Each point's class, or -1, [N].
    """
    rows = stratified_sample(labels, MOST_ANCHORS)
    anchors = points[rows]
    fit = KernelRidge(
        kernel(anchors, anchors, sharpness),
        targets=one_hot(labels[rows], labels.max() + 1).toarray(),
        ridge=ridge / weights_of(groups[rows]),
    )
    scores = by_blocks(
        lambda block: kernel(points[block], anchors, sharpness) @ fit.weights, len(points)
    )
    scores[rows] = fit.left_out_scores(groups[rows])
    return scores


def chance_right(margins: np.ndarray, tested: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """Turn `margins` into chances, by how often held-out points with `tested` ones were right."""
    # A wrong tie and a right clear lead keep the fit finite where no test point is wrong.
    fit = LogisticRegression(C=100).fit(np.r_[tested, 0, 1][:, None], np.r_[is_right, False, True])
    return expit(fit.coef_[0, 0] * margins + fit.intercept_[0])
