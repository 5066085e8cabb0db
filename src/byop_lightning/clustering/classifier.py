"""A classifier for new rows: kernel ridge regression on whitened features.

It learns from answers and guesses alike, and trusts each as far as it is likely to be right. It is
a few matrices, so it can leave this package as part of an ONNX file.

Axes: N examples, M new rows, D features, A anchors (the examples that span the kernel), C classes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from byop_lightning.clustering.graph import one_hot
from byop_lightning.clustering.ridge import kernel, stratified_sample
from byop_lightning.utils.blocks import by_blocks

SHARPNESS = 2
RIDGE = 0.4
MOST_ANCHORS = 3000
"""The time grows with the square of the anchors. All examples count, anchors or not."""
BALANCE = 0.15
"""A class's scores are divided by its weight to this power. Ridge regression slights small ones."""
JITTER = 1e-3
"""It keeps the anchors' kernel invertible in float32, where some are nearly equal."""


@dataclass(kw_only=True)
class Classifier:
    """A fitted regression.

    Attributes:
        anchors: Whitened unit vectors, [A, D].
        weights: They turn the kernel to the anchors into scores, [A, C].
    """

    anchors: np.ndarray
    weights: np.ndarray

    def scores(self, points: np.ndarray) -> np.ndarray:
        """Score whitened unit vectors `points` [M, D], [M, C]."""
        return kernel(points, self.anchors, SHARPNESS) @ self.weights


class Regression:
    """Solves for a `Classifier`, and scores its examples as if they had been left out.

    Args:
        points: Whitened unit vectors, [N, D].
        classes: Each one's class, numbered without gaps, [N].
        trust: How much each counts, [N].
    """

    def __init__(self, points: np.ndarray, classes: np.ndarray, trust: np.ndarray) -> None:
        self._roots = np.sqrt(trust, dtype=np.float32)[:, None]
        self._anchors = points[stratified_sample(classes, MOST_ANCHORS)]
        self._targets = one_hot(classes).astype(np.float32)
        class_weights = np.bincount(classes, trust)
        self._balance = (np.median(class_weights) / class_weights) ** BALANCE

        # In these coordinates the kernel is a plain dot product (Nystrom's method).
        identity = np.eye(len(self._anchors), dtype=np.float32)
        gram = kernel(self._anchors, self._anchors, SHARPNESS) + JITTER * identity
        basis = _inverse_root(gram)
        self._coordinates = by_blocks(
            lambda block: (
                kernel(points[block], self._anchors, SHARPNESS) @ basis * self._roots[block]
            ),
            count=len(points),
        )
        self._solver = _inverse_root(self._coordinates.T @ self._coordinates + RIDGE * identity)
        moments = (self._targets.T @ (self._roots * self._coordinates)).T
        self._solution = self._solver @ (self._solver.T @ moments)
        self._weights = basis @ self._solution

    @cached_property
    def classifier(self) -> Classifier:
        weights = self._weights * self._balance
        return Classifier(anchors=self._anchors, weights=weights.astype(np.float32))

    def held_out_scores(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Score some `rows` [M] as a fit without their whole `groups` [N] would, [M, C]."""
        members = np.flatnonzero(np.isin(groups, groups[rows]))
        members = members[np.argsort(groups[members], kind="stable")]
        coordinates = self._coordinates[members]
        targets = self._targets[members].toarray()
        errors = self._roots[members] * targets - coordinates @ self._solution
        spans = coordinates @ self._solver
        _, starts, sizes = np.unique(groups[members], return_index=True, return_counts=True)
        is_alone = np.repeat(sizes == 1, sizes)
        errors[is_alone] /= 1 - np.square(spans[is_alone]).sum(axis=1, keepdims=True)
        for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
            part = slice(start, start + size)
            errors[part] = _errors_without(spans[part], errors[part])
        scores = (targets - errors / self._roots[members]) * self._balance
        order = np.argsort(members)
        return scores[order[np.searchsorted(members[order], rows)]]


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return the R for which R @ R.T is the inverse of the positive definite `matrix`."""
    factor = linalg.cholesky(matrix, overwrite_a=True, check_finite=False)
    (invert,) = linalg.get_lapack_funcs(["trtri"], [factor])
    return invert(factor, overwrite_c=True)[0]


def _errors_without(spans: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Turn a group's `errors` [M, C] into those of a fit without it, by the smaller system.

    Args:
        spans: Its rows of the square root of the hat matrix, [M, A].
    """
    spans = spans.astype(float)
    size, width = spans.shape
    if size <= width:
        return np.linalg.solve(np.eye(size) - spans @ spans.T, errors)
    return errors + spans @ np.linalg.solve(np.eye(width) - spans.T @ spans, spans.T @ errors)
