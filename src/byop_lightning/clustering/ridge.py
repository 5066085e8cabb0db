"""A classifier for the known classes: kernel ridge regression on the labelled points.

Axes: N points, D features, A anchors (the labelled points that it learns from), C classes.
"""

import numpy as np
from scipy import linalg
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from byop_lightning.clustering.graph import one_hot

RIDGE = 0.1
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

    def left_out_scores(self) -> np.ndarray:
        """Score each anchor as a fit on all the others would, [A, C]."""
        if len(self._targets) == 0:
            return self._targets
        (invert,) = linalg.get_lapack_funcs(["trtri"], [self._factor])
        inverse_diagonal = np.square(invert(self._factor, lower=True)[0]).sum(axis=0)
        return self._targets - self.weights / inverse_diagonal[:, None]


def fit_classes(
    anchors: np.ndarray, classes: np.ndarray, count: int, sharpness: float
) -> KernelRidge:
    """Learn a score for each of `count` classes from `anchors` [A, D] and their `classes` [A]."""
    gram = kernel(anchors, anchors, sharpness)
    return KernelRidge(gram, targets=one_hot(classes, count).toarray(), ridge=RIDGE)


def scores_of(
    points: np.ndarray, anchors: np.ndarray, weights: np.ndarray, sharpness: float
) -> np.ndarray:
    """Score `points` for each class, [N, C]: about 1 for a typical member, and 0 for a stranger."""
    blocks = np.array_split(points, 1 + len(points) // 4096)
    return np.concatenate([kernel(block, anchors, sharpness) @ weights for block in blocks])


def chance_right(margins: np.ndarray, tested: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """Turn `margins` into chances, by how often held-out points with `tested` ones were right."""
    # A wrong tie and a right clear lead keep the fit finite where no test point is wrong.
    fit = LogisticRegression(C=100).fit(np.r_[tested, 0, 1][:, None], np.r_[is_right, False, True])
    return expit(fit.coef_[0, 0] * margins + fit.intercept_[0])
