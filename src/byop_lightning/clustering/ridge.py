"""Kernel ridge regression, which also scores its examples as if they had been left out.

Axes: N examples, M new points, D features, A anchors (the examples that span the kernel),
C classes.
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from byop_lightning.clustering.groups import one_hot, weights_of
from byop_lightning.utils.blocks import by_blocks

JITTER = 1e-3
"""The jitter keeps the anchors' kernel invertible in float32, where some are nearly equal."""
MAX_ANCHORS = 3000
"""The largest number of anchors. Solving takes time that grows with their cube."""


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
    # In place, since a block of these is a hundred megabytes.
    exponents = points @ anchors.T
    exponents -= 1
    exponents *= sharpness
    return np.exp(exponents, out=exponents)


class KernelRidge:
    """Ridge regression on unit vectors: exact, or by Nystrom's method for many examples.

    Args:
        points: The examples, [N, D].
        targets: What to predict at each example, [N, C].
        ridge: Each example's penalty, [N]. The fit follows an example less as this grows.
        anchors: A sample of the `points` that spans the kernel, [A, D]. By default all do.

    Attributes:
        weights: They turn the kernel to the anchors into scores, [A, C].
    """

    def __init__(
        self,
        points: np.ndarray,
        targets: np.ndarray,
        ridge: np.ndarray,
        *,
        sharpness: float,
        anchors: np.ndarray | None = None,
    ) -> None:
        self.anchors = points if anchors is None or len(anchors) == len(points) else anchors
        self.sharpness = sharpness
        self._targets = targets
        self._is_exact = self.anchors is points
        gram = kernel(self.anchors, self.anchors, sharpness)
        if self._is_exact:
            self._factor = _cholesky(gram, diagonal=ridge)
            self.weights = linalg.cho_solve((self._factor, True), targets)
            return

        # In these coordinates the kernel is a dot product, and every example has a ridge of 1.
        basis = _inverted(_cholesky(gram, diagonal=JITTER)).T
        self._scales = (ridge**-0.5).astype(np.float32)[:, None]
        self._coordinates = by_blocks(
            lambda block: kernel(points[block], self.anchors, sharpness) @ basis, len(points)
        )
        self._coordinates *= self._scales
        self._factor = _cholesky(self._coordinates.T @ self._coordinates, diagonal=1)
        moments = self._coordinates.T @ (self._scales * targets)
        self._solution = linalg.cho_solve((self._factor, True), moments)
        self.weights = basis @ self._solution

    def scores(self, points: np.ndarray) -> np.ndarray:
        """Score the unit vectors `points` [M, D], [M, C]."""
        return by_blocks(
            lambda block: kernel(points[block], self.anchors, self.sharpness) @ self.weights,
            count=len(points),
        )

    def left_out_scores(self, groups: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Score the examples, or some `rows`, as a fit without their `groups` [N] would, [N, C]."""
        rows = np.arange(len(groups)) if rows is None else rows
        errors = np.zeros(self._targets.shape, self._targets.dtype)
        sizes = np.bincount(groups)
        # Examples that are alone in their groups are solved for all at once.
        alone = rows[sizes[groups[rows]] == 1]
        if len(alone):
            errors[alone] = self._left_out_errors(alone[:, None])[:, 0]
        for group in np.unique(groups[rows][sizes[groups[rows]] > 1]):
            members = np.flatnonzero(groups == group)
            errors[members] = self._left_out_errors(members[None])[0]
        return self._targets[rows] - errors[rows]

    @cached_property
    def _root(self) -> np.ndarray:
        """The R for which R @ R.T is the inverse of the penalised system, [A, A]."""
        return _inverted(self._factor).T

    def _left_out_errors(self, members: np.ndarray) -> np.ndarray:
        """Return the errors [G, S, C] of G sets of S `members`, in the fit without their set."""
        if self._is_exact:
            roots = self._root[members]
            return np.linalg.solve(roots @ roots.mT, self.weights[members])
        scales = self._scales[members]
        coordinates = self._coordinates[members.ravel()]
        errors = scales * self._targets[members]
        errors -= (coordinates @ self._solution).reshape(errors.shape)
        spans = (coordinates @ self._root).reshape(*members.shape, -1).astype(float)
        size, width = spans.shape[1:]
        if size <= width:
            return np.linalg.solve(np.eye(size) - spans @ spans.mT, errors) / scales
        # Woodbury's identity gives a smaller system for a set as large as a batch.
        rest = np.linalg.solve(np.eye(width) - spans.mT @ spans, spans.mT @ errors)
        return (errors + spans @ rest) / scales


def _cholesky(matrix: np.ndarray, diagonal: float | np.ndarray) -> np.ndarray:
    """Add `diagonal` to `matrix` in place, and return the lower factor."""
    matrix[np.diag_indices(len(matrix))] += diagonal
    return linalg.cholesky(matrix, lower=True, overwrite_a=True)


def _inverted(factor: np.ndarray) -> np.ndarray:
    (invert,) = linalg.get_lapack_funcs(["trtri"], [factor])
    return invert(factor, lower=True)[0]


def held_out_scores(
    points: np.ndarray, labels: np.ndarray, groups: np.ndarray, *, sharpness: float, ridge: float
) -> np.ndarray:
    """Score `points` for each class, [N, C]: about 1 for a typical member, and 0 for a stranger.

    A labelled point is scored without the labels of its group.

    Args:
        labels: Each point's class, or -1, [N].
    """
    rows = stratified_sample(labels, MAX_ANCHORS)
    fit = KernelRidge(
        points[rows],
        targets=one_hot(labels[rows], labels.max() + 1).toarray(),
        ridge=ridge / weights_of(groups[rows]),
        sharpness=sharpness,
    )
    scores = fit.scores(points)
    scores[rows] = fit.left_out_scores(groups[rows])
    return scores
